package bundle

import (
	"context"
	"runtime"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/kubekeep/kubekeep/ensure"
	"github.com/kubekeep/kubekeep/internal/apply"
	"github.com/kubekeep/kubekeep/internal/batch"
	"github.com/kubekeep/kubekeep/internal/fingerprint"
	"github.com/kubekeep/kubekeep/internal/mirror"
)

// idle reports whether the watch shows that the call has nothing to do, and then
// completes the report. It makes no request, and builds the body only of a member that
// has changed or is given differently. In any doubt the call goes to the server, so
// nothing is ever written or deleted on the word of the watch.
func (in *install) idle(ctx context.Context, watch *mirror.Mirror) bool {
	last, _ := in.cluster.lastCalls.calls.Get(in.id)
	usable := ctx.Err() == nil && !in.options.dryRun && len(in.late) == 0 && !slices.ContainsFunc(in.members, (*member).failed)
	if !usable || !last.covers(in) {
		return false
	}
	if !in.lookUp(watch, last) || !in.recordFits(watch, last) || !in.runsAreSettled() || !in.allInSync() || !in.allReady() {
		return false
	}
	if in.options.prune && !in.nothingToPrune(ctx, watch, last) {
		return false
	}
	if last != nil && last.versions != nil {
		in.cluster.lastCalls.caughtUp(in.id, last)
	}
	in.reportInSync()
	if in.pruning {
		for _, m := range in.stale.targets {
			in.announce(m)
		}
	}
	return true
}

func (in *install) reportInSync() {
	for _, m := range in.located {
		m.change.Action = ensure.Unchanged
		if m.job.Settings.CreateOnly {
			m.change.Action = ensure.Exists
		}
		if m.leftAlone {
			m.change.Action = m.inSync
		}
		m.outcome = apply.Outcome{Action: m.change.Action, Object: m.live}
		in.announce(m)
	}
}

// lookUp gives each member its live object. It asks for every kind, so that their
// watches all start at once.
func (in *install) lookUp(watch *mirror.Mirror, last *lastCall) (found bool) {
	found = true
	for _, m := range in.located {
		kind := watch.Follow(m.place, memberLabel)
		if kind != nil {
			m.entry = kind.Get(m.place.Namespace, m.name())
		}
		mayBeGone := m.runsOnce() && !last.leftRunning(m.identity())
		if kind != nil && m.entry == nil && mayBeGone { // the parent says whether it is missed
			continue
		}
		entry := m.entry
		if entry == nil || entry.Set != in.applySet || metadataOnly(entry.Object) || !last.shows(m.identity(), entry.Object) {
			found = false
			continue
		}
		m.live = entry.Object
	}
	return found
}

// recordFits reports whether the parent is as a call that had finished would leave it.
func (in *install) recordFits(watch *mirror.Mirror, last *lastCall) bool {
	parents := watch.Follow(configMapsIn(in.id.Namespace), idLabel)
	if parents == nil {
		return false
	}
	entry := parents.Get(in.id.Namespace, in.id.parentName())
	if entry == nil || !last.shows(in.id.parent(), entry.Object) {
		return false
	}
	var err error
	in.record, err = in.parent.decode(entry.Object)
	if err != nil || in.record.claim != "" || in.record.deleted || in.record.installing || in.mustSupersede() {
		return false
	}
	return !slices.ContainsFunc(in.located, func(m *member) bool {
		_, recorded := in.record.places[scopeOf(m.place)]
		return !recorded
	})
}

func (in *install) allInSync() bool {
	var config fingerprint.Sum
	if in.options.restartOnChange {
		for _, m := range in.located {
			if isConfig(m) && m.entry != nil {
				config = config.Text(m.name()).Text(m.entry.Content.Version)
			}
		}
	}
	// CRDs are few, but most of a manifest by size.
	crds := inTiers(in.located, definitions)
	batch.Each(len(crds), runtime.GOMAXPROCS(0), func(i int) { crds[i].fingerprint() })
	for _, m := range in.located {
		if m.leftAlone {
			continue
		}
		if m.entry == nil {
			return false
		}
		given := in.fingerprintOf(m, config)
		verdict := m.entry.Content.Verdict.Load()
		known := verdict != nil && verdict.Given == given && (verdict.Expires.IsZero() || time.Now().Before(verdict.Expires))
		if !known {
			if verdict = in.compare(m, given); verdict == nil {
				return false
			}
			m.entry.Content.Verdict.Store(verdict)
		}
	}
	return true
}

// fingerprintOf covers all that a member's verdict depends on, but for its live object.
func (in *install) fingerprintOf(m *member, config fingerprint.Sum) fingerprint.Sum {
	sum := m.fingerprint()
	if m.allowDataLoss { // it decides whether a child gets a reference
		sum = sum.Number(2)
	}
	if in.options.restartOnChange {
		sum = sum.Number(1)
		if restarts(m) {
			sum = sum.Number(uint64(config))
		}
	}
	return sum
}

// compare returns the verdict on a member that needs no write, or nil.
func (in *install) compare(m *member, given fingerprint.Sum) *mirror.Verdict {
	if in.buildBody(m) != nil || in.stampPods(m) != nil || in.needsMark(m) || m.job.CheckWritable(m.live) != nil {
		return nil
	}
	proof := m.job
	proof.Memo = nil
	if action, _ := proof.Settled(m.live); action != "" {
		m.job.Forget(m.live) // the watch's entry holds it from now on
		return &mirror.Verdict{Given: given}
	}
	if expires, trusted := m.job.TrustsUntil(m.live); trusted {
		return &mirror.Verdict{Given: given, Expires: expires}
	}
	return nil
}

// allReady reports whether the call would wait for nothing.
func (in *install) allReady() bool {
	return !slices.ContainsFunc(in.located, func(m *member) bool {
		isLater := func(other *member) bool { return other.wave.after(m.wave) }
		awaited := m.job.Settings.Ready != nil || m.tier == definitions || (m.isTask() && slices.ContainsFunc(in.located, isLater))
		if m.leftAlone || !awaited {
			return false
		}
		pending, err := m.line().readiness()
		return pending != "" || err != nil || in.cluster.mustReadClass(m)
	})
}

// nothingToPrune reports whether every other member is one to keep.
func (in *install) nothingToPrune(ctx context.Context, watch *mirror.Mirror, last *lastCall) bool {
	count := 0
	for _, at := range in.record.places {
		kind := watch.Follow(at, memberLabel)
		if kind == nil {
			return false
		}
		here := kind.Count(in.applySet, at.Namespace)
		if here == 0 && !slices.ContainsFunc(in.located, func(m *member) bool { return scopeOf(m.place) == scopeOf(at) }) { // the place is to be dropped
			return false
		}
		count += here
	}
	for _, m := range in.located {
		if m.live != nil {
			count--
		}
	}
	if last != nil && count < last.kept {
		return false
	}
	if count == 0 {
		return true
	}
	if in.complete(in.located) != nil {
		return false
	}
	given := sets.New[identity]()
	for _, m := range in.located {
		given.Insert(m.identity())
	}
	var others []*member
	for _, at := range in.record.places.sorted() {
		kind := watch.Follow(at, memberLabel)
		if kind == nil {
			return false
		}
		for _, obj := range kind.List(in.applySet, at.Namespace) {
			if m := in.foundMember(at, obj); !given.Has(m.identity()) {
				others = append(others, m)
			}
		}
	}
	in.stale = in.newGate(others, in.located, readResult{})
	in.stale.pruning = true
	in.stale.judgeAll(ctx)
	in.pruning = !slices.ContainsFunc(in.stale.targets, func(m *member) bool { return !m.kept() })
	return in.pruning
}
