package ensure

import (
	"cmp"
	"errors"
	"reflect"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"

	"github.com/kubekeep/kubekeep/internal/apply"
	"github.com/kubekeep/kubekeep/internal/kinds"
)

var errNoNamespace = errors.New("the kind is namespaced, but the client has no namespace")

// uncached returns the client that talks to the server.
func uncached[T Object](c Client[T]) Client[T] {
	if wrapper, ok := c.(*cached[T]); ok {
		return wrapper.Client
	}
	return c
}

// namespaceOf asks a generated client, real or fake, for its namespace.
func namespaceOf[T Object](c Client[T]) (namespace string, known bool) {
	switch c := uncached(c).(type) {
	case interface{ GetNamespace() string }:
		return c.GetNamespace(), true
	case interface{ Namespace() string }:
		return c.Namespace(), true
	}
	return "", false
}

// kindOf finds obj's kind. A generated client knows it even if no scheme does.
func kindOf[T Object](c Client[T], obj T, scheme *runtime.Scheme) (schema.GroupVersionKind, error) {
	gvk, err := apply.KindOf(obj, scheme)
	if _, untyped := Object(obj).(runtime.Unstructured); err == nil || untyped {
		return gvk, err
	}
	switch c := uncached(c).(type) {
	case interface {
		Kind() schema.GroupVersionKind
	}:
		return c.Kind(), nil
	case interface{ GetClient() rest.Interface }:
		return c.GetClient().APIVersion().WithKind(reflect.TypeFor[T]().Elem().Name()), nil
	}
	return gvk, err
}

// locate works out which object desired is, and refuses the wrong client for it.
func locate[T Object](c Client[T], desired T, opts *apply.Options) (ref apply.Ref, err error) {
	if typed, ok := uncached(c).(*typedClient[T]); ok && opts.Scheme == nil {
		opts.Scheme = typed.scheme
	}
	ref.Name = desired.GetName()
	if ref.GVK, err = kindOf(c, desired, opts.Scheme); err != nil || kinds.ClusterScoped(ref.GVK.GroupKind()) {
		return ref, err
	}
	ref.Namespace = desired.GetNamespace()
	namespace, known := namespaceOf(c)
	switch {
	case !known:
		return ref, nil
	case namespace == "" && kinds.BuiltIn(ref.GVK):
		return ref, errNoNamespace
	case namespace != "" && ref.Namespace != "" && ref.Namespace != namespace:
		return ref, apply.NamespaceMismatch(ref.Namespace, namespace)
	}
	ref.Namespace = namespace
	return ref, nil
}

// checkNamespace refuses a client whose every request would answer NotFound.
func checkNamespace[T Object](c Client[T]) error {
	if namespace, known := namespaceOf(c); !known || namespace != "" {
		return nil
	}
	if gvk, err := apply.KindOf(apply.New[T]()); err == nil && kinds.BuiltIn(gvk) && !kinds.ClusterScoped(gvk.GroupKind()) {
		return errNoNamespace
	}
	return nil
}

func checkTarget[T Object](c Client[T], name string) error {
	return errors.Join(apply.CheckName(name), checkNamespace(c))
}

func kindName[T Object]() string {
	if _, untyped := Object(*new(T)).(runtime.Unstructured); untyped {
		return "object"
	}
	return reflect.TypeFor[T]().Elem().Name()
}

func describe[T Object](c Client[T], name string) string {
	namespace, _ := namespaceOf(c)
	return kinds.Describe(kindName[T](), namespace, cmp.Or(name, `""`))
}

func describeDesired[T Object](c Client[T], desired T) string {
	if apply.IsNil(desired) {
		return kindName[T]()
	}
	namespace, _ := namespaceOf(c)
	kind := cmp.Or(desired.GetObjectKind().GroupVersionKind().Kind, kindName[T]())
	return kinds.Describe(kind, cmp.Or(desired.GetNamespace(), namespace), cmp.Or(desired.GetName(), `""`))
}
