// Package apply is the engine behind ensure and bundle: it turns a desired
// object into a body, decides from one read whether the live object needs a
// write, and makes that write.
package apply

import (
	"context"
	"errors"
	"reflect"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	utiljson "k8s.io/apimachinery/pkg/util/json"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/kubekeep/kubekeep/internal/await"
	"github.com/kubekeep/kubekeep/internal/tree"
)

// Object is a Kubernetes object, typed or unstructured.
type Object = await.Object

// Client reaches one kind in one namespace. An object is nil beside an error.
type Client interface {
	Get(ctx context.Context, name string) (Object, error)
	Create(ctx context.Context, data []byte, opts metav1.CreateOptions) (Object, error)
	Update(ctx context.Context, name string, data []byte, opts metav1.UpdateOptions) (Object, error)
	Patch(ctx context.Context, name string, pt types.PatchType, data []byte, opts metav1.PatchOptions) (Object, error)
	Delete(ctx context.Context, name string, opts metav1.DeleteOptions) error
	watcher
}

// watcher is a client that can watch.
type watcher interface {
	Watch(ctx context.Context, opts metav1.ListOptions) (watch.Interface, error)
}

// Watch watches through c, if c can.
func Watch(ctx context.Context, c any, opts metav1.ListOptions) (watch.Interface, error) {
	if w, ok := c.(watcher); ok {
		return w.Watch(ctx, opts)
	}
	return nil, errors.ErrUnsupported
}

// New returns an empty object of the pointer type T.
func New[T Object]() T {
	return reflect.New(reflect.TypeFor[T]().Elem()).Interface().(T)
}

// Decode reads JSON into a new T.
func Decode[T Object](data []byte) (T, error) {
	obj := New[T]()
	return obj, utiljson.Unmarshal(data, obj)
}

// As returns obj as a T, converting it if it has another Go type.
func As[T Object](obj Object, gvk schema.GroupVersionKind) (T, error) {
	if same, ok := obj.(T); ok {
		return same, nil
	}
	var zero T
	u, err := Unstructured(obj, gvk)
	if err != nil {
		return zero, err
	}
	converted, err := Like(zero, u)
	return converted.(T), err
}

// Like returns u in the Go type of example.
func Like(example Object, u *unstructured.Unstructured) (Object, error) {
	if _, ok := example.(*unstructured.Unstructured); ok {
		return u, nil
	}
	typed := reflect.New(reflect.TypeOf(example).Elem()).Interface().(Object)
	return typed, runtime.DefaultUnstructuredConverter.FromUnstructured(u.Object, typed)
}

// Unstructured returns obj, or an unstructured copy of it if it is typed.
func Unstructured(obj Object, gvk schema.GroupVersionKind) (*unstructured.Unstructured, error) {
	if u, ok := obj.(*unstructured.Unstructured); ok {
		return u, nil
	}
	content, err := runtime.DefaultUnstructuredConverter.ToUnstructured(obj)
	if err != nil {
		return nil, err
	}
	u := &unstructured.Unstructured{Object: content}
	u.SetGroupVersionKind(gvk)
	return u, nil
}

// IsNil reports whether obj is nil or a nil pointer.
func IsNil(obj runtime.Object) bool {
	v := reflect.ValueOf(obj)
	return !v.IsValid() || v.Kind() == reflect.Pointer && v.IsNil()
}

// Snapshot copies a desired object. Unstructured's own DeepCopy panics on
// the ints and string slices that people write into one by hand.
func Snapshot(obj Object) (Object, error) {
	if _, ok := obj.(*unstructured.Unstructured); !ok {
		return obj.DeepCopyObject().(Object), nil
	}
	content, err := tree.Desired(obj, false)
	return &unstructured.Unstructured{Object: content}, err
}
