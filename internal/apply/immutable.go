package apply

import (
	"context"
	"slices"

	"github.com/kubekeep/kubekeep/internal/match"
	"github.com/kubekeep/kubekeep/internal/object"
	"github.com/kubekeep/kubekeep/internal/quirks"
	"github.com/kubekeep/kubekeep/internal/remote"
	"github.com/kubekeep/kubekeep/internal/tree"
)

func isImmutable(err error) bool { return slices.ContainsFunc(remote.Causes(err), quirks.IsImmutable) }

// repeatsLastWrite reports whether the owner itself wrote this very body to this
// very object. An immutable field cannot have drifted since, so its live value stands.
func (w *write) repeatsLastWrite() bool {
	return w.draft.sameBody && object.WrittenBy(w.current, w.body.owner.name)
}

// liveValuesStand is false also for an object that was frozen after it had drifted.
func (w *write) liveValuesStand(refusal error) bool {
	return w.repeatsLastWrite() && !slices.ContainsFunc(remote.Causes(refusal), quirks.IsFrozen)
}

// keepOwnedValues takes from the live object what was changed in the very writing,
// and so still repairs what someone has changed since.
func (w *write) keepOwnedValues(_ context.Context, refusal error) bool {
	if !isImmutable(refusal) || !w.repeatsLastWrite() {
		return false
	}
	owned, _ := w.body.owned(w.current)
	content := w.draft.own()
	for name, value := range content {
		if below, isOwned := owned.Field(name); isOwned && name != "metadata" {
			content[name] = match.KeepOwned(value, w.draft.observed[name], below)
		}
	}
	return true
}

// keepBlamedValues takes from the live object each field that is still refused, as
// one is that someone could set once.
func (w *write) keepBlamedValues(_ context.Context, refusal error) bool {
	if !isImmutable(refusal) || !w.liveValuesStand(refusal) {
		return false
	}
	for _, cause := range remote.Causes(refusal) {
		path, found := tree.Resolve(w.draft.content, cause.Field)
		if !found || len(path) == 0 || !quirks.IsImmutable(cause) {
			continue
		}
		if value, present := path.Get(w.draft.observed); present {
			path.Replace(w.draft.own(), value)
		} else {
			path.Remove(w.draft.own())
		}
	}
	return true
}
