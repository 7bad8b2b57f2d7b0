// Package preview turns the writes to one object into a dry run. The server's own
// dry runs do not add up, so after the first write it works out the result itself,
// and has the server judge that.
package preview

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"

	jsonpatch "gopkg.in/evanphx/json-patch.v4"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/kubekeep/kubekeep/internal/object"
	"github.com/kubekeep/kubekeep/internal/remote"
	"github.com/kubekeep/kubekeep/internal/simulate"
)

// Client stores nothing, and answers as if it did.
type Client struct {
	next remote.Client
	ref  object.Ref
	// offline means that the server lacks something that the object depends on.
	offline bool
	// stored is what the server has. Once diverged is set, state is what it would have.
	stored, state object.Object
	diverged      bool
}

// New returns a preview of the object that ref names, last seen as live. A preview
// of a preview starts from where that one is, and leaves it as it is.
func New(c remote.Client, ref object.Ref, live object.Object, offline bool) *Client {
	if outer, nested := c.(*Client); nested {
		return new(*outer)
	}
	return &Client{next: c, ref: ref, stored: live, offline: offline}
}

func dryRun() []string { return []string{metav1.DryRunAll} }

func (c *Client) become(obj object.Object, err error) (object.Object, error) {
	if err == nil {
		c.state = obj
		c.diverged = true
	}
	return obj, err
}

// Get returns the object as it would be.
func (c *Client) Get(ctx context.Context, name string) (object.Object, error) {
	switch {
	case !c.diverged:
		live, err := c.next.Get(ctx, name)
		c.stored = live
		return live, err
	case c.state == nil:
		return nil, apierrors.NewNotFound(schema.GroupResource{Resource: c.ref.GVK.Kind}, name)
	}
	return c.state, nil
}

// Create previews a POST.
func (c *Client) Create(ctx context.Context, data []byte, opts metav1.CreateOptions) (object.Object, error) {
	if c.offline {
		return c.become(simulate.Patch(nil, c.ref.GVK, types.ApplyPatchType, data, opts.FieldManager))
	}
	opts.DryRun = dryRun()
	return c.become(c.next.Create(ctx, data, opts))
}

// Patch previews an apply, or an edit that prepares for one.
func (c *Client) Patch(ctx context.Context, name string, pt types.PatchType, data []byte, opts metav1.PatchOptions) (object.Object, error) {
	opts.DryRun = dryRun()
	isApply := pt == types.ApplyPatchType
	if isApply && !c.diverged && !c.offline {
		return c.become(c.next.Patch(ctx, name, pt, data, opts))
	}
	// A replacement is shown on top of the old object, which has the server's defaults.
	replaces := c.diverged && c.state == nil
	result, err := simulate.Patch(cmp.Or(c.state, c.stored), c.ref.GVK, pt, data, opts.FieldManager)
	if err == nil && isApply && c.stored != nil && !c.offline && !replaces {
		result, err = c.judge(ctx, result, opts.FieldManager)
	}
	return c.become(result, err)
}

// judge has the server default and validate the step from the stored object to result.
func (c *Client) judge(ctx context.Context, result object.Object, manager string) (object.Object, error) {
	result.SetResourceVersion(c.stored.GetResourceVersion())
	result.GetObjectKind().SetGroupVersionKind(c.stored.GetObjectKind().GroupVersionKind())
	from, errFrom := json.Marshal(c.stored)
	to, errTo := json.Marshal(result)
	if err := errors.Join(errFrom, errTo); err != nil {
		return nil, err
	}
	patch, err := jsonpatch.CreateMergePatch(from, to)
	if err != nil {
		return nil, err
	}
	return c.next.Patch(ctx, c.ref.Name, types.MergePatchType, patch, metav1.PatchOptions{FieldManager: manager, DryRun: dryRun()})
}

// Delete makes no request.
func (c *Client) Delete(context.Context, string, metav1.DeleteOptions) error {
	_, err := c.become(nil, nil)
	return err
}

// Update is not supported; the engine has no use for it.
func (c *Client) Update(context.Context, string, []byte, metav1.UpdateOptions) (object.Object, error) {
	return nil, errors.ErrUnsupported
}

// Watch is not supported, as nothing happens to a preview by itself.
func (c *Client) Watch(context.Context, metav1.ListOptions) (watch.Interface, error) {
	return nil, errors.ErrUnsupported
}
