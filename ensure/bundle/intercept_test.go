package bundle_test

import (
	"context"
	"errors"
	"strings"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/dynamic"

	"github.com/kubekeep/kubekeep/ensure/bundle"
	"github.com/kubekeep/kubekeep/ensure/ensuretest"
	"github.com/kubekeep/kubekeep/internal/kinds"
)

// request is one request of a Cluster. A hook may change its object and its options.
type request struct {
	verb, resource, name string
	object               *unstructured.Unstructured
	deletion             *metav1.DeleteOptions
	// reply holds the objects that came back, once it is sent.
	reply []*unstructured.Unstructured
	// list is the whole reply to a list.
	list *unstructured.UnstructuredList
}

func (r *request) String() string { return r.verb + " " + r.resource + " " + r.name }

func (r *request) isForParent() bool { return strings.HasPrefix(r.name, "kubekeep.") }

// hook runs in place of a request, which send makes.
type hook func(ctx context.Context, r *request, send func() error) error

// intercepted returns a new Cluster, as a new process has, whose every request goes
// through around. It cannot watch, so its waits are made of requests too.
func intercepted(c *ensuretest.Cluster, around hook) *bundle.Cluster {
	return bundle.NewCluster(interceptedClient{c.Dynamic, around}, c.Mapper)
}

// fewKindsMapper keeps a search short.
func fewKindsMapper() meta.RESTMapper {
	mapper := meta.NewDefaultRESTMapper(nil)
	for _, gvk := range fewKinds() {
		mapper.Add(gvk, kinds.Scope(!kinds.ClusterScoped(gvk.GroupKind())))
	}
	return mapper
}

// fewKinds are those of the simulation.
func fewKinds() (gvks []schema.GroupVersionKind) {
	for _, kind := range []schema.GroupKind{kinds.ConfigMap, kinds.Secret, {Kind: "ServiceAccount"}, kinds.VolumeClaim, kinds.ClusterRole} {
		gvks = append(gvks, kind.WithVersion("v1"))
	}
	return gvks
}

type interceptedClient struct {
	next   dynamic.Interface
	around hook
}

func (c interceptedClient) Resource(gvr schema.GroupVersionResource) dynamic.NamespaceableResourceInterface {
	all := c.next.Resource(gvr)
	return interceptedResource{all, all, gvr.Resource, c.around}
}

type interceptedResource struct {
	dynamic.ResourceInterface
	all    dynamic.NamespaceableResourceInterface
	plural string
	around hook
}

func (c interceptedResource) Namespace(namespace string) dynamic.ResourceInterface {
	c.ResourceInterface = c.all.Namespace(namespace)
	return c
}

func (c interceptedResource) one(ctx context.Context, r *request, send func() (*unstructured.Unstructured, error)) (reply *unstructured.Unstructured, err error) {
	r.resource = c.plural
	err = c.around(ctx, r, func() (err error) {
		if reply, err = send(); reply != nil {
			r.reply = append(r.reply, reply)
		}
		return err
	})
	return reply, err
}

func (c interceptedResource) Get(ctx context.Context, name string, opts metav1.GetOptions, _ ...string) (*unstructured.Unstructured, error) {
	return c.one(ctx, &request{verb: "get", name: name}, func() (*unstructured.Unstructured, error) { return c.ResourceInterface.Get(ctx, name, opts) })
}

func (c interceptedResource) Create(ctx context.Context, obj *unstructured.Unstructured, opts metav1.CreateOptions, _ ...string) (*unstructured.Unstructured, error) {
	r := &request{verb: "create", name: obj.GetName(), object: obj}
	return c.one(ctx, r, func() (*unstructured.Unstructured, error) { return c.ResourceInterface.Create(ctx, obj, opts) })
}

func (c interceptedResource) Update(ctx context.Context, obj *unstructured.Unstructured, opts metav1.UpdateOptions, _ ...string) (*unstructured.Unstructured, error) {
	r := &request{verb: "update", name: obj.GetName(), object: obj}
	return c.one(ctx, r, func() (*unstructured.Unstructured, error) { return c.ResourceInterface.Update(ctx, obj, opts) })
}

func (c interceptedResource) Patch(ctx context.Context, name string, pt types.PatchType, data []byte, opts metav1.PatchOptions, _ ...string) (*unstructured.Unstructured, error) {
	return c.one(ctx, &request{verb: "patch", name: name}, func() (*unstructured.Unstructured, error) {
		return c.ResourceInterface.Patch(ctx, name, pt, data, opts)
	})
}

func (c interceptedResource) Delete(ctx context.Context, name string, opts metav1.DeleteOptions, _ ...string) error {
	_, err := c.one(ctx, &request{verb: "delete", name: name, deletion: &opts}, func() (*unstructured.Unstructured, error) {
		return nil, c.ResourceInterface.Delete(ctx, name, opts)
	})
	return err
}

func (c interceptedResource) List(ctx context.Context, opts metav1.ListOptions) (list *unstructured.UnstructuredList, err error) {
	r := &request{verb: "list", resource: c.plural}
	err = c.around(ctx, r, func() (err error) {
		if list, err = c.ResourceInterface.List(ctx, opts); err == nil {
			r.list = list
			for i := range list.Items {
				r.reply = append(r.reply, &list.Items[i])
			}
		}
		return err
	})
	return list, err
}

func (interceptedResource) Watch(context.Context, metav1.ListOptions) (watch.Interface, error) {
	return nil, errors.ErrUnsupported
}
