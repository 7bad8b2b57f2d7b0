package bundle

import (
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/kubekeep/kubekeep/ensure"
	"github.com/kubekeep/kubekeep/internal/kinds"
	"github.com/kubekeep/kubekeep/internal/mirror"
	"github.com/kubekeep/kubekeep/internal/object"
)

// The actions that a bundle has besides those of package ensure.
const (
	// Deleted is a member that was pruned or deleted.
	Deleted ensure.Action = "deleted"
	// Kept is a member that a prune, a delete, a rollback or a recreate spared; see [Change.Reason].
	Kept ensure.Action = "kept"
	// Failed is an object that could not be checked, written or deleted.
	Failed ensure.Action = "failed"
	// Skipped is an object that was not written. With a [Change.Reason] it was not meant
	// to be. Without, the call did not reach it.
	Skipped = ensure.Skipped
)

// Change is what happened to one object.
type Change struct {
	GVK             schema.GroupVersionKind
	Namespace, Name string
	Action          ensure.Action
	// Changed holds the paths of the fields that an update changed.
	Changed []string
	// Diff shows their old and new values, in a dry run only. A Secret's are masked.
	Diff string
	// Reason says why the object was [Kept], or left alone on purpose.
	Reason string
	// Undone means that a rollback has reversed Action.
	Undone bool
	// Err is why the object failed, did not become ready or gone, or was not undone.
	Err error

	// live may be shared with the Cluster.
	live object.Object
	// entry is the watch's, which may be of an earlier version.
	entry *mirror.Entry
	// heldBack says what a child that was not written is waiting for.
	heldBack string
	given    bool
	// ownCheck is nil if the usual check of readiness holds for the object.
	ownCheck readinessCheck
}

// String gives one line, such as "updated ConfigMap shop/settings: data.colour".
func (c Change) String() string {
	line := fmt.Sprint(c.Action, " ", c.name())
	const shown = 5
	if len(c.Changed) > 0 {
		line += ": " + strings.Join(c.Changed[:min(len(c.Changed), shown)], ", ")
	}
	if len(c.Changed) > shown {
		line += fmt.Sprintf(" and %d more", len(c.Changed)-shown)
	}
	if c.Reason != "" {
		line += ": " + c.Reason
	}
	if c.Undone {
		line += " (undone)"
	}
	if c.Err != nil {
		line += ": " + strings.ReplaceAll(c.Err.Error(), "\n", "; ")
	}
	return line
}

func (c Change) name() string { return kinds.Describe(c.GVK.Kind, c.Namespace, c.Name) }

func (c Change) notable() bool {
	untouched := c.Action == ensure.Unchanged || c.Action == ensure.Exists || c.Action == Skipped
	return c.Err != nil || (c.Action == Skipped && c.Reason != "") || !untouched
}

// Report is what a call did, also when it failed.
type Report struct {
	// Changes holds the given objects in their order, then those deleted or kept.
	Changes []Change

	// namespace is the bundle's, and err the call's.
	namespace string
	err       error
}

// Count returns how many objects had one of these actions, not since undone.
func (r Report) Count(actions ...ensure.Action) (n int) {
	for _, change := range r.Changes {
		if !change.Undone && slices.Contains(actions, change.Action) {
			n++
		}
	}
	return n
}

// Summary gives "N created, N updated, N unchanged, N deleted", and then
// ", N failed" if any object has an error. A recreate counts as an update.
func (r Report) Summary() string {
	summary := fmt.Sprintf("%d created, %d updated, %d unchanged, %d deleted", r.Count(ensure.Created),
		r.Count(ensure.Updated, ensure.Recreated), r.Count(ensure.Unchanged, ensure.Exists), r.Count(Deleted))
	failed := 0
	for _, change := range r.Changes {
		if change.Err != nil {
			failed++
		}
	}
	if failed > 0 {
		summary += fmt.Sprintf(", %d failed", failed)
	}
	return summary
}

// String gives a line for each notable change, with its diff, then the summary.
func (r Report) String() string {
	var b strings.Builder
	for _, change := range r.Changes {
		if change.notable() {
			b.WriteString(change.String() + "\n" + change.Diff)
		}
	}
	return b.String() + r.Summary()
}
