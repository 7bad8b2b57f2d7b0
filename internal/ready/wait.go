package ready

import (
	"errors"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	batchv1 "k8s.io/api/batch/v1"

	"github.com/kubekeep/kubekeep/internal/await"
	"github.com/kubekeep/kubekeep/internal/kinds"
	"github.com/kubekeep/kubekeep/internal/object"
	"github.com/kubekeep/kubekeep/internal/redact"
	"github.com/kubekeep/kubekeep/internal/tree"
)

// awaited is an object as a wait shows it to a check. A copy of it is the plain object.
type awaited struct {
	object.Object
	// waited is how long the wait has seen this generation.
	waited time.Duration
}

// maxSkew is how far our clock may be ahead of the server's.
const maxSkew = time.Hour

// hasPassed reports whether delay has passed since a time on the server's clock. A wait
// goes by its own, as the clocks may differ; a single check has only the timestamp.
func (s subject) hasPassed(delay time.Duration, since time.Time) bool {
	if s.waited == nil {
		return time.Since(since) > delay
	}
	return *s.waited > delay || time.Since(since) > delay+maxSkew
}

// Await returns what to wait for after a write, which has no State if the object is
// ready. It keeps in *latest, which starts as the written object, the newest that it sees.
func Await(ref object.Ref, check func(object.Object, schema.GroupVersionKind) (string, error), latest *object.Object) (await.Pending, error) {
	written := *latest
	start := time.Now()
	p := await.Pending{Check: func(live object.Object) (string, error) {
		if live == nil && Expires(written, ref) {
			return "", nil
		}
		if live == nil || live.GetUID() != written.GetUID() {
			return "", errors.New("it was deleted")
		}
		if live.GetGeneration() < written.GetGeneration() {
			return "not ready: the update is not yet visible", nil
		}
		if live.GetGeneration() > (*latest).GetGeneration() {
			start = time.Now()
		}
		*latest = live
		state, err := check(awaited{live, time.Since(start)}, ref.GVK)
		return state, redact.Error(err, written, live)
	}}
	if ref.GVK.GroupKind() == kinds.VolumeClaim {
		p.Recheck = provisioningDelay
	}
	var err error
	p.State, err = p.Check(written)
	return p, err
}

// Expires reports whether obj is a Job that is deleted once it has finished.
func Expires(obj object.Object, ref object.Ref) bool {
	if ref.GVK.GroupKind() != kinds.Job {
		return false
	}
	if typed, ok := obj.(*batchv1.Job); ok { // without converting its template
		return typed.Spec.TTLSecondsAfterFinished != nil
	}
	spec, _ := tree.ObservedField(obj, "spec")
	return tree.Map(spec)["ttlSecondsAfterFinished"] != nil
}
