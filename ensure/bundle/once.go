package bundle

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/kubekeep/kubekeep/ensure"
	"github.com/kubekeep/kubekeep/internal/apply"
	"github.com/kubekeep/kubekeep/internal/kinds"
	"github.com/kubekeep/kubekeep/internal/quirks"
	"github.com/kubekeep/kubekeep/internal/ready"
)

// Some members are written once and not kept in place: a Job that expires, and a hook for
// installs alone or for upgrades alone. The parent records with which body each has run.

// runs holds, for each such member, the digest of its body or else [due]. It is never
// changed, only replaced.
type runs map[identity]string

// due marks a member whose run has failed or was undone.
const due = "due"

func (r runs) with(id identity, state string) runs {
	if r[id] == state {
		return r
	}
	changed := runs{id: state}
	for other, state := range r {
		if other != id {
			changed[other] = state
		}
	}
	return changed
}

// String gives a line "Kind.group namespace/name state" for each member.
func (r runs) String() string {
	var lines []string
	for id, state := range r {
		lines = append(lines, fmt.Sprintln(id.kind, id.namespace+"/"+url.PathEscape(id.name), state))
	}
	slices.Sort(lines)
	return strings.Join(lines, "")
}

func parseRuns(text string) (r runs, _ error) {
	for line := range strings.Lines(text) {
		words := strings.Fields(line)
		if len(words) != 3 {
			return nil, fmt.Errorf("its line %q is damaged", line)
		}
		namespace, escaped, _ := strings.Cut(words[1], "/")
		name, err := url.PathUnescape(escaped)
		if err != nil {
			return nil, fmt.Errorf("its line %q is damaged: %w", line, err)
		}
		if r == nil {
			r = runs{}
		}
		r[identity{schema.ParseGroupKind(words[0]), namespace, name}] = words[2]
	}
	return r, nil
}

func hasTTL(m *member) bool { return ready.Expires(m.source, m.ref()) }

func (m *member) runsOnce() bool { return m.hook.installOnly() || m.hook.upgradeOnly() || hasTTL(m) }

// runsToEnd reports whether the member is a task, as opposed to what a task needs.
func (m *member) runsToEnd() bool {
	gk := m.place.GroupKind()
	return gk == kinds.Job || (gk == kinds.Pod && m.hook.isHook())
}

func (m *member) hasSucceeded() bool {
	pending, err := checkOf(m)(m.live, m.place.GroupVersionKind)
	return m.runsToEnd() && pending == "" && err == nil
}

func (m *member) hasFailed() bool {
	_, err := checkOf(m)(m.live, m.place.GroupVersionKind)
	return m.runsToEnd() && errors.Is(err, ensure.ErrFailed)
}

// runDigest is the same for every body of a Secret.
func (m *member) runDigest() string { return cmp.Or(m.job.Body.PublicDigest(), "-") }

// planRuns finds whether this is an install or an upgrade, and which members are to rest.
func (in *install) planRuns() {
	if slices.ContainsFunc(in.members, func(m *member) bool { return m.hook.isHook() }) {
		unrecorded := !in.record.exists() || in.record.deleted
		in.installing = in.record.installing || (unrecorded && !slices.ContainsFunc(in.located, in.showsAnInstall))
		in.baseline = unrecorded || in.installing
	}
	for _, m := range in.members {
		if m.hook.isHook() {
			m.wave = m.hook.wave(in.installing)
		}
	}
	in.planRunsOf(in.located)
}

// showsAnInstall reports whether a member is there from before the bundle, as when Helm
// installed it. What an uninstall leaves behind does not count.
func (in *install) showsAnInstall(m *member) bool {
	if m.live == nil || m.hook.isHook() || (in.record.deleted && m.live.GetLabels()[memberLabel] == in.applySet) {
		return false
	}
	return keepMark(m.live) == "" && !hasInitialValue(m.live) && !quirks.HoldsData(m.place.GroupVersionKind, m.live)
}

func (in *install) planRunsOf(members []*member) {
	once := filter(members, (*member).runsOnce)
	upgrading := false
	for _, m := range once {
		m.change.Reason = in.reasonToRest(m)
		m.resting = m.change.Reason != ""
		upgrading = upgrading || (m.hook.upgradeOnly() && !m.resting && !in.isWritten(m))
	}
	for _, m := range once {
		// An upgrade's Job may need an account or a script that has not itself changed.
		if upgrading && m.hook.upgradeOnly() && !m.runsToEnd() {
			m.change.Reason = ""
			m.resting = false
		}
	}
}

// isWritten reports whether the live object has the member's present body.
func (in *install) isWritten(m *member) bool {
	return m.live != nil && m.live.GetLabels()[memberLabel] == in.applySet && m.job.Body.WasWrittenTo(m.live)
}

// reasonToRest returns "" for a member that is to be treated like any other.
func (in *install) reasonToRest(m *member) string {
	state := in.record.ran[m.identity()]
	switch {
	case state == due || (in.isWritten(m) && m.runsToEnd()):
		return ""
	case m.hook.installOnly() && !in.installing:
		return "it is an install hook, and the bundle is installed"
	case m.hook.installOnly() && !m.runsToEnd():
		return ""
	case m.hook.upgradeOnly() && in.baseline:
		return "it is an upgrade hook, and the bundle is new"
	case state != m.runDigest() || in.isWritten(m):
		return ""
	case m.hook.upgradeOnly():
		return "it is an upgrade hook, and has not changed"
	}
	return "it has run"
}

// planResting refuses only another bundle's member. An object that is no member is taken
// in if the call adopts, and is otherwise left to whoever made it.
func (in *install) planResting(m *member) error {
	m.inSync = Skipped
	if !m.hook.installOnly() && !m.hook.upgradeOnly() {
		m.inSync = ensure.Unchanged
	}
	if m.live == nil || m.live.GetLabels()[memberLabel] == "" {
		return m.readErr
	}
	return m.job.Guard(m.live)
}

// runsAreSettled reports whether the parent has nothing to learn of runs, for an idle call.
func (in *install) runsAreSettled() bool {
	once := filter(in.located, (*member).runsOnce)
	if len(once) == 0 {
		return !in.options.prune || len(in.record.ran) == 0
	}
	for _, m := range once {
		if in.buildBody(m) != nil {
			return false
		}
	}
	in.planRuns()
	refused := func(m *member) bool { return m.resting && in.planResting(m) != nil }
	return !slices.ContainsFunc(once, refused) && maps.Equal(in.withRuns(in.record.ran), in.record.ran)
}

// withRuns adds to recorded what the call has seen. A prune drops the members not given.
func (in *install) withRuns(recorded runs) runs {
	next := runs{}
	if !in.options.prune || len(in.late) > 0 {
		maps.Copy(next, recorded)
	}
	for _, m := range filter(in.located, (*member).runsOnce) {
		state := recorded[m.identity()]
		switch {
		case m.job.Settings.DryRun:
		case in.isWritten(m) && m.hasFailed():
			state = due
		case in.isWritten(m) || (m.hook.upgradeOnly() && in.baseline):
			state = m.runDigest()
		}
		if state != "" {
			next[m.identity()] = state
		}
	}
	return next
}

func (in *install) noteProgress(r *record) {
	r.ran = in.withRuns(r.ran)
	r.installing = in.installing && !in.allWritten
}

// noteFailedRuns takes the claim once more, so that a Job that has failed runs again after
// it has expired.
func (in *install) noteFailedRuns(ctx context.Context) error {
	ctx, cancel := closing(ctx)
	defer cancel()
	return in.reclaim(ctx)
}

// replaceIfRerun has a task run anew for a new body, which an update would not do. A Job
// that is no hook may be in the middle of its work, and is replaced only once it has ended.
func (in *install) replaceIfRerun(m *member, job *apply.Job) {
	if m.live == nil || !m.runsToEnd() || job.Body.WasWrittenTo(m.live) {
		return
	}
	hasExpiry := hasTTL(m) && (m.hasSucceeded() || m.hasFailed())
	if !m.hook.isHook() && !hasExpiry {
		return
	}
	job.Settings.Recreate = true
	ranBefore := in.owner().Stamped(m.live) || in.record.ran[m.identity()] != ""
	job.Replace = ranBefore || in.installing
}
