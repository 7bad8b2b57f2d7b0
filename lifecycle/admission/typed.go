package admission

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"

	admissionv1 "k8s.io/api/admission/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/kubekeep/kubekeep/internal/jsonpatch"
	"github.com/kubekeep/kubekeep/internal/kubejson"
	"github.com/kubekeep/kubekeep/internal/tree"
)

// Mutate returns a review that decodes the request's object, lets mutate edit it, and
// patches what mutate changed. Fields that T does not know stay, also in list items that
// mutate edits or moves. T is any type that a JSON object decodes into.
//
// An error that is or wraps a StatusError, such as apierrors.NewForbidden gives, denies
// the request with that status. Any other is left to the failure policy.
//
// A DELETE is allowed without a call of mutate. So is a subresource that has a kind of
// its own, such as a Pod's Eviction, if T is the type of another kind.
func Mutate[T any](mutate func(ctx context.Context, r *admissionv1.AdmissionRequest, obj *T) error) ReviewFunc {
	shape := tree.TypeOf(new(T))
	return forKindOf(new(T), func(ctx context.Context, r *admissionv1.AdmissionRequest) (*admissionv1.AdmissionResponse, error) {
		if r.Operation == admissionv1.Delete {
			return Allow(), nil
		}
		edit := jsonpatch.Edit{Document: r.Object.Raw, Type: shape}
		obj, err := decodeObject[T](edit.Document)
		if err != nil {
			return nil, err
		}
		if edit.Before, err = json.Marshal(obj); err != nil {
			return nil, withoutValues("encode the object", err)
		}
		if err := mutate(ctx, r, obj); err != nil {
			return responseFor(err)
		}
		if edit.After, err = json.Marshal(obj); err != nil {
			return nil, withoutValues("encode the mutated object", err)
		}
		return allowWith(edit)
	})
}

// Validate returns a review that decodes the request's objects and lets validate decide.
// old is nil in a CREATE and a CONNECT, and obj is nil in a DELETE. The warnings reach
// the client whether the request is allowed or denied.
//
// T, errors and subresources are as for [Mutate].
func Validate[T any](validate func(ctx context.Context, r *admissionv1.AdmissionRequest, old, obj *T) (warnings []string, err error)) ReviewFunc {
	return forKindOf(new(T), func(ctx context.Context, r *admissionv1.AdmissionRequest) (*admissionv1.AdmissionResponse, error) {
		var old, obj *T
		var err error
		if r.Operation == admissionv1.Update || r.Operation == admissionv1.Delete {
			if old, err = decodeObject[T](r.OldObject.Raw); err != nil {
				return nil, fmt.Errorf("oldObject: %w", err)
			}
		}
		if r.Operation != admissionv1.Delete {
			if obj, err = decodeObject[T](r.Object.Raw); err != nil {
				return nil, err
			}
		}
		warnings, err := validate(ctx, r, old, obj)
		response, err := responseFor(err)
		if err != nil {
			return nil, err
		}
		response.Warnings = warnings
		return response, nil
	})
}

// responseFor turns the error of a caller's function into a decision, if it is one.
func responseFor(err error) (*admissionv1.AdmissionResponse, error) {
	if err == nil {
		return Allow(), nil
	}
	var denial apierrors.APIStatus
	if errors.As(err, &denial) {
		return &admissionv1.AdmissionResponse{Result: new(denial.Status())}, nil
	}
	return nil, err
}

// allowWith admits the request with the patch that makes the edit.
func allowWith(edit jsonpatch.Edit) (*admissionv1.AdmissionResponse, error) {
	patch, err := edit.Patch()
	if err != nil {
		return nil, withoutValues("make a patch for the object", err)
	}
	return &admissionv1.AdmissionResponse{Allowed: true, Patch: patch}, nil
}

func decodeObject[T any](raw []byte) (*T, error) {
	if len(raw) == 0 {
		return nil, errors.New("the request lacks the object")
	}
	obj := new(T)
	if err := kubejson.Unmarshal(raw, obj); err != nil {
		return nil, withoutValues(fmt.Sprintf("decode the object into %T", obj), err)
	}
	return obj, nil
}

// withoutValues drops the text of a JSON error, which may quote a Secret's value or even
// the whole object.
func withoutValues(doing string, err error) error {
	if mismatch, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		return fmt.Errorf("%s: the value of %q does not fit %v", doing, mismatch.Field, mismatch.Type)
	}
	return fmt.Errorf("%s: %T (its text is left out, as it may quote the object)", doing, err)
}
