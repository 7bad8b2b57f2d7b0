// Package simulate computes what an API server's field manager makes of a
// write. It serves dry runs and fakes; it does not default or validate.
package simulate

import (
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/managedfields"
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
	types, err := typesOf(gvk, live)
	if err != nil {
		return nil, err
	}
	manager, err := managedfields.NewDefaultCRDFieldManager(types, asIs{}, asIs{}, asIs{}, gvk, gvk.GroupVersion(), subresource, nil)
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
