package bundle

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/kubekeep/kubekeep/ensure"
	"github.com/kubekeep/kubekeep/internal/apply"
	"github.com/kubekeep/kubekeep/internal/kinds"
	"github.com/kubekeep/kubekeep/internal/tree"
)

// The actions that a bundle has besides those of package ensure.
const (
	// Deleted is a member that was pruned or deleted.
	Deleted ensure.Action = "deleted"
	// Kept is a member that a prune or a delete spared; see [Change.Reason].
	Kept ensure.Action = "kept"
	// Failed is an object that could not be checked, written or deleted.
	Failed ensure.Action = "failed"
	// Skipped is an object that the call did not reach, as another had failed.
	Skipped ensure.Action = "skipped"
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
	// Reason says why the object was [Kept].
	Reason string
	// Undone means that a rollback has reversed Action.
	Undone bool
	// Err is why the object failed, did not become ready or gone, or was not undone.
	Err error
}

// String gives one line, such as "updated ConfigMap shop/settings: data.colour".
func (c Change) String() string {
	line := fmt.Sprint(c.Action, " ", kinds.Describe(c.GVK.Kind, c.Namespace, c.Name))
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

func (c Change) notable() bool {
	return c.Err != nil || c.Action != ensure.Unchanged && c.Action != ensure.Exists && c.Action != Skipped
}

// Report is what a call did, also when it failed.
type Report struct {
	// Changes holds the given objects in their order, then those deleted or kept.
	Changes []Change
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

// Summary gives "N created, N updated, N unchanged, N deleted". A recreate counts
// as an update.
func (r Report) Summary() string {
	return fmt.Sprintf("%d created, %d updated, %d unchanged, %d deleted", r.Count(ensure.Created),
		r.Count(ensure.Updated, ensure.Recreated), r.Count(ensure.Unchanged, ensure.Exists), r.Count(Deleted))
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

func renderDiff(ref apply.Ref, changes []tree.Change) string {
	var b strings.Builder
	for _, change := range changes {
		masked := ref.GVK.GroupKind() == kinds.Secret && change.Path[0].Key == "data"
		before, after := lines(change.Old, masked), lines(change.New, masked)
		// Of a long text, show only the lines from its first change to its last.
		for !masked && len(before) > 0 && len(after) > 0 && before[0] == after[0] {
			before, after = before[1:], after[1:]
		}
		for !masked && len(before) > 0 && len(after) > 0 && before[len(before)-1] == after[len(after)-1] {
			before, after = before[:len(before)-1], after[:len(after)-1]
		}
		fmt.Fprintf(&b, "  %s\n", change.Path)
		for _, line := range before {
			fmt.Fprintf(&b, "    - %s\n", line)
		}
		for _, line := range after {
			fmt.Fprintf(&b, "    + %s\n", line)
		}
	}
	return b.String()
}

func lines(value any, masked bool) []string {
	text, isText := value.(string)
	switch {
	case value == nil:
		return nil
	case masked:
		return []string{apply.Masked}
	case isText && strings.Contains(text, "\n"):
		return strings.Split(text, "\n")
	}
	encoded, _ := json.MarshalIndent(value, "", "  ") // it came from JSON
	return strings.Split(string(encoded), "\n")
}
