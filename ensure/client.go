package ensure

import (
	"context"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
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
