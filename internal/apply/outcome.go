package apply

import (
	"github.com/kubekeep/kubekeep/internal/object"
	"github.com/kubekeep/kubekeep/internal/tree"
)

// Action says what happened to an object.
type Action string

// The actions of the engine; package ensure documents them.
const (
	Created   Action = "created"
	Updated   Action = "updated"
	Unchanged Action = "unchanged"
	Recreated Action = "recreated"
	Exists    Action = "exists"
	Skipped   Action = "skipped"
)

// Outcome is the result of a [Job].
type Outcome struct {
	Action Action
	Object object.Object
	// Before is the object that an update or a recreate replaced.
	Before  object.Object
	Changes []tree.Change
	// Unconfirmed means that a write got no answer, and may have been stored.
	Unconfirmed bool
}

// ChangedPaths returns the paths of the changes.
func (o Outcome) ChangedPaths() (paths []string) {
	for _, change := range o.Changes {
		paths = append(paths, change.Path.String())
	}
	return paths
}

// outcome tells an update from a write that changed nothing. The resourceVersion
// alone cannot: a dry run never moves it, and a status write by someone else does.
func (b *Body) outcome(before, after object.Object) (Outcome, error) {
	changes, err := object.Changes(before, after, b.ownsStatus(before) || b.ownsStatus(after))
	if err != nil {
		return Outcome{}, err
	}
	if len(changes) == 0 && b.sameOwnership(before, after) {
		return Outcome{Action: Unchanged, Object: after}, nil
	}
	return Outcome{Action: Updated, Object: after, Before: before, Changes: changes}, nil
}

// sameOwnership reports whether the owner's digest and fields are the same in both.
func (b *Body) sameOwnership(before, after object.Object) bool {
	ownedBefore, okBefore := b.owned(before)
	ownedAfter, okAfter := b.owned(after)
	return okBefore == okAfter && b.stampOn(before) == b.stampOn(after) &&
		tree.Equal(map[string]any(ownedBefore), map[string]any(ownedAfter))
}
