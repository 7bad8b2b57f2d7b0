package webhookclient

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"

	jsonpatch "gopkg.in/evanphx/json-patch.v4"
	admissionv1 "k8s.io/api/admission/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	utiljson "k8s.io/apimachinery/pkg/util/json"
	"k8s.io/utils/ptr"
)

// Response is a webhook's verified reply.
type Response struct {
	admissionv1.AdmissionResponse

	webhook  string
	object   []byte
	patch    jsonpatch.Patch
	maxBytes int64
}

// verify applies the API server's rules to a reply, and fills in response.
func (r *review) verify(reply []byte, response *Response) error {
	var parsed struct {
		metav1.TypeMeta
		Response *admissionv1.AdmissionResponse `json:"response"`
	}
	if err := utiljson.Unmarshal(reply, &parsed); err != nil {
		return err
	}
	if parsed.Response == nil {
		return errors.New("it has no response")
	}
	response.AdmissionResponse = *parsed.Response
	patched := len(response.Patch) > 0
	switch {
	case r.apiVersion == apiV1beta1:
		if response.PatchType = new(admissionv1.PatchTypeJSONPatch); r.validating || !patched {
			response.Patch, response.PatchType = nil, nil
		}
	case parsed.APIVersion != apiV1 || parsed.Kind != reviewKind:
		return fmt.Errorf("its kind is %q in %q, not %s in %s", parsed.Kind, parsed.APIVersion, reviewKind, apiV1)
	case response.UID != r.request.UID:
		return fmt.Errorf("its UID is %q, not %q", response.UID, r.request.UID)
	case r.validating && (patched || response.PatchType != nil):
		return errors.New("a validating webhook may not patch")
	case patched != (response.PatchType != nil):
		return errors.New("patch and patchType must come together")
	}
	if !response.Allowed || len(response.Patch) == 0 {
		return nil
	}
	if *response.PatchType != admissionv1.PatchTypeJSONPatch {
		return fmt.Errorf("its patchType is %q", *response.PatchType)
	}
	var err error
	if response.patch, err = jsonpatch.DecodePatch(response.Patch); err != nil {
		return fmt.Errorf("its patch: %w", err)
	}
	return nil
}

// Denial returns nil if the request is allowed, and otherwise the
// *apierrors.StatusError that an API server would give its client.
func (r *Response) Denial() error {
	if r.Allowed {
		return nil
	}
	status := ptr.Deref(r.Result, metav1.Status{})
	status.Status, status.Code = metav1.StatusFailure, max(status.Code, http.StatusBadRequest)
	status.Message = fmt.Sprintf("admission webhook %q denied the request: %s", r.webhook, cmp.Or(status.Message, string(status.Reason), "no reason given"))
	return &apierrors.StatusError{ErrStatus: status}
}

// maxPatchOperations is the API server's limit on its clients' patches.
const maxPatchOperations = 10000

// PatchedObject returns the request's object as JSON, with the reply's patch
// applied. With no patch, those are the request's own bytes. For a denied request
// it returns the [Response.Denial].
func (r *Response) PatchedObject() ([]byte, error) {
	if !r.Allowed {
		return nil, r.Denial()
	}
	object, err := r.applyPatch()
	if err != nil {
		return nil, fmt.Errorf("apply the patch of webhook %q: %w", r.webhook, err)
	}
	return object, nil
}

func (r *Response) applyPatch() (object []byte, err error) {
	defer func() { // the patch library panics on some patches, and this one is a stranger's
		if cause := recover(); cause != nil {
			object, err = nil, fmt.Errorf("it cannot be applied: %v", cause)
		}
	}()
	switch {
	case len(r.patch) > maxPatchOperations:
		return nil, fmt.Errorf("it has more than %d operations", maxPatchOperations)
	case len(r.patch) > 0 && (len(r.object) == 0 || string(r.object) == "null"):
		return nil, errors.New("the request has no object")
	}
	// Each copy can double the object, so its size is checked after every one.
	object, start := r.object, 0
	for i, operation := range r.patch {
		if operation.Kind() != "copy" && i < len(r.patch)-1 {
			continue
		}
		if object, err = r.patch[start : i+1].Apply(object); err != nil {
			return nil, err
		}
		if start = i + 1; int64(len(object)) > max(r.maxBytes, int64(len(r.object))) {
			return nil, fmt.Errorf("%w: the patched object passes %d bytes", ErrResponseTooLarge, r.maxBytes)
		}
	}
	return object, nil
}
