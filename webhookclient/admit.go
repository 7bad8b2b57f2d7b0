package webhookclient

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"time"

	admissionv1 "k8s.io/api/admission/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/uuid"

	"github.com/kubekeep/kubekeep/internal/rawjson"
)

// AdmitOption changes what [ClientManager.Admit] sends or accepts.
type AdmitOption func(*review)

// V1beta1 sends an admission.k8s.io/v1beta1 review. As in the API server, the
// reply's kind, UID and patch type are then not checked.
func V1beta1() AdmitOption { return func(r *review) { r.apiVersion = apiV1beta1 } }

// Validating treats the webhook as a validating one, which may not patch.
func Validating() AdmitOption { return func(r *review) { r.validating = true } }

const (
	apiV1      = "admission.k8s.io/v1"
	apiV1beta1 = "admission.k8s.io/v1beta1"
	reviewKind = "AdmissionReview"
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
	r := review{request: *request, apiVersion: apiV1}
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
	response := &Response{webhook: config.Name, object: r.request.Object.Raw, maxBytes: m.maxResponse}
	reply, err := h.post(ctx, body)
	if err == nil {
		if err = r.verify(reply, response); err != nil {
			err = classed{fmt.Errorf("invalid reply: %w", err), OutcomeInvalid}
		}
	}
	event := Event{Kind: EventCall, Webhook: config.Name, Host: h.pool.host, Latency: time.Since(began), Outcome: outcomeOf(err)}
	if err == nil && !response.Allowed {
		event.Outcome = OutcomeDenied
	}
	if m.observe(event); err != nil {
		return nil, callError(config.Name, err)
	}
	return response, nil
}

// encode copies the raw objects into the review, where json.Marshal would parse
// and compact them. It leaves them in the request's Raw fields.
func (r *review) encode() ([]byte, error) {
	for _, object := range []*runtime.RawExtension{&r.request.Object, &r.request.OldObject} {
		var err error
		if len(object.Raw) == 0 && object.Object != nil {
			object.Raw, err = json.Marshal(object.Object)
		} else if len(object.Raw) > 0 && string(object.Raw) != "null" {
			// Bytes that closed the object early could add fields to the request.
			err = rawjson.Members(object.Raw, func(_, _ []byte) error { return nil })
		}
		if err != nil {
			return nil, err
		}
	}
	// These fields hide the embedded ones of their names, and are left out.
	envelope, err := json.Marshal(&struct {
		*admissionv1.AdmissionRequest
		Object    *struct{} `json:"object,omitempty"`
		OldObject *struct{} `json:"oldObject,omitempty"`
	}{AdmissionRequest: &r.request})
	if err != nil {
		return nil, err
	}
	orNull := func(raw []byte) []byte {
		if len(raw) == 0 {
			return []byte("null")
		}
		return raw
	}
	return bytes.Join([][]byte{
		[]byte(`{"kind":"` + reviewKind + `","apiVersion":"`), []byte(r.apiVersion), []byte(`","request":`), envelope[:len(envelope)-1],
		[]byte(`,"object":`), orNull(r.request.Object.Raw), []byte(`,"oldObject":`), orNull(r.request.OldObject.Raw), []byte("}}\n"),
	}, nil), nil
}

// post makes the request that the REST client would, without its overhead.
func (h *hook) post(ctx context.Context, body []byte) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, h.pool.timeout)
	defer cancel()
	deadline, _ := ctx.Deadline()
	target := *h.url
	target.RawQuery = "timeout=" + strconv.Itoa(int((time.Until(deadline)+time.Second-1)/time.Second)) + "s"
	// net/http uses GetBody only when a stale connection took no byte of the request.
	getBody := func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(body)), nil }
	request := http.Request{
		Method: http.MethodPost, URL: &target, ContentLength: int64(len(body)), GetBody: getBody,
		Header: http.Header{"Accept": {"application/json, */*"}, "Content-Type": {runtime.ContentTypeJSON}},
	}
	request.Body, _ = getBody()
	response, reply, err := h.exchange(request.WithContext(ctx)) //nolint:bodyclose // exchange has closed it
	if err != nil {
		return nil, err
	}
	return reply, checkStatus(response, reply)
}
