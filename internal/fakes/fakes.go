// Package fakes makes client-go's stock fakes take a server-side apply and a dry
// run. It tells a fake by what no API server gives: an object without a UID, a
// resourceVersion or a creation time, and an error that is no reply at all.
package fakes

import (
	"context"
	"encoding/json"
	"errors"
	"net/url"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kubekeep/kubekeep/internal/match"
	"github.com/kubekeep/kubekeep/internal/object"
	"github.com/kubekeep/kubekeep/internal/remote"
	"github.com/kubekeep/kubekeep/internal/simulate"
	"github.com/kubekeep/kubekeep/internal/tree"
)

// Wrap returns a client for the one object that ref names, last seen as live. On a
// real server it passes every request through.
func Wrap(c remote.Client, ref object.Ref, live object.Object) remote.Client {
	return &client{Client: c, ref: ref, last: live}
}

type client struct {
	remote.Client
	ref  object.Ref
	last object.Object
}

func isFake(obj object.Object) bool {
	if obj == nil {
		return false
	}
	created := obj.GetCreationTimestamp()
	return obj.GetUID() == "" || obj.GetResourceVersion() == "" || created.IsZero()
}

// cannotApply recognises how the fakes say that. Any other error may be one that a
// test injected, and must reach it.
func cannotApply(err error) bool {
	var reply apierrors.APIStatus
	var transport *url.Error
	if err == nil || errors.As(err, &reply) || errors.As(err, &transport) {
		return false
	}
	return strings.Contains(err.Error(), "unable to find api field in struct") || strings.Contains(err.Error(), "no type found matching")
}

func (c *client) seen(obj object.Object, err error) (object.Object, error) {
	if err == nil || apierrors.IsNotFound(err) {
		c.last = obj
	}
	return obj, err
}

func (c *client) Get(ctx context.Context, name string) (object.Object, error) {
	return c.seen(c.Client.Get(ctx, name))
}

func (c *client) Create(ctx context.Context, data []byte, opts metav1.CreateOptions) (object.Object, error) {
	created, err := c.Client.Create(ctx, data, opts)
	if len(opts.DryRun) > 0 {
		return c.undo(ctx, created, err)
	}
	if isFake(created) && !object.HasManagers(created) {
		created, err = withManager(created, c.ref.GVK, opts.FieldManager)
	}
	return c.seen(created, err)
}

// withManager adds the managedFields that a server gives a new object.
func withManager(created object.Object, gvk schema.GroupVersionKind, manager string) (object.Object, error) {
	u, err := object.Unstructured(created, gvk)
	if err == nil {
		u, err = simulate.Update(nil, u, manager, "")
	}
	if err != nil {
		return nil, err
	}
	return object.Like(created, u)
}

// undo removes what a fake created in spite of a dry run.
func (c *client) undo(ctx context.Context, created object.Object, err error) (object.Object, error) {
	if err != nil || created.GetUID() != "" {
		return created, err
	}
	stored, err := remote.Find(ctx, c.Client, c.ref.Name)
	if stored != nil && stored.GetUID() == "" {
		err = c.Delete(ctx, c.ref.Name, metav1.DeleteOptions{})
	}
	return created, err
}

func (c *client) Patch(ctx context.Context, name string, pt types.PatchType, data []byte, opts metav1.PatchOptions) (object.Object, error) {
	dryRun := len(opts.DryRun) > 0
	if dryRun && isFake(c.last) {
		return simulate.Patch(c.last, c.ref.GVK, pt, data, opts.FieldManager)
	}
	reply, err := c.Client.Patch(ctx, name, pt, data, opts)
	switch {
	case cannotApply(err) && c.last == nil: // the engine then creates it by POST
		return nil, apierrors.NewNotFound(schema.GroupResource{Resource: c.ref.GVK.Kind}, name)
	case dryRun && c.last == nil:
		return c.undo(ctx, reply, err)
	case dryRun:
		return reply, err
	case pt == types.ApplyPatchType && (cannotApply(err) || isFake(reply)):
		return c.seen(c.correct(ctx, reply, data, opts.FieldManager))
	}
	return c.seen(reply, err)
}

// correct stores the true result of an apply, if the fake's reply is another or nil.
func (c *client) correct(ctx context.Context, reply object.Object, patch []byte, manager string) (object.Object, error) {
	want, err := simulate.Patch(c.last, c.ref.GVK, types.ApplyPatchType, patch, manager)
	if err != nil {
		return nil, err
	}
	if reply != nil {
		changes, err := object.Changes(reply, want, true)
		version := c.ref.GVK.GroupVersion().String()
		got, _ := match.Owned(reply, manager, version)
		wanted, _ := match.Owned(want, manager, version)
		if err == nil && len(changes) == 0 && tree.Equal(map[string]any(got), map[string]any(wanted)) {
			return reply, nil
		}
		want.SetResourceVersion(reply.GetResourceVersion())
	}
	want.GetObjectKind().SetGroupVersionKind(c.ref.GVK)
	data, err := json.Marshal(want)
	if err != nil {
		return nil, err
	}
	return c.Update(ctx, c.ref.Name, data, metav1.UpdateOptions{FieldManager: manager})
}
