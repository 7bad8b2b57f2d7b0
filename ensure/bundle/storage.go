package bundle

import (
	"context"
	"fmt"
	"time"

	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/kubekeep/kubekeep/internal/kinds"
	"github.com/kubekeep/kubekeep/internal/object"
	"github.com/kubekeep/kubekeep/internal/ready"
	"github.com/kubekeep/kubekeep/internal/remote"
	"github.com/kubekeep/kubekeep/internal/resource"
)

// An unbound PersistentVolumeClaim looks the same whether it waits for its first consumer
// or will never get a volume. Only its StorageClass tells, so a wait reads that.

// classFreshFor lets the claims of one class share a read of it.
const classFreshFor = time.Second

// seenClass is what a Cluster remembers of a StorageClass.
type seenClass struct {
	// problem is why its claims cannot rest unbound, or "" if they can.
	problem string
	at      time.Time
}

// goesByClass is true of a claim that has the usual check.
func (m *member) goesByClass() bool {
	return m.place.GroupKind() == kinds.VolumeClaim && ownCheckOf(m) == nil
}

// withClass adds the member's StorageClass to its check, if that depends on one.
func (c *Cluster) withClass(ctx context.Context, m *member, check readinessCheck) readinessCheck {
	if check == nil || !m.goesByClass() {
		return check
	}
	return func(live object.Object, gvk schema.GroupVersionKind) (string, error) {
		pending, err := check(live, gvk)
		name := ready.AwaitedClass(live)
		if err != nil || name == "" {
			return pending, err
		}
		if problem := c.problemOfClass(ctx, name); problem != "" {
			return fmt.Sprintf("not ready: it is not Bound, and its StorageClass %q %s", name, problem), nil
		}
		return pending, nil
	}
}

func (c *Cluster) problemOfClass(ctx context.Context, name string) string {
	seen, known := c.classes.Get(name)
	if known && time.Since(seen.at) < classFreshFor {
		return seen.problem
	}
	problem := c.readClass(ctx, name)
	if ctx.Err() == nil {
		c.classes.Add(name, seenClass{problem, time.Now()})
	} else if known { // the read was cut off, and the wait is to end with the real cause
		return seen.problem
	}
	return problem
}

func (c *Cluster) readClass(ctx context.Context, name string) (problem string) {
	at := builtInPlace(schema.GroupKind{Group: storagev1.GroupName, Kind: "StorageClass"}, "")
	live, err := c.api.Client(at, resource.Typed).Get(ctx, name)
	var class *storagev1.StorageClass
	if err == nil {
		class, err = object.As[*storagev1.StorageClass](live, at.GroupVersionKind)
	}
	switch {
	case apierrors.IsForbidden(err) || remote.IsUnserved(err): // the claim alone must do
		return ""
	case apierrors.IsNotFound(err):
		return "does not exist"
	case err != nil:
		return fmt.Sprintf("cannot be read: %v", err)
	case class.VolumeBindingMode != nil && *class.VolumeBindingMode == storagev1.VolumeBindingWaitForFirstConsumer:
		return ""
	}
	return fmt.Sprintf("binds at once, but its provisioner %s has made no volume", class.Provisioner)
}

// mustReadClass reports whether the member is an unbound claim whose class no wait has yet
// found in order. An idle call cannot judge that.
func (c *Cluster) mustReadClass(m *member) bool {
	if !m.goesByClass() {
		return false
	}
	name := ready.AwaitedClass(m.live)
	if name == "" {
		return false
	}
	seen, known := c.classes.Get(name)
	return !known || seen.problem != ""
}
