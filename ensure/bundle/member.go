package bundle

import (
	"cmp"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kubekeep/kubekeep/ensure"
	"github.com/kubekeep/kubekeep/internal/apply"
	"github.com/kubekeep/kubekeep/internal/batch"
	"github.com/kubekeep/kubekeep/internal/fingerprint"
	"github.com/kubekeep/kubekeep/internal/mirror"
	"github.com/kubekeep/kubekeep/internal/object"
	"github.com/kubekeep/kubekeep/internal/resource"
)

// member is one object that a call reads, writes or deletes.
type member struct {
	// change is its line in the report. Its Action is empty until that is known.
	change Change
	place  resource.Place
	tier   tier
	wave   wave
	// live is the object as last seen. It is nil if there was none.
	live object.Object
	// entry is the watch's, if live has come from there.
	entry *mirror.Entry
	// readErr is why the last read did not see it.
	readErr error
	// uid is the object that a gate may delete.
	uid types.UID
	// announced is set once Progress has been told.
	announced bool
	// allowDataLoss is the call's option, or one that For gave and that is not for a recreate.
	allowDataLoss bool

	// The rest is for a given object only.
	source ensure.Object
	// given is the fingerprint of source, once that is known.
	given fingerprint.Sum
	// summary is that of its body. The job lacks the body itself until that is needed.
	summary *apply.Summary
	job     apply.Job
	// inSync is the action to report if the plan found that it needs no write.
	inSync ensure.Action
	// mustRead means that live will not do as the start of a write.
	mustRead bool
	outcome  apply.Outcome
	hook     hook
	// hasTTL is set for a Job that is deleted once it has finished.
	hasTTL bool
	// leftAlone means that it has had its one run, or is to have none, and is not written.
	leftAlone bool
	// holdsUpRelease means that the call has waited for it with later waves still to write.
	holdsUpRelease bool
	// link is for a member of a child set.
	link link
}

func (op *operation) newMember(at resource.Place, name string) *member {
	return &member{
		change:        Change{GVK: at.GroupVersionKind, Namespace: at.Namespace, Name: name},
		place:         at,
		tier:          tierOf(at.GroupVersionKind),
		allowDataLoss: op.options.allowDataLoss,
	}
}

// identity is the same under every API version.
type identity struct {
	kind            schema.GroupKind
	namespace, name string
}

func (m *member) name() string { return m.change.Name }

func (m *member) identity() identity {
	return identity{m.place.GroupKind(), m.place.Namespace, m.name()}
}

func (m *member) ref() object.Ref {
	return object.Ref{GVK: m.place.GroupVersionKind, Namespace: m.place.Namespace, Name: m.name()}
}

// undecided reports whether the call has yet to do anything with the member.
func (m *member) undecided() bool { return m.change.Action == "" }

func (m *member) failed() bool { return m.change.Err != nil }

// written reports whether this call created or changed the object.
func (m *member) written() bool {
	action := m.outcome.Action
	return action == ensure.Created || action == ensure.Updated || action == ensure.Recreated
}

// skip settles a member that is not meant to be written.
func (m *member) skip(reason string) {
	m.outcome.Action = Skipped
	m.change.Action = Skipped
	m.change.Reason = reason
}

// fail does nothing if err is nil.
func (m *member) fail(err error) {
	if err != nil {
		m.change.Action = Failed
		m.change.Err = err
	}
}

func filter(members []*member, keep func(*member) bool) (found []*member) {
	for _, m := range members {
		if keep(m) {
			found = append(found, m)
		}
	}
	return found
}

// failures joins the members' errors, each under its object's name.
func failures(members []*member) error {
	var errs []error
	for _, m := range filter(members, (*member).failed) {
		errs = append(errs, fmt.Errorf("%s: %w", m.ref(), m.change.Err))
	}
	return batch.Join(errs...)
}

func (op *operation) reportOn(members []*member, err error) Report {
	report := Report{namespace: op.id.Namespace, err: err}
	report.Changes = slices.Grow(report.Changes, len(members))
	for _, m := range members {
		report.Changes = append(report.Changes, m.line())
	}
	return report
}

// line returns the member's line in the report.
func (m *member) line() Change {
	change := m.change
	change.Action = cmp.Or(change.Action, Skipped)
	gone := m.deleted() || (change.Undone && change.Action == ensure.Created)
	if !gone {
		change.live = m.live
	}
	if m.job.Settings != nil {
		change.given = true
		change.ownCheck = ownCheckOf(m)
	}
	change.entry = m.entry
	return change
}
