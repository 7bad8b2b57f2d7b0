package operator

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kubekeep/kubekeep/ensure"
	"github.com/kubekeep/kubekeep/internal/cleanup"
	"github.com/kubekeep/kubekeep/internal/kinds"
	"github.com/kubekeep/kubekeep/internal/mirror"
	"github.com/kubekeep/kubekeep/internal/object"
	"github.com/kubekeep/kubekeep/internal/option"
	"github.com/kubekeep/kubekeep/internal/resource"
)

// Ensure is [ensure.Ensure] for an object of any kind, which names its own namespace.
// Under a manager it reads from the manager's cache, and makes no request while nothing
// but the status has changed. With [ensure.ControlledBy], its Events are on the parent, and
// it gives [ensure.ErrTerminating] during an orphaning delete of that parent.
func Ensure[T client.Object](ctx context.Context, op *Operator, desired T, opts ...ensure.Option) (ensure.Result[T], ensure.Cleanup, error) {
	defer op.metrics.observe(ensureCall, time.Now())
	c, gvk, err := op.clientFor(ctx, desired, opts)
	if meta.IsNoMatchError(err) && isOptional(opts) {
		op.metrics.count(gvk, ensure.Skipped, nil)
		return ensure.Result[T]{Action: ensure.Skipped}, cleanup.None, nil
	}
	if err != nil {
		op.metrics.count(gvk, "", err)
		return ensure.Result[T]{}, cleanup.None, fmt.Errorf("ensure %s: %w", describe(gvk, desired), err)
	}
	opts = append(slices.Clip(opts), ensure.Option(op.defaults))
	result, undo, err := ensure.Ensure[ensure.Object](ctx, c, op.owner, desired, opts...)
	op.metrics.count(gvk, result.Action, err)
	live, convertErr := like(desired, result.Object, gvk)
	return ensure.Result[T]{Action: result.Action, Object: live, Changed: result.Changed}, undo, cmp.Or(err, convertErr)
}

func isOptional(opts []ensure.Option) bool {
	var settings option.Settings
	for _, opt := range opts {
		settings.Apply(option.Option(opt))
	}
	return settings.Optional
}

// like returns live, which may be nil, in example's Go type.
func like[T ensure.Object](example T, live ensure.Object, gvk schema.GroupVersionKind) (none T, _ error) {
	if live == nil {
		return none, nil
	}
	converted, err := object.InTypeOf(example, live, gvk)
	if err != nil {
		return none, err
	}
	return converted.(T), nil
}

// Delete is [ensure.Delete] for the object of obj's kind, namespace and name. It succeeds
// if there is none, or if the kind is not served. In a reconciler, pass
// [ensure.IfControlledBy]: the name may be taken by an object of the user's.
func Delete(ctx context.Context, op *Operator, obj client.Object, opts ...ensure.DeleteOption) error {
	defer op.metrics.observe(deleteCall, time.Now())
	c, gvk, err := op.clientFor(ctx, obj, nil)
	if meta.IsNoMatchError(err) {
		return nil
	}
	if err != nil {
		return fmt.Errorf("delete %s: %w", describe(gvk, obj), err)
	}
	return ensure.Delete(ctx, c, obj.GetName(), opts...)
}

func describe(gvk schema.GroupVersionKind, obj client.Object) string {
	if object.IsNil(obj) {
		return "object"
	}
	return kinds.Describe(cmp.Or(gvk.Kind, "object"), obj.GetNamespace(), obj.GetName())
}

// clientKey has the Go type, as a cache holds each type of a kind apart.
type clientKey struct {
	goType    reflect.Type
	gvk       schema.GroupVersionKind
	namespace string
}

// clientFor returns the client for obj's kind and namespace, in obj's Go type.
func (op *Operator) clientFor(ctx context.Context, obj client.Object, opts []ensure.Option) (ensure.Client[ensure.Object], schema.GroupVersionKind, error) {
	if object.IsNil(obj) {
		return nil, schema.GroupVersionKind{}, errors.New("the object is nil")
	}
	gvk, err := object.KindOf(obj, op.scheme)
	if err != nil {
		return nil, gvk, err
	}
	key := clientKey{reflect.TypeOf(obj), gvk, obj.GetNamespace()}
	if c, known := op.clients.Get(key); known {
		return c, gvk, nil
	}
	c, err := op.newClient(ctx, key, isOptional(opts))
	if err != nil {
		return nil, gvk, err
	}
	if earlier, raced, _ := op.clients.PeekOrAdd(key, c); raced {
		c = earlier
	}
	return c, gvk, nil
}

func (op *Operator) newClient(ctx context.Context, key clientKey, optional bool) (ensure.Client[ensure.Object], error) {
	var watch *mirror.Mirror
	if optional { // the watch asks for the kind from now on, so that calls need not
		watch = op.watch.Load()
	}
	mapping, err := mirror.ResolveOptional(ctx, op.api, watch, key.gvk)
	if err != nil {
		return nil, err
	}
	scopeIsSure := op.manager != nil || kinds.BuiltIn(key.gvk) // a fake may not know a custom kind's
	if scopeIsSure && key.namespace == "" && mapping.Scope.Name() == meta.RESTScopeNameNamespace {
		return nil, errors.New("the kind is namespaced, but the object has no namespace")
	}
	direct := newKindClient(op.api, resource.PlaceOf(mapping, key.namespace), key.goType)
	if op.manager == nil {
		return direct, nil
	}
	return ensure.Cached[ensure.Object](direct, cacheLister{op.manager, direct}), nil
}
