package admission

import (
	"context"
	"fmt"
	"slices"

	admissionv1 "k8s.io/api/admission/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/kubernetes/scheme"
)

// forKindOf keeps from review the objects that the type of example is not made for. JSON
// would decode an Eviction into a Pod without complaint, as a Pod with no containers.
func forKindOf(example any, review ReviewFunc) ReviewFunc {
	typed, isObject := example.(runtime.Object)
	_, isUnstructured := example.(runtime.Unstructured)
	_, isMetadata := example.(*metav1.PartialObjectMetadata)
	if !isObject || isUnstructured || isMetadata {
		return review
	}
	kinds, _, _ := scheme.Scheme.ObjectKinds(typed) // none for a custom resource
	return func(ctx context.Context, r *admissionv1.AdmissionRequest) (*admissionv1.AdmissionResponse, error) {
		kind := schema.GroupVersionKind(r.Kind)
		isVersionOf := func(known schema.GroupVersionKind) bool { return known.Kind == kind.Kind }
		switch {
		case slices.Contains(kinds, kind):
			return review(ctx, r)
		case hasOwnKind(r) && !slices.ContainsFunc(kinds, isVersionOf):
			return Allow(), nil
		case len(kinds) == 0 || kind.Empty():
			return review(ctx, r)
		}
		return nil, fmt.Errorf("the webhook's rules match %s, but its handler takes %T", kind, example)
	}
}

// hasOwnKind reports whether the request is for a subresource whose object is not its parent.
func hasOwnKind(r *admissionv1.AdmissionRequest) bool {
	if r.SubResource == "" {
		return false
	}
	return r.Operation == admissionv1.Connect || slices.Contains([]string{"scale", "eviction", "binding", "token"}, r.SubResource)
}
