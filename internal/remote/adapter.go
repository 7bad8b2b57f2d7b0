package remote

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/kubekeep/kubekeep/internal/object"
)

// Generated is the shape of a generated client.
type Generated[T object.Object] interface {
	Get(context.Context, string, metav1.GetOptions) (T, error)
	Create(context.Context, T, metav1.CreateOptions) (T, error)
	Update(context.Context, T, metav1.UpdateOptions) (T, error)
	Patch(context.Context, string, types.PatchType, []byte, metav1.PatchOptions, ...string) (T, error)
	Delete(context.Context, string, metav1.DeleteOptions) error
}

// Adapt shows a generated client to the engine, which has no type parameters.
func Adapt[T object.Object](c Generated[T]) Client {
	switch any(*new(T)).(type) {
	case *corev1.Secret:
		return ForSecrets(adapter[T]{c})
	case runtime.Unstructured:
		return masking{Client: adapter[T]{c}, anyKind: true}
	}
	return adapter[T]{c}
}

type adapter[T object.Object] struct{ Generated[T] }

// untyped drops the empty object that generated clients return beside an error.
func untyped[T object.Object](obj T, err error) (object.Object, error) {
	if err != nil {
		return nil, err
	}
	return obj, nil
}

func (a adapter[T]) Get(ctx context.Context, name string) (object.Object, error) {
	return untyped(a.Generated.Get(ctx, name, metav1.GetOptions{}))
}

func (a adapter[T]) Create(ctx context.Context, data []byte, opts metav1.CreateOptions) (object.Object, error) {
	obj, err := object.Decode[T](data)
	if err != nil {
		return nil, err
	}
	return untyped(a.Generated.Create(ctx, obj, opts))
}

func (a adapter[T]) Update(ctx context.Context, _ string, data []byte, opts metav1.UpdateOptions) (object.Object, error) {
	obj, err := object.Decode[T](data)
	if err != nil {
		return nil, err
	}
	return untyped(a.Generated.Update(ctx, obj, opts))
}

func (a adapter[T]) Patch(ctx context.Context, name string, pt types.PatchType, data []byte, opts metav1.PatchOptions) (object.Object, error) {
	return untyped(a.Generated.Patch(ctx, name, pt, data, opts))
}

func (a adapter[T]) Watch(ctx context.Context, opts metav1.ListOptions) (watch.Interface, error) {
	return Watch(ctx, a.Generated, opts)
}
