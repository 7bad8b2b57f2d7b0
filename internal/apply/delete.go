package apply

import (
	"context"
	"fmt"
	"strings"
	"sync"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kubekeep/kubekeep/internal/await"
	"github.com/kubekeep/kubekeep/internal/kinds"
	"github.com/kubekeep/kubekeep/internal/tree"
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
		if getErr == nil && (live == nil || d.UID != "" && live.GetUID() != d.UID || live.GetDeletionTimestamp() != nil) {
			return false, nil
		}
	}
	if apierrors.IsNotFound(err) {
		return false, nil
	}
	return err == nil, err
}

// DeleteVersion deletes live, and gives a Conflict if it has changed since it was read.
func DeleteVersion(ctx context.Context, c Client, live Object) error {
	return c.Delete(ctx, live.GetName(), metav1.DeleteOptions{
		Preconditions:     &metav1.Preconditions{UID: new(live.GetUID()), ResourceVersion: new(live.GetResourceVersion())},
		PropagationPolicy: new(metav1.DeletePropagationBackground),
	})
}

// UntilSuccess returns a cleanup that may be called again or concurrently, and
// that does nothing once it has succeeded.
func UntilSuccess(cleanup func() error) func() error {
	var mu sync.Mutex
	done := false
	return func() error {
		mu.Lock()
		defer mu.Unlock()
		if done {
			return nil
		}
		err := cleanup()
		done = err == nil
		return err
	}
}

// NoCleanup is the cleanup of a call that created nothing.
func NoCleanup() error { return nil }

// HoldsData reports whether deleting live destroys data that no manifest can
// bring back. Of a StatefulSet it needs more than the metadata.
func HoldsData(gvk schema.GroupVersionKind, live Object) bool {
	switch gk := gvk.GroupKind(); gk {
	case kinds.Namespace, kinds.CRD, kinds.Volume, kinds.VolumeClaim:
		return true
	case kinds.StatefulSet:
		content, err := tree.Observed(live)
		return err != nil || tree.Map(tree.Map(content["spec"])["persistentVolumeClaimRetentionPolicy"])["whenDeleted"] == "Delete"
	}
	return false
}

// Gone is the check that the object with this UID no longer exists. With no
// UID, it is the one that is terminating.
func Gone(uid types.UID) await.Check {
	return func(live Object) (string, error) {
		if live == nil || live.GetUID() != uid && (uid != "" || live.GetDeletionTimestamp() == nil) {
			return "", nil
		}
		return "still exists, " + heldBy(live), nil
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
	return await.All(ctx, one(c, name), map[string]await.Pending{name: {State: state, Check: Gone(uid)}})[name]
}

func heldBy(live Object) string {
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
