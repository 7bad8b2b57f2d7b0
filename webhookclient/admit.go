package webhookclient

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	admissionv1 "k8s.io/api/admission/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/uuid"
)

// AdmitOption changes what [ClientManager.Admit] sends or accepts.
type AdmitOption func(*review)

// V1beta1 sends an admission.k8s.io/v1beta1 review. As in the API server, the
// reply's kind, UID and patch type are then not checked.
func V1beta1() AdmitOption { return func(r *review) { r.apiVersion = admissionV1beta1 } }

// Validating treats the webhook as a validating one, which may not patch.
func Validating() AdmitOption { return func(r *review) { r.validating = true } }

const (
	admissionV1      = "admission.k8s.io/v1"
	admissionV1beta1 = "admission.k8s.io/v1beta1"
	admissionKind    = "AdmissionReview"
)

// review is one call of Admit.
type review struct {
	request    admissionv1.AdmissionRequest
	apiVersion string
	validating bool
}

// Admit sends an admission review and returns the verified reply, which may be
// a denial: check Allowed. An error is an [*ErrCallingWebhook]. A request with
// no UID gets a random one. The call ends with ctx, or after the resolver's
// Timeout, which is 30 seconds by default.
func (m *ClientManager) Admit(ctx context.Context, config ClientConfig, request *admissionv1.AdmissionRequest, opts ...AdmitOption) (*Response, error) {
	if request == nil {
		return nil, callError(config.Name, errors.New("the request is nil"))
	}
	r := review{request: *request, apiVersion: admissionV1}
	for _, opt := range opts {
		opt(&r)
	}
	if r.request.UID == "" {
		r.request.UID = uuid.NewUUID()
	}
	h, err := m.hookFor(&config)
	if err != nil {
		return nil, callError(config.Name, err)
	}
	body, err := r.encode()
	if err != nil {
		return nil, callError(config.Name, fmt.Errorf("encode the review: %w", err))
	}

	began := time.Now()
	response := &Response{webhook: config.Name, object: r.request.Object.Raw, maxBytes: m.settings.maxResponse}
	answer, err := h.post(ctx, body)
	if err == nil {
		err = invalidReply(r.verify(answer, response))
	}
	outcome := outcomeOf(err)
	if err == nil && !response.Allowed {
		outcome = OutcomeDenied
	}
	h.observeCall(config.Name, began, outcome)
	if err != nil {
		return nil, callError(config.Name, err)
	}
	return response, nil
}

// encode leaves the object's JSON in its Raw field, for the patch to apply to.
func (r *review) encode() ([]byte, error) {
	object := &r.request.Object
	if len(object.Raw) == 0 && object.Object != nil {
		data, err := json.Marshal(object.Object)
		if err != nil {
			return nil, err
		}
		object.Raw = data
	}
	// The two versions have the same fields.
	parts, err := encodeReview(&admissionv1.AdmissionReview{
		TypeMeta: metav1.TypeMeta{APIVersion: r.apiVersion, Kind: admissionKind},
		Request:  &r.request,
	})
	return bytes.Join(parts, nil), err
}
