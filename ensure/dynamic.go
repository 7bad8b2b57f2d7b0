package ensure

import (
	"context"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/dynamic"

	"github.com/kubekeep/kubekeep/internal/object"
	"github.com/kubekeep/kubekeep/internal/remote"
)

// Dynamic returns a client for unstructured objects. For a namespaced kind,
// pass resource.Namespace(name).
func Dynamic(resource dynamic.ResourceInterface) ListClient[*unstructured.Unstructured, *unstructured.UnstructuredList] {
	return Typed[*unstructured.Unstructured](resource, nil)
}

// Typed returns a client for a Go type that has no generated one, such as a
// kubebuilder API type. The scheme gives its kind, and that of a [ControlledBy]
// parent. Lists come back unstructured.
func Typed[T Object](resource dynamic.ResourceInterface, scheme *runtime.Scheme) ListClient[T, *unstructured.UnstructuredList] {
	return &typedClient[T]{resource, scheme}
}

type typedClient[T Object] struct {
	resource dynamic.ResourceInterface
	scheme   *runtime.Scheme
}

func (c *typedClient[T]) typed(u *unstructured.Unstructured, err error) (T, error) {
	if err != nil {
		return *new(T), err
	}
	return object.As[T](u, schema.GroupVersionKind{})
}

func (c *typedClient[T]) unstructured(obj T) (*unstructured.Unstructured, error) {
	gvk, err := object.KindOf(obj, c.scheme)
	if err != nil {
		return nil, err
	}
	return object.Unstructured(obj, gvk)
}

// explained runs a request for one object. The server answers a namespaced kind
// without its namespace as it does an unknown kind, with a NotFound that would
// pass for absence. Only the former can be listed.
func (c *typedClient[T]) explained(ctx context.Context, request func() error) error {
	err := request()
	if !remote.IsUnserved(err) {
		return err
	}
	if _, listErr := c.resource.List(ctx, metav1.ListOptions{Limit: 1}); listErr != nil {
		return err
	}
	if err = request(); remote.IsUnserved(err) { // again, as its CRD may have just arrived
		return errNoNamespace
	}
	return err
}

func (c *typedClient[T]) Get(ctx context.Context, name string, opts metav1.GetOptions) (obj T, err error) {
	err = c.explained(ctx, func() (err error) {
		obj, err = c.typed(c.resource.Get(ctx, name, opts))
		return err
	})
	return obj, err
}

func (c *typedClient[T]) Delete(ctx context.Context, name string, opts metav1.DeleteOptions) error {
	return c.explained(ctx, func() error { return c.resource.Delete(ctx, name, opts) })
}

func (c *typedClient[T]) Create(ctx context.Context, obj T, opts metav1.CreateOptions) (T, error) {
	u, err := c.unstructured(obj)
	if err == nil {
		u, err = c.resource.Create(ctx, u, opts)
	}
	return c.typed(u, err)
}

func (c *typedClient[T]) Update(ctx context.Context, obj T, opts metav1.UpdateOptions) (T, error) {
	u, err := c.unstructured(obj)
	if err == nil {
		u, err = c.resource.Update(ctx, u, opts)
	}
	return c.typed(u, err)
}

func (c *typedClient[T]) Patch(ctx context.Context, name string, pt types.PatchType, data []byte, opts metav1.PatchOptions, subresources ...string) (T, error) {
	return c.typed(c.resource.Patch(ctx, name, pt, data, opts, subresources...))
}

func (c *typedClient[T]) List(ctx context.Context, opts metav1.ListOptions) (*unstructured.UnstructuredList, error) {
	return c.resource.List(ctx, opts)
}

// Watch gives unstructured objects whatever T is.
func (c *typedClient[T]) Watch(ctx context.Context, opts metav1.ListOptions) (watch.Interface, error) {
	return c.resource.Watch(ctx, opts)
}
