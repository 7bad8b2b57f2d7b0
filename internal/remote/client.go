// Package remote makes the plain requests for one kind in one namespace, and says
// what their errors mean.
package remote

import (
	"context"
	"encoding/json"
	"errors"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/kubekeep/kubekeep/internal/object"
)

// Client reaches one kind in one namespace. An object is nil beside an error.
type Client interface {
	Get(ctx context.Context, name string) (object.Object, error)
	Create(ctx context.Context, data []byte, opts metav1.CreateOptions) (object.Object, error)
	Update(ctx context.Context, name string, data []byte, opts metav1.UpdateOptions) (object.Object, error)
	Patch(ctx context.Context, name string, pt types.PatchType, data []byte, opts metav1.PatchOptions) (object.Object, error)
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

// Find returns the named object, or nil if there is none.
func Find(ctx context.Context, c Client, name string) (object.Object, error) {
	live, err := c.Get(ctx, name)
	if apierrors.IsNotFound(err) {
		return nil, nil
	}
	return live, err
}

type managersKey struct{}

// NeedingManagers marks the reads under ctx as useless without managedFields, which
// a cache may have stripped. It reaches a cache through any wrapper around it.
func NeedingManagers(ctx context.Context) context.Context {
	return context.WithValue(ctx, managersKey{}, true)
}

// NeedsManagers reports whether ctx is so marked.
func NeedsManagers(ctx context.Context) bool { return ctx.Value(managersKey{}) != nil }

// PatchMetadata merges these fields into an object's metadata. A uid or a resourceVersion
// among them is a precondition.
func PatchMetadata(ctx context.Context, c Client, name, manager string, metadata map[string]any) (object.Object, error) {
	patch, err := json.Marshal(map[string]any{"metadata": metadata})
	if err != nil {
		return nil, err
	}
	return c.Patch(ctx, name, types.MergePatchType, patch, metav1.PatchOptions{FieldManager: manager})
}
