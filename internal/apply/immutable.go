package apply

import (
	"context"
	"maps"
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
func (w *write) keepBlamedValues(ctx context.Context, refusal error) bool {
	if !isImmutable(refusal) || !w.liveValuesStand(refusal) {
		return false
	}
	wanted := tree.Clone(w.draft.content)
	var suspects []tree.Path
	for _, cause := range remote.Causes(refusal) {
		path, found := tree.Resolve(wanted, cause.Field)
		if found && len(path) > 0 && quirks.IsImmutable(cause) {
			suspects = append(suspects, differences(wanted, w.draft.observed, path)...)
		}
	}
	for _, path := range suspects {
		w.draft.take(path, w.draft.observed)
	}
	// A rule may blame all of spec for one field, so each other gets its repair back.
	for _, path := range suspects {
		w.draft.take(path, wanted)
		if _, err := w.trial().send(ctx); err != nil {
			w.draft.take(path, w.draft.observed)
		}
	}
	return true
}

// differences returns the paths, at or below path, where live lacks wanted's value.
func differences(wanted, live map[string]any, path tree.Path) (paths []tree.Path) {
	want, _ := path.Get(wanted)
	have, _ := path.Get(live)
	if tree.Equal(want, have) {
		return nil
	}
	if tree.Map(want) == nil || tree.Map(have) == nil {
		return []tree.Path{path}
	}
	for _, name := range slices.Sorted(maps.Keys(tree.Map(want))) {
		paths = append(paths, differences(wanted, live, append(slices.Clip(path), tree.Step{Key: name}))...)
	}
	return paths
}
