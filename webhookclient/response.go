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
	"k8s.io/utils/ptr"

	"github.com/kubekeep/kubekeep/internal/kubejson"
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
func (r *review) verify(answer []byte, response *Response) error {
	var parsed struct {
		metav1.TypeMeta
		Response *admissionv1.AdmissionResponse `json:"response"`
	}
	err := kubejson.Unmarshal(answer, &parsed)
	if err != nil {
		return err
	}
	if parsed.Response == nil {
		return errNoResponse
	}
	if r.apiVersion == admissionV1beta1 {
		r.defaultV1beta1(parsed.Response)
	} else if err := r.verifyV1(parsed.TypeMeta, parsed.Response); err != nil {
		return err
	}
	response.AdmissionResponse = *parsed.Response
	if !response.Allowed || len(response.Patch) == 0 {
		return nil
	}
	if *response.PatchType != admissionv1.PatchTypeJSONPatch {
		return fmt.Errorf("its patchType is %q", *response.PatchType)
	}
	response.patch, err = jsonpatch.DecodePatch(response.Patch)
	if err != nil {
		return fmt.Errorf("its patch: %w", err)
	}
	return nil
}

func (r *review) verifyV1(kind metav1.TypeMeta, response *admissionv1.AdmissionResponse) error {
	if err := checkKind(kind, admissionV1, admissionKind); err != nil {
		return err
	}
	hasPatch := len(response.Patch) > 0
	hasPatchType := response.PatchType != nil
	switch {
	case response.UID != r.request.UID:
		return mismatch("UID", response.UID, r.request.UID)
	case r.validating && (hasPatch || hasPatchType):
		return errors.New("a validating webhook may not patch")
	case hasPatch != hasPatchType:
		return errors.New("patch and patchType must come together")
	}
	return nil
}

// defaultV1beta1 takes any patch for a JSON patch, and drops that of a validating webhook.
func (r *review) defaultV1beta1(response *admissionv1.AdmissionResponse) {
	if r.validating || len(response.Patch) == 0 {
		response.Patch = nil
		response.PatchType = nil
		return
	}
	response.PatchType = new(admissionv1.PatchTypeJSONPatch)
}

func checkKind(got metav1.TypeMeta, apiVersion, kind string) error {
	if got.APIVersion != apiVersion || got.Kind != kind {
		return fmt.Errorf("its kind is %q in %q, not %s in %s", got.Kind, got.APIVersion, kind, apiVersion)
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
	status.Status = metav1.StatusFailure
	status.Code = max(status.Code, http.StatusBadRequest)
	reason := cmp.Or(status.Message, string(status.Reason), "no reason given")
	status.Message = fmt.Sprintf("admission webhook %q denied the request: %s", r.webhook, reason)
	return &apierrors.StatusError{ErrStatus: status}
}

// PatchedObject returns the request's object as JSON, with the reply's patch
// applied. With no patch, those are the request's own bytes. For a denied request
// it returns the [Response.Denial].
func (r *Response) PatchedObject() ([]byte, error) {
	if !r.Allowed {
		return nil, r.Denial()
	}
	object, err := applyPatch(r.object, r.patch, r.maxBytes)
	if err != nil {
		return nil, fmt.Errorf("apply the patch of webhook %q: %w", r.webhook, err)
	}
	return object, nil
}
