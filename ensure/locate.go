package ensure

import (
	"cmp"
	"context"
	"errors"
	"reflect"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"

	"github.com/kubekeep/kubekeep/internal/apply"
	"github.com/kubekeep/kubekeep/internal/kinds"
	"github.com/kubekeep/kubekeep/internal/object"
	"github.com/kubekeep/kubekeep/internal/option"
	"github.com/kubekeep/kubekeep/internal/remote"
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

type knowsKind interface {
	Kind() schema.GroupVersionKind
}

// kindOf finds obj's kind. A generated client knows it even if no scheme does.
func kindOf[T Object](c Client[T], obj T, scheme *runtime.Scheme) (schema.GroupVersionKind, error) {
	gvk, err := object.KindOf(obj, scheme)
	if _, untyped := Object(obj).(runtime.Unstructured); err == nil || untyped {
		return gvk, err
	}
	switch c := uncached(c).(type) {
	case knowsKind:
		return c.Kind(), nil
	case interface{ GetClient() rest.Interface }:
		return c.GetClient().APIVersion().WithKind(reflect.TypeFor[T]().Elem().Name()), nil
	}
	return gvk, err
}

// locate works out which object desired is, and refuses the wrong client for it.
func locate[T Object](c Client[T], desired T, opts *option.Settings) (ref object.Ref, err error) {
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
	if gvk, err := object.KindOf(object.New[T]()); err == nil && kinds.BuiltIn(gvk) && !kinds.ClusterScoped(gvk.GroupKind()) {
		return errNoNamespace
	}
	return nil
}

// explainNotFound finds a missing namespace behind a wrapper, which hides the
// client's. The server then says that it has no such URL, as it does of an unknown
// kind, but it can be watched.
func explainNotFound[T Object](ctx context.Context, c Client[T], err error) error {
	namespace, known := namespaceOf(c)
	if !remote.IsUnserved(err) || namespace != "" {
		return err
	}
	gvk, kindErr := object.KindOf(object.New[T]())
	if kindErr == nil && kinds.BuiltIn(gvk) {
		if !known && !kinds.ClusterScoped(gvk.GroupKind()) && isStable(gvk) {
			return errNoNamespace
		}
		return err
	}
	w, watchErr := remote.Watch(ctx, c, metav1.ListOptions{FieldSelector: "metadata.name=none"})
	if watchErr != nil {
		return err
	}
	w.Stop()
	if _, getErr := c.Get(ctx, "none", metav1.GetOptions{}); remote.IsUnserved(getErr) { // again, as its CRD may have just arrived
		return errNoNamespace
	}
	return err
}

// isStable reports whether every server has this version of a built-in kind.
func isStable(gvk schema.GroupVersionKind) bool { return !strings.ContainsAny(gvk.Version, "ab") } // alpha, beta

// explaining is a client whose Delete does not take a missing namespace for absence.
type explaining[T Object] struct{ Client[T] }

func (c explaining[T]) Delete(ctx context.Context, name string, opts metav1.DeleteOptions) error {
	return explainNotFound(ctx, c.Client, c.Client.Delete(ctx, name, opts))
}

func checkTarget[T Object](c Client[T], name string) error {
	return errors.Join(object.CheckName(name), checkNamespace(c))
}

func kindName[T Object]() string { return typeName(object.New[T]()) }

func typeName(obj Object) string {
	if _, untyped := obj.(runtime.Unstructured); untyped {
		return "object"
	}
	return reflect.TypeOf(obj).Elem().Name()
}

func describe[T Object](c Client[T], name string) string {
	namespace, _ := namespaceOf(c)
	kind := kindName[T]()
	if knowing, ok := uncached(c).(knowsKind); ok {
		kind = knowing.Kind().Kind
	}
	return kinds.Describe(kind, namespace, cmp.Or(name, `""`))
}

func describeDesired[T Object](c Client[T], desired T) string {
	if object.IsNil(desired) {
		return kindName[T]()
	}
	namespace, _ := namespaceOf(c)
	kind := cmp.Or(desired.GetObjectKind().GroupVersionKind().Kind, typeName(desired))
	return kinds.Describe(kind, cmp.Or(desired.GetNamespace(), namespace), cmp.Or(desired.GetName(), `""`))
}
