// Package childset is what package operator tells package bundle about the children of
// one kind of parent, and what both know of how a child names its parent.
package childset

import (
	"context"
	"crypto/sha256"
	"encoding/base64"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kubekeep/kubekeep/internal/mirror"
	"github.com/kubekeep/kubekeep/internal/object"
	"github.com/kubekeep/kubekeep/internal/option"
	"github.com/kubekeep/kubekeep/internal/resource"
)

// Declaration describes the child sets of all the parents of one kind.
type Declaration struct {
	API resource.API
	// Watch returns the watch, or nil while there is none.
	Watch func() *mirror.Mirror
	// Owner is the field manager.
	Owner  string
	Scheme *runtime.Scheme
	Parent schema.GroupVersionKind
	// Kinds take the place of a bundle's record of where it has members.
	Kinds []schema.GroupVersionKind
	// Defaults is applied to the settings of each call, which name its parent.
	Defaults option.Option
	// WasOrphaning reports whether the parent is known to have had an orphaning delete.
	WasOrphaning func(ctx context.Context, parent object.Object) (bool, error)
}

// Keeper makes the calls on child sets, with a bundle's options and report.
type Keeper[Option, Report any] interface {
	Ensure(ctx context.Context, parent object.Object, children []object.Object, opts []Option) (Report, error)
	Finalize(ctx context.Context, parent object.Object, opts []Option) (report Report, done bool, err error)
}

const (
	// Label is the ApplySet member label. Its value is a digest of the parent's identity.
	Label = "applyset.kubernetes.io/part-of"
	// ParentAnnotation names the parent of a child that has no reference to it.
	ParentAnnotation = "kubekeep/parent"
)

// Mention returns the value of [ParentAnnotation], such as "Store.example.com/shop/main".
func Mention(kind schema.GroupKind, parent object.Object) string {
	return kind.String() + "/" + parent.GetNamespace() + "/" + parent.GetName()
}

// SetOf returns the value of [Label] for a parent's members, as KEP-3659 gives it.
func SetOf(kind schema.GroupKind, namespace, name string) string {
	sum := sha256.Sum256([]byte(name + "." + namespace + "." + kind.Kind + "." + kind.Group))
	return "applyset-" + base64.RawURLEncoding.EncodeToString(sum[:]) + "-v1"
}

// ParentOf finds the parent of this kind whose label the child has. The label cannot be
// read back, but it tells which of the names on the child is the parent's.
func ParentOf(child object.Object, kind schema.GroupKind) (types.NamespacedName, bool) {
	var candidates []types.NamespacedName
	if parts := strings.Split(child.GetAnnotations()[ParentAnnotation], "/"); len(parts) == 3 {
		candidates = append(candidates, types.NamespacedName{Namespace: parts[1], Name: parts[2]})
	}
	if ref := metav1.GetControllerOfNoCopy(child); ref != nil {
		candidates = append(candidates, types.NamespacedName{Namespace: child.GetNamespace(), Name: ref.Name}, types.NamespacedName{Name: ref.Name})
	}
	for _, parent := range candidates {
		if SetOf(kind, parent.Namespace, parent.Name) == child.GetLabels()[Label] {
			return parent, true
		}
	}
	return types.NamespacedName{}, false
}
