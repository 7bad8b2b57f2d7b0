package bundle

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/kubekeep/kubekeep/ensure"
	"github.com/kubekeep/kubekeep/internal/apply"
	"github.com/kubekeep/kubekeep/internal/kinds"
	"github.com/kubekeep/kubekeep/internal/quirks"
	"github.com/kubekeep/kubekeep/internal/ready"
)

// Some members run once and are not kept in place: a Job that expires, and a hook for
// installs alone or for upgrades alone. The parent records with which body each has run.

func (m *member) runsOnce() bool { return m.hook.forOneEvent() || m.hasTTL }

// isTask reports whether the member runs to an end, as opposed to what a task needs.
func (m *member) isTask() bool {
	gk := m.place.GroupKind()
	isHookPod := gk == kinds.Pod && m.hook.isHook()
	return gk == kinds.Job || isHookPod
}

// isRerunnable reports whether a new body means a new run, and so a new object.
func (m *member) isRerunnable() bool { return m.isTask() && (m.hook.isHook() || m.hasTTL) }

// hasSucceeded ignores the member's ReadyWhen, which may accept a task that still runs.
func (m *member) hasSucceeded() bool {
	if m.live == nil || !m.isTask() {
		return false
	}
	pending, err := ready.Finished(m.live, m.place.GroupVersionKind)
	return pending == "" && err == nil
}

func (m *member) hasFailed() bool {
	if m.live == nil || !m.isTask() {
		return false
	}
	_, err := ready.Finished(m.live, m.place.GroupVersionKind)
	return errors.Is(err, ensure.ErrFailed)
}

// runDigest is the same for every body of a Secret.
func (m *member) runDigest() string { return cmp.Or(m.summary.PublicDigest(), "-") }

// isMember reports whether the live object has this bundle's label.
func (in *install) isMember(m *member) bool {
	return m.live != nil && m.live.GetLabels()[memberLabel] == in.applySet
}

// hasPresentBody reports whether the live object was written with the given body.
func (in *install) hasPresentBody(m *member) bool {
	return in.isMember(m) && in.owner().LastApplied(m.summary.PublicDigest(), m.live) && !m.holdsOtherOfPair()
}

// planRuns finds whether this is an install or an upgrade, and which members to leave alone.
func (in *install) planRuns() {
	hooks := filter(in.members, func(m *member) bool { return m.hook.isHook() })
	isNew := !in.record.exists() || in.record.deleted
	matters := len(hooks) > 0 || in.childSet == nil // to hooks, and to a bundle's cleanup
	in.movesIn = isNew && matters && in.wasInstalledBefore()
	if len(hooks) > 0 {
		startsInstall := isNew && !in.movesIn
		in.installing = startsInstall || in.record.installing
		in.skipsUpgradeHooks = isNew || in.installing
	}
	if in.options.dryRun {
		for _, m := range filter(in.located, in.isLeftover) {
			m.assumeGone()
		}
	}
	for _, m := range hooks {
		if m.hook.pair != nil {
			in.chooseFromPair(m)
		}
		m.wave = waveOfHook(m.hook.events, in.installing)
	}
	takeTurns(filter(hooks, (*member).isTask))
	in.planRunsOf(in.located)
}

// wasInstalledBefore reports whether the application is older than the bundle. People create
// a Secret or an account ahead of a first install, so those prove it only if Helm wrote them,
// or if there is no workload to go by.
func (in *install) wasInstalledBefore() bool {
	isWorkload := func(m *member) bool { return m.tier >= workloads && !m.hook.isHook() }
	hasWorkload := slices.ContainsFunc(in.located, isWorkload)
	return slices.ContainsFunc(filter(in.located, in.predatesBundle), func(m *member) bool {
		byHelm := m.live.GetAnnotations()[releaseAnnotation] != ""
		return byHelm || isWorkload(m) || !hasWorkload
	})
}

// predatesBundle does not count what an uninstall leaves behind.
func (in *install) predatesBundle(m *member) bool {
	keptByDelete := in.record.deleted && in.isMember(m)
	if m.live == nil || m.hook.isHook() || keptByDelete {
		return false
	}
	holdsData := hasInitialValue(m.live) || quirks.HoldsData(m.place.GroupVersionKind, m.live)
	return !holdsData && keepMark(m.live) == ""
}

func (in *install) planRunsOf(members []*member) {
	once := filter(members, (*member).runsOnce)
	for _, m := range once {
		m.leaveAloneFor(in.reasonToLeaveAlone(m))
	}
	upgradeHooks := filter(once, func(m *member) bool { return m.hook.upgradeOnly() })
	willBeWritten := func(m *member) bool { return !m.leftAlone && !in.hasPresentBody(m) }
	if !slices.ContainsFunc(upgradeHooks, willBeWritten) {
		return
	}
	// An upgrade's Job may need an account or a script that has not itself changed.
	for _, m := range upgradeHooks {
		if !m.isTask() {
			m.leaveAloneFor("")
		}
	}
}

// leaveAloneFor takes "" to mean that the member is treated like any other.
func (m *member) leaveAloneFor(reason string) {
	m.change.Reason = reason
	m.leftAlone = reason != ""
}

// reasonToLeaveAlone returns "" for a member that is to be treated like any other.
func (in *install) reasonToLeaveAlone(m *member) string {
	state := in.stateOfRun(m, in.record.ran)
	expiring := m.live != nil && m.live.GetDeletionTimestamp() != nil && m.hasSucceeded()
	inPlace := in.hasPresentBody(m) && !expiring && !in.isOfForgottenRun(m, in.record.ran)
	switch {
	case state == due:
		return ""
	case inPlace && m.isTask(): // it may be running, and must then be awaited
		return ""
	case inPlace && m.hook.upgradeOnly(): // any later call keeps it in line, so an install must too
		return ""
	case m.hook.installOnly() && !in.installing:
		return "it is an install hook, and the bundle is installed"
	case m.hook.installOnly() && !m.isTask(): // the install's Jobs may need it
		return ""
	case in.onlyRecords(m):
		return "it is an upgrade hook, and the bundle is new"
	case inPlace || state != m.runDigest():
		return ""
	case m.hook.upgradeOnly():
		return "it is an upgrade hook, and has not changed"
	}
	return "it has run"
}

// planLeftAlone refuses only another bundle's member. An object that is no member is taken
// in if the call adopts, and is otherwise left to whoever made it.
func (in *install) planLeftAlone(m *member) error {
	m.inSync = ensure.Unchanged
	if m.hook.forOneEvent() {
		m.inSync = Skipped
	}
	if m.live == nil || m.live.GetLabels()[memberLabel] == "" {
		return nil
	}
	return in.guard(m.live)
}

// isLeftToOthers reports whether the live object is one that the bundle neither writes nor takes in.
func (m *member) isLeftToOthers() bool {
	return m.leftAlone && m.live != nil && m.job.Guard(m.live) != nil
}

// dependsOnRead reports whether only the plan's read can tell if the member is to run.
func (m *member) dependsOnRead() bool { return m.leftAlone || m.isRerunnable() }

// stateOfRun returns what the parent should say of a member, given what it says now.
func (in *install) stateOfRun(m *member, recorded runs) string {
	switch {
	case recorded.marksForDeletion(m): // the live object is of the last install
		return deleting
	case in.isOfForgottenRun(m, recorded):
	case m.hasFailed() && in.owner().Stamped(m.live): // with any body, so that a fix runs
		return due
	case in.hasPresentBody(m) && m.isYetToSucceed(recorded):
		return due
	case in.hasPresentBody(m):
		return m.runDigest()
	}
	if in.onlyRecords(m) {
		return m.runDigest()
	}
	return recorded[m.runKey()]
}

// onlyRecords reports whether the member is an upgrade hook of a bundle that is new.
func (in *install) onlyRecords(m *member) bool { return m.hook.upgradeOnly() && in.skipsUpgradeHooks }

// isOfForgottenRun reports whether the live object is a terminating task that the parent
// does not count as a run, as after a Delete or a prune. It proves no more than if it were gone.
func (in *install) isOfForgottenRun(m *member, recorded runs) bool {
	terminating := m.live != nil && m.live.GetDeletionTimestamp() != nil
	uncounted := recorded[m.runKey()] == "" || in.onlyRecords(m)
	return terminating && uncounted && m.isTask() && !m.written()
}

// isYetToSucceed reports whether a task must run again if it goes before it is seen to succeed:
// a release must not get past a migration that someone deleted because it was stuck. One with
// a TTL may simply have expired, so that is doubted only once a call has given up on it.
func (m *member) isYetToSucceed(recorded runs) bool {
	stillDue := recorded[m.runKey()] == due && !m.written()
	doubted := m.holdsUpRelease && (m.failed() || !m.hasTTL)
	return (stillDue || doubted) && m.isTask() && !m.hasSucceeded()
}

// withRuns adds to recorded what the call has seen.
func (in *install) withRuns(recorded runs) runs {
	next := runs{}
	maps.Copy(next, recorded)
	for _, m := range filter(in.located, (*member).runsOnce) {
		if m.summary == nil || m.job.Settings.DryRun { // a late member may have failed before it got a body
			continue
		}
		if state := in.stateOfRun(m, recorded); state != "" {
			next[m.runKey()] = state
		}
		if m.hook.pair != nil {
			in.noteOtherOfPair(m, next)
		}
	}
	return next
}

func (in *install) hasRunsToRecord() bool {
	return !maps.Equal(in.withRuns(in.record.ran), in.record.ran)
}

// afterPrune drops the runs of the members that are no longer given.
func (in *install) afterPrune(recorded runs) runs {
	return recorded.only(filter(in.located, (*member).runsOnce))
}

func (in *install) hasRunsToPrune() bool {
	recorded := in.record.ran
	return in.options.prune && len(recorded) > 0 && len(in.afterPrune(recorded)) < len(recorded)
}

// runsAreSettled reports whether the parent has nothing to learn of runs, for an idle call.
func (in *install) runsAreSettled() bool {
	if in.hasRunsToPrune() || in.hasLeftovers() {
		return false
	}
	once := filter(in.located, (*member).runsOnce)
	if len(once) == 0 {
		return true
	}
	for _, m := range once {
		if in.summarize(m) != nil {
			return false
		}
	}
	in.planRuns()
	for _, m := range once {
		if m.leftAlone && in.planLeftAlone(m) != nil {
			return false
		}
	}
	return !in.hasRunsToRecord()
}

// noteProgress never says again that the bundle is installing: a replica may have finished.
func (in *install) noteProgress(r *record) {
	r.ran = in.withRuns(r.ran)
	if in.allWritten {
		r.installing = false
	}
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
	if m.live == nil || !m.isRerunnable() || in.owner().LastApplied(m.summary.PublicDigest(), m.live) {
		return
	}
	ended := m.hasSucceeded() || m.hasFailed()
	if !m.hook.isHook() && !ended {
		return
	}
	job.Settings.Recreate = true
	job.NoWait = true // the engine would wait for the old one under the claim
	// Otherwise it is being adopted, and is replaced only if the server refuses the update.
	ranBefore := in.owner().Stamped(m.live) || in.record.ran[m.identity()] != ""
	job.Replace = ranBefore || in.installing
}
