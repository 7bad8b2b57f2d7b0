package ready

import (
	"errors"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/kubekeep/kubekeep/internal/await"
	"github.com/kubekeep/kubekeep/internal/kinds"
	"github.com/kubekeep/kubekeep/internal/object"
	"github.com/kubekeep/kubekeep/internal/redact"
	"github.com/kubekeep/kubekeep/internal/tree"
)

// Await returns what to wait for after a write, which has no State if the object is
// ready. It keeps in *latest, which starts as the written object, the newest that it sees.
func Await(ref object.Ref, check func(object.Object, schema.GroupVersionKind) (string, error), latest *object.Object) (await.Pending, error) {
	written := *latest
	p := await.Pending{Check: func(live object.Object) (string, error) {
		if live == nil && expires(written, ref) {
			return "", nil
		}
		if live == nil || live.GetUID() != written.GetUID() {
			return "", errors.New("it was deleted")
		}
		if live.GetGeneration() < written.GetGeneration() {
			return "not ready: the update is not yet visible", nil
		}
		*latest = live
		state, err := check(live, ref.GVK)
		return state, redact.Error(err, written, live)
	}}
	if ref.GVK.GroupKind() == kinds.VolumeClaim {
		p.Recheck = provisioningDelay
	}
	var err error
	p.State, err = p.Check(written)
	return p, err
}

// expires reports whether the object is a Job that is deleted for having finished.
func expires(obj object.Object, ref object.Ref) bool {
	if ref.GVK.GroupKind() != kinds.Job {
		return false
	}
	spec, _ := tree.ObservedField(obj, "spec")
	return tree.Map(spec)["ttlSecondsAfterFinished"] != nil
}
