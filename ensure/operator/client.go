package operator

import (
	"cmp"
	"context"
	"errors"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	k8slabels "k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	utiljson "k8s.io/apimachinery/pkg/util/json"
	"k8s.io/apimachinery/pkg/watch"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kubekeep/kubekeep/internal/fakes"
	"github.com/kubekeep/kubekeep/internal/kinds"
	"github.com/kubekeep/kubekeep/internal/object"
	"github.com/kubekeep/kubekeep/internal/resource"
)

// clientAPI is a cluster behind a controller-runtime client. It uses unstructured
// objects, which a manager's client reads from the server and not from its cache.
type clientAPI struct{ client client.Client }

// Resolve takes every kind to be served, and a custom one to be namespaced, if the mapper
// knows nothing of Kubernetes. The fake's is like that, and the fake stores any kind.
func (a clientAPI) Resolve(_ context.Context, gvk schema.GroupVersionKind, _ bool) (meta.RESTMapping, error) {
	mapper := a.client.RESTMapper()
	mapping, err := mapper.RESTMapping(gvk.GroupKind(), gvk.Version)
	if err == nil {
		return *mapping, nil
	}
	if _, coreErr := mapper.RESTMapping(kinds.ConfigMap, "v1"); meta.IsNoMatchError(coreErr) && gvk.Version != "" {
		return kinds.Guess(gvk, kinds.Scope(!kinds.ClusterScoped(gvk.GroupKind()))), nil
	}
	return meta.RESTMapping{}, err
}

// Listable is for a bundle that has lost its record, which a child set cannot.
func (clientAPI) Listable(context.Context) ([]meta.RESTMapping, error) {
	return nil, errors.ErrUnsupported
}

func (a clientAPI) Client(at resource.Place, _ resource.Form) resource.Client {
	return fakes.ShowManagers(resource.MaskingWarnings(at, placeClient{a.client, at}), at.GroupVersionKind)
}

type placeClient struct {
	client client.Client
	place  resource.Place
}

// send makes a request for an object that has this name and, if there is any, this content.
func (c placeClient) send(name string, content []byte, request func(client.Object) error) (object.Object, error) {
	obj := &unstructured.Unstructured{}
	if content != nil {
		if err := utiljson.Unmarshal(content, &obj.Object); err != nil {
			return nil, err
		}
	}
	obj.SetGroupVersionKind(c.place.GroupVersionKind)
	obj.SetNamespace(c.place.Namespace)
	obj.SetName(cmp.Or(name, obj.GetName()))
	if err := request(obj); err != nil {
		return nil, c.asServerSays(err)
	}
	return obj, nil
}

// asServerSays turns the client's own word that a kind is not served into the server's.
func (c placeClient) asServerSays(err error) error {
	if !meta.IsNoMatchError(err) {
		return err
	}
	unserved := apierrors.NewNotFound(schema.GroupResource{Group: c.place.Group, Resource: c.place.Plural}, "")
	unserved.ErrStatus.Message = err.Error()
	return unserved
}

func (c placeClient) Get(ctx context.Context, name string) (object.Object, error) {
	return c.send(name, nil, func(obj client.Object) error { return c.client.Get(ctx, client.ObjectKeyFromObject(obj), obj) })
}

func (c placeClient) Create(ctx context.Context, data []byte, opts metav1.CreateOptions) (object.Object, error) {
	options := &client.CreateOptions{DryRun: opts.DryRun, FieldManager: opts.FieldManager, FieldValidation: opts.FieldValidation}
	return c.send("", data, func(obj client.Object) error { return c.client.Create(ctx, obj, options) })
}

func (c placeClient) Update(ctx context.Context, name string, data []byte, opts metav1.UpdateOptions) (object.Object, error) {
	options := &client.UpdateOptions{DryRun: opts.DryRun, FieldManager: opts.FieldManager, FieldValidation: opts.FieldValidation}
	return c.send(name, data, func(obj client.Object) error { return c.client.Update(ctx, obj, options) })
}

func (c placeClient) Patch(ctx context.Context, name string, pt types.PatchType, data []byte, opts metav1.PatchOptions) (object.Object, error) {
	options := &client.PatchOptions{DryRun: opts.DryRun, FieldManager: opts.FieldManager, FieldValidation: opts.FieldValidation, Force: opts.Force}
	var content []byte
	if pt == types.ApplyPatchType { // the fake answers a dry run with the object that it was given
		content = data
	}
	return c.send(name, content, func(obj client.Object) error { return c.client.Patch(ctx, obj, client.RawPatch(pt, data), options) })
}

func (c placeClient) Delete(ctx context.Context, name string, opts metav1.DeleteOptions) error {
	options := &client.DeleteOptions{DryRun: opts.DryRun, Preconditions: opts.Preconditions, PropagationPolicy: opts.PropagationPolicy}
	_, err := c.send(name, nil, func(obj client.Object) error { return c.client.Delete(ctx, obj, options) })
	return err
}

func (c placeClient) List(ctx context.Context, selector string) (runtime.Object, error) {
	parsed, err := k8slabels.Parse(selector)
	if err != nil {
		return nil, err
	}
	list := &unstructured.UnstructuredList{}
	list.SetGroupVersionKind(c.place.GroupVersion().WithKind(c.place.Kind + "List"))
	err = c.client.List(ctx, list, &client.ListOptions{Namespace: c.place.Namespace, LabelSelector: parsed})
	return list, c.asServerSays(err)
}

// Watch leaves a wait to poll, as few clients can watch and the fake ignores selectors.
func (placeClient) Watch(context.Context, metav1.ListOptions) (watch.Interface, error) {
	return nil, errors.ErrUnsupported
}
