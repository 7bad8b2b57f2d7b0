package remote

import (
	"context"
	"errors"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kubekeep/kubekeep/internal/await"
	"github.com/kubekeep/kubekeep/internal/object"
	"github.com/kubekeep/kubekeep/internal/redact"
)

// Deletion says how to delete an object.
type Deletion struct {
	// UID, if set, spares any other object of the name.
	UID types.UID
	// Propagation is Background if empty. The server's own default orphans the
	// Pods of a Job.
	Propagation metav1.DeletionPropagation
}

// Delete reports whether it deleted the object. An absent or replaced one is
// not an error.
func Delete(ctx context.Context, c Client, name string, d Deletion) (bool, error) {
	if d.Propagation == "" {
		d.Propagation = metav1.DeletePropagationBackground
	}
	opts := metav1.DeleteOptions{PropagationPolicy: &d.Propagation}
	if d.UID != "" {
		opts.Preconditions = &metav1.Preconditions{UID: &d.UID}
	}
	err := c.Delete(ctx, name, opts)
	if apierrors.IsConflict(err) {
		// Besides a failed precondition, a Namespace that is already going conflicts.
		live, getErr := Find(ctx, c, name)
		replaced := live != nil && d.UID != "" && live.GetUID() != d.UID
		if getErr == nil && (live == nil || replaced || live.GetDeletionTimestamp() != nil) {
			return false, nil
		}
	}
	if apierrors.IsNotFound(err) {
		return false, nil
	}
	return err == nil, MaskLive(ctx, c, name, err)
}

// DeleteVersion deletes live, and gives a Conflict if it has changed since it was read.
func DeleteVersion(ctx context.Context, c Client, live object.Object, propagation metav1.DeletionPropagation) error {
	err := c.Delete(ctx, live.GetName(), metav1.DeleteOptions{
		Preconditions:     &metav1.Preconditions{UID: new(live.GetUID()), ResourceVersion: new(live.GetResourceVersion())},
		PropagationPolicy: &propagation,
	})
	return MaskLive(ctx, c, live.GetName(), err)
}

// MaskLive masks the named object's values in a refusal, if it is a Secret. A
// webhook sees the stored object, also where the request did not send it.
func MaskLive(ctx context.Context, c Client, name string, err error) error {
	_, answered := errors.AsType[*apierrors.StatusError](err)
	if !answered || apierrors.IsNotFound(err) || apierrors.IsConflict(err) {
		return err
	}
	live, _ := Find(ctx, c, name) // without it there is nothing to look for
	return redact.Error(err, live)
}

// Gone is the check that the object with this UID no longer exists. With no
// UID, it is the one that is terminating.
func Gone(uid types.UID) await.Check {
	return func(live object.Object) (string, error) {
		if live == nil {
			return "", nil
		}
		terminating := uid == "" && live.GetDeletionTimestamp() != nil
		if live.GetUID() != uid && !terminating {
			return "", nil
		}
		return "still exists, " + HeldBy(live), nil
	}
}

// WaitGone waits until [Gone] holds.
func WaitGone(ctx context.Context, c Client, name string, uid types.UID) error {
	// Most objects are gone at once, which one read shows more cheaply than a watch.
	live, err := Find(ctx, c, name)
	state, _ := Gone(uid)(live)
	if state == "" && err == nil {
		return nil
	}
	return await.All(ctx, One(c, name), map[string]await.Pending{name: {State: state, Check: Gone(uid)}})[name]
}

// HeldBy names the finalizers of a terminating object.
func HeldBy(live object.Object) string {
	finalizers := append([]string(nil), live.GetFinalizers()...)
	switch obj := live.(type) {
	case *corev1.Namespace:
		for _, name := range obj.Spec.Finalizers {
			finalizers = append(finalizers, string(name))
		}
	case *unstructured.Unstructured:
		if obj.GetKind() == "Namespace" {
			more, _, _ := unstructured.NestedStringSlice(obj.Object, "spec", "finalizers")
			finalizers = append(finalizers, more...)
		}
	}
	if len(finalizers) == 0 {
		return "with no finalizers"
	}
	return fmt.Sprintf("held by the finalizers %s", strings.Join(finalizers, ", "))
}
