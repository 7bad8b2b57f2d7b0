package operator

import (
	"context"
	"encoding/json"
	"reflect"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/kubekeep/kubekeep/ensure"
	"github.com/kubekeep/kubekeep/internal/object"
	"github.com/kubekeep/kubekeep/internal/resource"
)

// kindClient is what a generated client would be for one kind in one namespace.
type kindClient struct {
	client resource.Client
	place  resource.Place
	// example has the Go type of the objects that it returns.
	example client.Object
}

func newKindClient(api resource.API, at resource.Place, goType reflect.Type) kindClient {
	c := kindClient{place: at, example: reflect.Zero(goType).Interface().(client.Object)}
	form := resource.Typed
	if c.untyped() {
		form = resource.Unstructured
	}
	c.client = api.Client(at, form)
	return c
}

func (c kindClient) untyped() bool {
	_, untyped := c.example.(runtime.Unstructured)
	return untyped
}

// Kind and GetNamespace are how package ensure asks a generated client.
func (c kindClient) Kind() schema.GroupVersionKind { return c.place.GroupVersionKind }

func (c kindClient) GetNamespace() string { return c.place.Namespace }

func (c kindClient) converted(obj object.Object, err error) (ensure.Object, error) {
	if err != nil {
		return nil, err
	}
	return object.InTypeOf(c.example, obj, c.Kind())
}

func (c kindClient) Get(ctx context.Context, name string, _ metav1.GetOptions) (ensure.Object, error) {
	return c.converted(c.client.Get(ctx, name))
}

func (c kindClient) Create(ctx context.Context, obj ensure.Object, opts metav1.CreateOptions) (ensure.Object, error) {
	data, err := json.Marshal(obj)
	if err != nil {
		return nil, err
	}
	return c.converted(c.client.Create(ctx, data, opts))
}

func (c kindClient) Update(ctx context.Context, obj ensure.Object, opts metav1.UpdateOptions) (ensure.Object, error) {
	data, err := json.Marshal(obj)
	if err != nil {
		return nil, err
	}
	return c.converted(c.client.Update(ctx, obj.GetName(), data, opts))
}

func (c kindClient) Patch(ctx context.Context, name string, pt types.PatchType, data []byte, opts metav1.PatchOptions, _ ...string) (ensure.Object, error) {
	return c.converted(c.client.Patch(ctx, name, pt, data, opts))
}

func (c kindClient) Delete(ctx context.Context, name string, opts metav1.DeleteOptions) error {
	return c.client.Delete(ctx, name, opts)
}

func (c kindClient) Watch(ctx context.Context, opts metav1.ListOptions) (watch.Interface, error) {
	return c.client.Watch(ctx, opts)
}

// cacheLister reads a kindClient's objects from the manager's cache. They are the
// cache's own, and must not be changed.
type cacheLister struct {
	manager manager.Manager
	kind    kindClient
}

// ended is a context with which a synced cache answers, and nothing else does. So no
// read waits for an informer, which never syncs if the account may not watch its kind.
var ended = func() context.Context {
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	return ctx
}()

// Get goes through the manager's client, which knows the kinds that the user wants no
// cache of. That client leaves out unstructured objects too, but by default.
func (l cacheLister) Get(name string) (ensure.Object, error) {
	obj := reflect.New(reflect.TypeOf(l.kind.example).Elem()).Interface().(client.Object)
	var reader client.Reader = l.manager.GetClient()
	if l.kind.untyped() {
		obj.GetObjectKind().SetGroupVersionKind(l.kind.Kind())
		reader = l.manager.GetCache()
	}
	key := client.ObjectKey{Namespace: l.kind.GetNamespace(), Name: name}
	return obj, reader.Get(ended, key, obj, client.UnsafeDisableDeepCopy, client.DisableReadYourWritesConsistency)
}
