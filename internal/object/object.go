// Package object converts Kubernetes objects, typed or unstructured, finds their
// kinds, and checks their names and values. It makes no request.
package object

import (
	"fmt"
	"maps"
	"reflect"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	utiljson "k8s.io/apimachinery/pkg/util/json"
	"k8s.io/apimachinery/pkg/util/resourceversion"

	"github.com/kubekeep/kubekeep/internal/fingerprint"
	"github.com/kubekeep/kubekeep/internal/kinds"
	"github.com/kubekeep/kubekeep/internal/tree"
)

// Object is a Kubernetes object, typed or unstructured.
type Object interface {
	metav1.Object
	runtime.Object
}

// Ref identifies an object. Namespace is empty if it has none, or if only the
// client knows it.
type Ref struct {
	GVK       schema.GroupVersionKind
	Namespace string
	Name      string
}

func (r Ref) String() string { return kinds.Describe(r.GVK.Kind, r.Namespace, r.Name) }

// IsSecret reports whether the object is a Secret.
func (r Ref) IsSecret() bool { return r.GVK.GroupKind() == kinds.Secret }

// New returns an empty object of the pointer type T, or an unstructured one if T is an
// interface.
func New[T Object]() T {
	if untyped, fits := Object(&unstructured.Unstructured{}).(T); fits {
		return untyped
	}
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

// InTypeOf is [As] for the Go type of example, which may be a nil pointer.
func InTypeOf(example, obj Object, gvk schema.GroupVersionKind) (Object, error) {
	if reflect.TypeOf(obj) == reflect.TypeOf(example) {
		return obj, nil
	}
	u, err := Unstructured(obj, gvk)
	if err != nil {
		return nil, err
	}
	return Like(example, u)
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
	return !v.IsValid() || (v.Kind() == reflect.Pointer && v.IsNil())
}

// Items returns the objects in a list, without copying them.
func Items(list runtime.Object) (items []Object, err error) {
	err = meta.EachListItem(list, func(item runtime.Object) error {
		obj, ok := item.(Object)
		if !ok {
			return fmt.Errorf("%T has no object metadata", item)
		}
		items = append(items, obj)
		return nil
	})
	return items, err
}

// AtLeast reports whether one resourceVersion is known to be no older than another.
func AtLeast(version, oldest string) bool {
	order, err := resourceversion.CompareResourceVersion(version, oldest)
	return err == nil && order >= 0
}

// Content returns the fingerprint of a live object apart from its status, its version
// and its managedFields.
func Content(live Object) (fingerprint.Sum, error) {
	content, err := tree.Observed(live)
	content = maps.Clone(content)
	delete(content, "apiVersion") // a typed object may come with or without
	delete(content, "kind")
	return fingerprint.Sum(0).Text(string(live.GetUID())).Number(uint64(live.GetGeneration())).Value(content), err
}
