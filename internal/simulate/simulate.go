// Package simulate computes what an API server's field manager makes of a
// write. It serves fakes that cannot apply; it does not default or validate.
package simulate

import (
	"sync"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/managedfields"
	"k8s.io/client-go/applyconfigurations"
	"k8s.io/client-go/kubernetes/scheme"
	"sigs.k8s.io/structured-merge-diff/v6/typed"

	"github.com/kubekeep/kubekeep/internal/kinds"
)

// Apply returns live after manager applied patch to it. A nil live is absent.
func Apply(live, patch *unstructured.Unstructured, manager, subresource string, force bool) (*unstructured.Unstructured, error) {
	return write(live, patch, subresource, func(m *managedfields.FieldManager, live runtime.Object) (runtime.Object, error) {
		return m.Apply(live, patch, manager, force)
	})
}

// Update returns a copy of next in which manager owns what differs from live.
func Update(live, next *unstructured.Unstructured, manager, subresource string) (*unstructured.Unstructured, error) {
	return write(live, next, subresource, func(m *managedfields.FieldManager, live runtime.Object) (runtime.Object, error) {
		return m.Update(live, next.DeepCopy(), manager)
	})
}

func write(live, next *unstructured.Unstructured, subresource string, do func(*managedfields.FieldManager, runtime.Object) (runtime.Object, error)) (*unstructured.Unstructured, error) {
	gvk := next.GroupVersionKind()
	manager, err := managedfields.NewDefaultCRDFieldManager(typesOf(gvk), asIs{}, asIs{}, asIs{}, gvk, gvk.GroupVersion(), subresource, nil)
	if err != nil {
		return nil, err
	}
	base := &unstructured.Unstructured{}
	if live != nil {
		base = live.DeepCopy()
	}
	base.SetGroupVersionKind(gvk)
	result, err := do(manager, base)
	if err != nil {
		return nil, err
	}
	return result.(*unstructured.Unstructured), nil
}

func typesOf(gvk schema.GroupVersionKind) managedfields.TypeConverter {
	if hasSchema(gvk) {
		return applyconfigurations.NewTypeConverter(scheme.Scheme)
	}
	return schemaless{managedfields.NewDeducedTypeConverter()}
}

func hasSchema(gvk schema.GroupVersionKind) bool {
	return kinds.BuiltIn(gvk) && gvk.Group != kinds.CRD.Group && gvk.Group != kinds.APIService.Group
}

// Fits reports whether client-go has a schema for obj that has each of its fields,
// and by which no list repeats a key.
func Fits(obj *unstructured.Unstructured) bool {
	gvk := obj.GroupVersionKind()
	if !hasSchema(gvk) {
		return false
	}
	_, err := typesOf(gvk).ObjectToTyped(obj)
	return err == nil
}

// asIs is the scheme of a server with no defaults, all of whose versions of a
// kind look alike.
type asIs struct{ runtime.ObjectConvertor }

func (asIs) Default(runtime.Object) {}

func (asIs) ConvertToVersion(in runtime.Object, _ runtime.GroupVersioner) (runtime.Object, error) {
	return in, nil
}

func (asIs) New(gvk schema.GroupVersionKind) (runtime.Object, error) {
	u := &unstructured.Unstructured{}
	u.SetGroupVersionKind(gvk)
	return u, nil
}

// schemaless types a custom resource as a CRD without list markers does: maps
// merge and lists are atomic, but for the two lists in metadata.
type schemaless struct{ managedfields.TypeConverter }

func (schemaless) ObjectToTyped(obj runtime.Object, opts ...typed.ValidationOptions) (*typed.TypedValue, error) {
	parser, err := schemalessParser()
	if err != nil {
		return nil, err
	}
	return parser.Type("object").FromUnstructured(obj.(*unstructured.Unstructured).Object, opts...)
}

var schemalessParser = sync.OnceValues(func() (*typed.Parser, error) {
	return typed.NewParser(`types:
- name: object
  map:
    elementType: {namedType: deduced}
    fields:
    - name: metadata
      type:
        map:
          elementType: {namedType: deduced}
          fields:
          - {name: labels, type: {map: {elementType: {scalar: string}}}}
          - {name: annotations, type: {map: {elementType: {scalar: string}}}}
          - {name: finalizers, type: {list: {elementType: {scalar: string}, elementRelationship: associative}}}
          - {name: ownerReferences, type: {list: {elementType: {namedType: atomic}, elementRelationship: associative, keys: [uid]}}}
- name: atomic
  scalar: untyped
  list: {elementType: {namedType: atomic}, elementRelationship: atomic}
  map: {elementType: {namedType: atomic}, elementRelationship: atomic}
- name: deduced
  scalar: untyped
  list: {elementType: {namedType: atomic}, elementRelationship: atomic}
  map: {elementType: {namedType: deduced}, elementRelationship: separable}
`)
})
