package admission

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"mime"
	"net/http"
	"runtime/debug"
	"slices"

	"github.com/go-logr/logr"
	admissionv1 "k8s.io/api/admission/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/kubekeep/kubekeep/internal/bounded"
	"github.com/kubekeep/kubekeep/internal/kubejson"
	"github.com/kubekeep/kubekeep/internal/rawjson"
)

// ReviewFunc decides on one request. Its objects are in their Raw fields, not
// yet parsed. The response needs no UID and no PatchType. To deny, return a
// response that is not Allowed; an error leaves the decision to the webhook's
// failure policy.
type ReviewFunc func(ctx context.Context, request *admissionv1.AdmissionRequest) (*admissionv1.AdmissionResponse, error)

const defaultMaxBody = 8 << 20

// HandleOption changes what [Handle] accepts.
type HandleOption func(*handler)

// MaxBodyBytes limits a review's size. The default is 8 MiB, which holds the old
// and the new version of the largest object that the API server accepts.
func MaxBodyBytes(n int64) HandleOption { return func(h *handler) { h.maxBody = n } }

// Handle serves admission.k8s.io v1 and v1beta1 reviews with review. A malformed
// request, an error and a panic each give an HTTP error; the last two are logged
// to the logger in the request's context.
func Handle(review ReviewFunc, opts ...HandleOption) http.Handler {
	h := &handler{review: review, maxBody: defaultMaxBody}
	for _, opt := range opts {
		opt(h)
	}
	return h
}

type handler struct {
	review  ReviewFunc
	maxBody int64
}

func (h *handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	call := callIn(r.Context())
	review, status, err := h.read(r)
	if err != nil {
		call.Err = err
		http.Error(w, err.Error(), status)
		return
	}
	call.Operation = review.Request.Operation
	call.Resource = review.Request.Resource
	reply, err := h.answer(r.Context(), review, call)
	if err != nil {
		call.Err = err
		// The API server repeats this reply to its client, so the cause goes only to the log.
		logr.FromContextOrDiscard(r.Context()).Error(err, "admission review failed", "path", r.URL.Path, "uid", review.Request.UID)
		http.Error(w, "the webhook failed; its log has the cause", http.StatusInternalServerError)
		return
	}
	w.Header().Set("Content-Type", runtime.ContentTypeJSON)
	_, _ = w.Write(reply) // a caller that has gone needs no answer
}

func (h *handler) read(r *http.Request) (*admissionv1.AdmissionReview, int, error) {
	if r.Method != http.MethodPost {
		return nil, http.StatusMethodNotAllowed, errors.New("a review must be sent by POST")
	}
	mediaType, _, _ := mime.ParseMediaType(r.Header.Get("Content-Type"))
	if mediaType != runtime.ContentTypeJSON {
		return nil, http.StatusUnsupportedMediaType, errors.New("the content type must be application/json")
	}
	body, err := bounded.ReadAll(r.Body, r.ContentLength, h.maxBody)
	if errors.Is(err, bounded.ErrTooLarge) {
		return nil, http.StatusRequestEntityTooLarge, err
	}
	var review *admissionv1.AdmissionReview
	if err == nil {
		review, err = decodeReview(body)
	}
	if err != nil {
		return nil, http.StatusBadRequest, fmt.Errorf("not an admission review: %w", err)
	}
	return review, http.StatusOK, nil
}

// decodeReview leaves the two objects as slices of body.
func decodeReview(body []byte) (*admissionv1.AdmissionReview, error) {
	review := &admissionv1.AdmissionReview{}
	err := rawjson.Members(body, func(key, value []byte) (err error) {
		switch string(key) {
		case "apiVersion":
			err = json.Unmarshal(value, &review.APIVersion)
		case "kind":
			err = json.Unmarshal(value, &review.Kind)
		case "request":
			review.Request, err = decodeRequest(value)
		}
		return err
	})
	knownVersion := review.APIVersion == "admission.k8s.io/v1" || review.APIVersion == "admission.k8s.io/v1beta1"
	switch {
	case err != nil:
		return nil, err
	case review.Kind != "AdmissionReview" || !knownVersion:
		return nil, errors.New("its kind is not AdmissionReview in admission.k8s.io/v1 or v1beta1")
	case review.Request == nil:
		return nil, errors.New("it has no request")
	}
	return review, nil
}

// decodeRequest gives the decoder a copy of the request without its two objects, which
// it would read in full only to skip them.
func decodeRequest(data []byte) (*admissionv1.AdmissionRequest, error) {
	var object, oldObject []byte
	rest := bytes.NewBuffer(make([]byte, 0, 1024))
	rest.WriteString(`{"":0`) // so that every real member follows a comma
	err := rawjson.Members(data, func(key, value []byte) error {
		switch {
		case string(key) == "object":
			object = value
		case string(key) == "oldObject":
			oldObject = value
		case !bytes.ContainsAny(key, `"\`): // no field's name needs escaping
			rest.WriteString(`,"`)
			rest.Write(key)
			rest.WriteString(`":`)
			rest.Write(value)
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	rest.WriteString("}")
	request := &admissionv1.AdmissionRequest{}
	if err := kubejson.Unmarshal(rest.Bytes(), request); err != nil {
		return nil, err
	}
	request.Object.Raw = unlessNull(object)
	request.OldObject.Raw = unlessNull(oldObject)
	return request, nil
}

// unlessNull also clips raw, so that appending to it cannot overwrite its neighbour.
func unlessNull(raw []byte) []byte {
	if rawjson.IsNull(raw) {
		return nil
	}
	return slices.Clip(raw)
}

func (h *handler) answer(ctx context.Context, review *admissionv1.AdmissionReview, call *Call) (reply []byte, err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("panic: %v\n%s", cause, debug.Stack())
		}
	}()
	uid := review.Request.UID
	decided, err := h.review(ctx, review.Request)
	if err != nil {
		return nil, err
	}
	if decided == nil {
		return nil, errors.New("the review function returned no response")
	}
	response := *decided // the function may share one between requests
	response.UID = uid
	response.PatchType = nil
	call.Allowed = response.Allowed
	if len(response.Patch) > 0 {
		response.PatchType = new(admissionv1.PatchTypeJSONPatch)
	}
	return json.Marshal(&admissionv1.AdmissionReview{TypeMeta: review.TypeMeta, Response: &response})
}

// Allow returns a response that admits the request as it is.
func Allow() *admissionv1.AdmissionResponse { return &admissionv1.AdmissionResponse{Allowed: true} }

// Deny returns a response that refuses the request as Forbidden.
func Deny(reason string) *admissionv1.AdmissionResponse {
	return &admissionv1.AdmissionResponse{Result: &metav1.Status{Code: http.StatusForbidden, Reason: metav1.StatusReasonForbidden, Message: reason}}
}
