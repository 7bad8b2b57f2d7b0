package bundle

import (
	"context"
	"errors"
	"slices"
	"sync"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/kubekeep/kubekeep/ensure"
	"github.com/kubekeep/kubekeep/internal/batch"
	"github.com/kubekeep/kubekeep/internal/cleanup"
	"github.com/kubekeep/kubekeep/internal/events"
	"github.com/kubekeep/kubekeep/internal/mirror"
)

// Ensure makes the cluster hold objects as the bundle id. They may be typed,
// unstructured or mixed, and in any order. The whole input is checked before the
// first write; a failure in one stage keeps the later ones from starting.
//
// While another call writes to the bundle, Ensure waits, and gives [ErrBusy] if the
// context ends first. It gives [ErrSuperseded] if another call installed something
// else while this one waited for readiness.
//
// The report is complete also beside an error. The cleanup is never nil. It deletes
// the objects that this call created, but for those that a prune would keep, unless
// another call has written to the bundle since.
func Ensure[T ensure.Object](ctx context.Context, cluster *Cluster, id ID, objects []T, opts ...Option) (Report, ensure.Cleanup, error) {
	op, err := newOperation(cluster, id, opts)
	if err != nil {
		err = wrap("ensure", id, err)
		return Report{err: err}, cleanup.None, err
	}
	in := newInstall(op)
	err = in.run(ctx, asGiven(objects))
	in.recordEvents()
	err = wrap("ensure", id, err)
	return in.report(err), in.cleanup(ctx), err
}

func asGiven[T ensure.Object](objects []T) []ensure.Object {
	given := make([]ensure.Object, len(objects))
	for i, obj := range objects {
		given[i] = obj
	}
	return given
}

func newInstall(op *operation) *install {
	in := &install{operation: op, crds: map[schema.GroupVersionKind]*member{}, readsAllPlaces: op.options.prune}
	in.firstWave = sync.OnceValue(in.findFirstWave)
	return in
}

// install is one call of Ensure.
type install struct {
	*operation
	// members are the given objects, and located those whose kind could be looked up.
	members, located []*member
	// late are those whose kind an earlier write is yet to have served.
	late []*member
	// firstWave is the earliest that has a member.
	firstWave func() wave
	// bodiesDigest is set for a call that may wait between waves.
	bodiesDigest string
	// installing means that this is the bundle's first install, or the rest of it.
	installing bool
	// skipsUpgradeHooks means that their bodies are only recorded, as the bundle is new.
	skipsUpgradeHooks bool
	// movesIn means that the bundle is new, but its application was installed before.
	movesIn bool
	// settled counts the located members, from the first, that are known to need no write.
	settled int
	// allWritten is set once every wave is.
	allWritten bool
	// wanted holds the places of the located members.
	wanted places
	// crds holds the members that define these kinds.
	crds map[schema.GroupVersionKind]*member

	// before is the record that the plan was made from, and found what it read.
	before record
	found  readResult
	// readsAllPlaces is set if the plan must find every member that is not given.
	readsAllPlaces bool
	// lost holds the places of members that a missing parent no longer records.
	lost places
	// stale is the gate for the members that are no longer given.
	stale *gate
	// pruning is set once the call has begun to delete them.
	pruning bool
	// shared is set if another call finished installing the same objects.
	shared bool
	// unblocked holds the webhooks that were pruned ahead of the rest.
	unblocked []*member
	recreates recreateGate
	// config holds the given ConfigMaps and Secrets, once RestartOnChange needs them.
	config      map[identity]*member
	indexConfig sync.Once
}

func (in *install) run(ctx context.Context, objects []ensure.Object) error {
	if err := in.prepare(ctx, objects); err != nil {
		return err
	}
	watch := mirror.Of(in.cluster)
	if watch == nil {
		defer in.holdMembers()
		return in.runOnServer(ctx)
	}
	if in.idle(ctx, watch) {
		return nil
	}
	var left *lastCall
	end := in.cluster.lastCalls.begin(in.id)
	defer func() { end(left) }()
	err := in.runOnServer(ctx)
	previewed := slices.ContainsFunc(in.located, func(m *member) bool { return m.job.Settings.DryRun })
	if err == nil && !previewed && in.record.exists() {
		left = in.left()
	}
	in.followPlaces(watch)
	return err
}

// holdMembers lets the next call read only their metadata.
func (in *install) holdMembers() {
	for _, m := range in.located {
		if m.live != nil && !m.job.Settings.DryRun && !metadataOnly(m.live) && !inOtherVersion(m) {
			in.cluster.recent.add(m.ref(), m.live)
		}
	}
}

func (in *install) runOnServer(ctx context.Context) error {
	if err := in.complete(in.located); err != nil {
		return err
	}
	in.intent = in.waiterDigest
	in.atRelease = in.noteProgress
	hasRuns := slices.ContainsFunc(in.located, func(m *member) bool { return m.hook.isHook() || m.hasTTL })
	if hasRuns || len(in.late) > 0 || len(wavesOf(in.located)) > 1 {
		in.bodiesDigest = in.digestBodies()
	}
	// This covers a panic in one of the caller's functions; the claim must not be
	// renewed for ever.
	defer func() { _ = in.release(ctx, nil) }()
	err := in.begin(ctx, in)
	if err == nil {
		err = in.write(ctx)
	}
	if err == nil {
		err = in.finish(ctx)
	} else {
		err = in.giveUp(ctx, err)
	}
	return err
}

// finish prunes, and ends the claim or confirms that no other call has written.
func (in *install) finish(ctx context.Context) error {
	err := in.prune(ctx)
	if errors.Is(err, ErrSuperseded) && in.installedByAnother(ctx) {
		err = in.prune(ctx)
	}
	return err
}

// installedByAnother reports whether the call that superseded this one left just
// what this one wants, as a second replica of one program does.
func (in *install) installedByAnother(ctx context.Context) bool {
	if len(in.late) > 0 {
		return false
	}
	twin := newInstall(in.operation)
	twin.crds = in.crds
	twin.wanted = in.wanted
	twin.bodiesDigest = in.bodiesDigest
	twin.readsAllPlaces = true
	for _, m := range in.located {
		twin.located = append(twin.located, new(*m))
	}
	twin.members = twin.located
	known := in.stale.uids()
	record := in.record
	in.cluster.parents.Remove(in.id) // it is known to be out of date
	err := in.begin(ctx, planOnly{twin})
	if err != nil || failures(twin.members) != nil || !known.IsSuperset(twin.stale.uids()) {
		in.record = record
		return false
	}
	in.stale = twin.stale
	in.shared = true
	in.installing = false
	for i, m := range in.located {
		if m.undecided() {
			twin.located[i].wave = m.wave // a hook's may be another once the bundle is installed
			*m = *twin.located[i]
		}
	}
	return true
}

// planOnly is a task that fails if there is anything to do.
type planOnly struct{ *install }

func (planOnly) start(context.Context) error { return ErrSuperseded }

// giveUp ends a call whose writes or waits have failed.
func (in *install) giveUp(ctx context.Context, cause error) error {
	var err error
	switch {
	case in.options.dryRun || errors.Is(cause, ErrSuperseded):
	case in.options.rollback && in.needsUndoing():
		err = in.rollBack(ctx)
	case in.waits > 0 && !in.claim.held() && in.hasRunsToRecord():
		err = in.noteFailedRuns(ctx)
	case in.waits > 0 && !in.claim.held():
		err = in.peekForSuccessor(ctx)
	}
	return in.endWith(ctx, batch.Join(cause, err))
}

// peekForSuccessor gives ErrSuperseded if that may explain a failed wait.
func (in *install) peekForSuccessor(ctx context.Context) error {
	ctx, cancel := closing(ctx)
	defer cancel()
	r, err := in.parent.read(ctx)
	if err != nil {
		return nil // the wait's own error is enough
	}
	return in.checkLatest(r)
}

func (in *install) report(err error) Report {
	deleted := in.unblocked
	if in.pruning {
		deleted = append(deleted, filter(in.stale.targets, func(m *member) bool { return !slices.Contains(in.unblocked, m) })...)
	}
	return in.reportOn(slices.Concat(in.members, deleted), err)
}

func (in *install) recordEvents() {
	for _, m := range in.members {
		reverted := m.change.Undone || (m.change.Action == Kept && !m.failed())
		if m.job.Settings.Recorder != nil && !m.undecided() && !reverted && m.change.Action != ensure.Exists {
			events.Record(m.job.Settings, m.ref(), m.outcome, failures([]*member{m}))
		}
	}
}
