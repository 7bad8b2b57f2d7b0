package ensure

import (
	"context"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/kubekeep/kubekeep/internal/apply"
)

// Client reaches one kind in one namespace. Every generated client is one, such
// as clientset.CoreV1().ConfigMaps("shop"). If it also has their Watch method,
// waits use it; otherwise they poll.
type Client[T Object] interface {
	Get(ctx context.Context, name string, opts metav1.GetOptions) (T, error)
	Create(ctx context.Context, obj T, opts metav1.CreateOptions) (T, error)
	Update(ctx context.Context, obj T, opts metav1.UpdateOptions) (T, error)
	Patch(ctx context.Context, name string, pt types.PatchType, data []byte, opts metav1.PatchOptions, subresources ...string) (T, error)
	Delete(ctx context.Context, name string, opts metav1.DeleteOptions) error
}

// ListClient is a [Client] that can list; L is its list type.
type ListClient[T Object, L runtime.Object] interface {
	Client[T]
	List(ctx context.Context, opts metav1.ListOptions) (L, error)
}

// adapter shows a Client to the engine, which has no type parameters.
type adapter[T Object] struct{ Client[T] }

// untyped drops the empty object that generated clients return beside an error.
func untyped[T Object](obj T, err error) (apply.Object, error) {
	if err != nil {
		return nil, err
	}
	return obj, nil
}

func (a adapter[T]) Get(ctx context.Context, name string) (apply.Object, error) {
	return untyped(a.Client.Get(ctx, name, metav1.GetOptions{}))
}

func (a adapter[T]) Create(ctx context.Context, data []byte, opts metav1.CreateOptions) (apply.Object, error) {
	obj, err := apply.Decode[T](data)
	if err != nil {
		return nil, err
	}
	return untyped(a.Client.Create(ctx, obj, opts))
}

func (a adapter[T]) Update(ctx context.Context, _ string, data []byte, opts metav1.UpdateOptions) (apply.Object, error) {
	obj, err := apply.Decode[T](data)
	if err != nil {
		return nil, err
	}
	return untyped(a.Client.Update(ctx, obj, opts))
}

func (a adapter[T]) Patch(ctx context.Context, name string, pt types.PatchType, data []byte, opts metav1.PatchOptions) (apply.Object, error) {
	return untyped(a.Client.Patch(ctx, name, pt, data, opts))
}

func (a adapter[T]) Watch(ctx context.Context, opts metav1.ListOptions) (watch.Interface, error) {
	return apply.Watch(ctx, a.Client, opts)
}
