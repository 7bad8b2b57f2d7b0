package resource

import (
	"context"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/kubekeep/kubekeep/internal/object"
)

// QuietClient makes each request of c with a [Quiet] context.
func QuietClient(c Client) Client { return quietClient{c} }

type quietClient struct{ next Client }

func (c quietClient) Get(ctx context.Context, name string) (object.Object, error) {
	return c.next.Get(Quiet(ctx), name)
}

func (c quietClient) List(ctx context.Context, selector string) (runtime.Object, error) {
	return c.next.List(Quiet(ctx), selector)
}

func (c quietClient) Watch(ctx context.Context, opts metav1.ListOptions) (watch.Interface, error) {
	return c.next.Watch(Quiet(ctx), opts)
}

func (c quietClient) Create(ctx context.Context, data []byte, opts metav1.CreateOptions) (object.Object, error) {
	return c.next.Create(Quiet(ctx), data, opts)
}

func (c quietClient) Update(ctx context.Context, name string, data []byte, opts metav1.UpdateOptions) (object.Object, error) {
	return c.next.Update(Quiet(ctx), name, data, opts)
}

func (c quietClient) Patch(ctx context.Context, name string, pt types.PatchType, data []byte, opts metav1.PatchOptions) (object.Object, error) {
	return c.next.Patch(Quiet(ctx), name, pt, data, opts)
}

func (c quietClient) Delete(ctx context.Context, name string, opts metav1.DeleteOptions) error {
	return c.next.Delete(Quiet(ctx), name, opts)
}
