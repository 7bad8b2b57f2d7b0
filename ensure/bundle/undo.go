package bundle

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/kubekeep/kubekeep/ensure"
	"github.com/kubekeep/kubekeep/internal/await"
	"github.com/kubekeep/kubekeep/internal/batch"
	"github.com/kubekeep/kubekeep/internal/cleanup"
	"github.com/kubekeep/kubekeep/internal/resource"
)

// undoing reverses the writes of one call of Ensure, for a rollback or a cleanup.
type undoing struct {
	*operation
	// created and updated are stand-ins for the members, as the gate reads them anew.
	created, updated []*member
	// unsure holds the places where a write that got no answer may have left a member.
	unsure places
	// recorded holds the places that had members before the call, and wasDeleted
	// says that there was no such bundle.
	recorded   places
	wasDeleted bool
	// undoesInstall means that the call was a first install, or the rest of one. An adoption is neither.
	undoesInstall bool
	// unfinished holds the run-once members that must run again if they are undone, each
	// with the key of its run.
	unfinished map[identity]identity
	// tasks holds the members that a new install would run again.
	tasks sets.Set[identity]
}

func (in *install) newUndoing(op *operation) *undoing {
	wasDeleted := in.before.deleted || (!in.before.exists() && len(in.lost) == 0)
	u := &undoing{
		operation:     op,
		unsure:        placesOf(filter(in.located, func(m *member) bool { return m.outcome.Unconfirmed })),
		recorded:      in.lost.with(in.before.places),
		unfinished:    map[identity]identity{},
		tasks:         sets.New[identity](),
		wasDeleted:    wasDeleted,
		undoesInstall: (wasDeleted && !in.movesIn) || in.before.installing,
	}
	for _, m := range in.located {
		if m.outcome.Action == ensure.Created && !m.job.Settings.DryRun && !m.change.Undone && m.change.Action != Kept {
			created := m.standIn()
			created.uid = m.outcome.Object.GetUID()
			u.created = append(u.created, created)
			if m.runsOnce() && !m.hasSucceeded() {
				u.unfinished[m.identity()] = m.runKey()
			}
			if m.isRerunnable() {
				u.tasks.Insert(m.identity())
			}
		}
	}
	return u
}

// standIn returns a member for the same object, which holds on to nothing that is large.
func (m *member) standIn() *member {
	return &member{
		change:        Change{GVK: m.change.GVK, Namespace: m.change.Namespace, Name: m.name()},
		place:         m.place,
		tier:          m.tier,
		wave:          m.wave,
		allowDataLoss: m.allowDataLoss,
		announced:     true,
	}
}

// needsUndoing is false for a call that never held the claim. Its own Namespace,
// which it may have created, may be in use by the call that did.
func (in *install) needsUndoing() bool {
	wrote := func(m *member) bool { return !m.job.Settings.DryRun && (m.written() || m.outcome.Unconfirmed) }
	return in.claim.held() || (in.claim.taken() && slices.ContainsFunc(in.located, wrote))
}

// rollBack undoes the writes of a failed call, and puts the result in its report.
func (in *install) rollBack(ctx context.Context) error {
	u := in.newUndoing(in.operation)
	for _, m := range in.located {
		if m.outcome.Action == ensure.Updated && !m.job.Settings.DryRun {
			updated := m.standIn()
			updated.job = m.job
			updated.outcome = m.outcome
			u.updated = append(u.updated, updated)
		}
	}
	errs := []error{u.run(ctx)}
	results := map[identity]*member{}
	for _, m := range slices.Concat(u.created, u.updated) {
		results[m.identity()] = m
	}
	for _, m := range in.located {
		result := results[m.identity()]
		var left error
		switch {
		case m.job.Settings.DryRun:
			continue
		case result != nil && result.undecided():
			continue
		case result != nil && result.change.Action == Kept:
			m.change.Action = Kept
			m.change.Reason = result.change.Reason
		case result != nil:
			m.change.Undone = !result.failed()
			left = result.change.Err
		case m.outcome.Action == ensure.Recreated && m.isRerunnable():
			continue // the run that it replaced is over
		case m.outcome.Action == ensure.Recreated:
			left = errors.New("the object that it replaced is gone")
			errs = append(errs, fmt.Errorf("%s: %w", m.ref(), left))
		case m.outcome.Unconfirmed:
			left = errors.New("a write got no answer, and may have been stored")
			errs = append(errs, fmt.Errorf("%s: %w", m.ref(), left))
		default:
			continue
		}
		if result != nil {
			m.live = result.live
		}
		if left != nil {
			m.change.Err = errors.Join(m.change.Err, fmt.Errorf("not undone: %w", left))
		}
		m.announced = false
		in.announce(m)
	}
	if err := batch.Join(errs...); err != nil {
		return fmt.Errorf("roll back: %w", err)
	}
	return nil
}

// cleanup returns the function that deletes what this call created.
func (in *install) cleanup(ctx context.Context) ensure.Cleanup {
	if !in.claim.taken() {
		return cleanup.None
	}
	template := in.newUndoing(in.operation)
	if in.movesIn { // what it adopted stays, and so the bundle does
		template.wasDeleted = false
	}
	madeParent := template.wasDeleted && in.record.exists() && !in.record.deleted
	if len(template.created) == 0 && !madeParent {
		return cleanup.None
	}
	shared := in.shared
	in.intent = nil // these would keep every body alive
	in.atRelease = nil
	return cleanup.UntilSuccess(func() error {
		defer template.cluster.lastCalls.begin(template.id)(nil)
		u := *template
		u.created = nil
		for _, m := range template.created {
			created := m.standIn()
			created.uid = m.uid
			u.created = append(u.created, created)
		}
		err := ErrSuperseded
		if !shared {
			err = u.run(ctx)
		}
		if errors.Is(err, ErrSuperseded) && u.deletedSince(ctx) {
			return nil
		}
		return wrap("clean up", u.id, err)
	})
}

// detach returns a context that works after ctx has ended. It allows for a client
// limited to five requests a second.
func (u *undoing) detach(ctx context.Context) (context.Context, context.CancelFunc) {
	objects := len(u.created) + len(u.updated)
	return context.WithTimeout(context.WithoutCancel(ctx), 30*time.Second+time.Duration(objects)*time.Second)
}

// deletedSince reports whether a Delete has left the cleanup nothing to do.
func (u *undoing) deletedSince(ctx context.Context) bool {
	ctx, cancel := u.detach(ctx)
	defer cancel()
	r, err := u.parent.read(ctx)
	if err != nil || (r.exists() && !r.deleted) {
		return false
	}
	return !u.readMembers(ctx).hasWork() && failures(u.created) == nil
}

func (u *undoing) readMembers(ctx context.Context) *gate {
	members := slices.Concat(u.created, u.updated)
	found := u.reread(ctx, members)
	g := u.newGate(nil, u.updated, found)
	g.targets = u.created
	g.staying = append(g.staying, g.withoutChildren(found.others)...)
	g.judgeAll(ctx)
	return g
}

// run goes through the members in the order of a Delete, and on past failures.
func (u *undoing) run(ctx context.Context) error {
	ctx, cancel := u.detach(ctx)
	defer cancel()
	if err := u.reclaimPastOwnWebhooks(ctx); err != nil {
		return err
	}
	g := u.readMembers(ctx)
	u.forget(ctx, u.forgettingRuns())
	for _, at := range deleteOrder(slices.Concat(u.created, u.updated)) {
		stage := u.undoSome(ctx, g, at.has)
		if at.tier == customResources {
			letOperatorsFinish(ctx, g, stage)
		}
	}
	err := batch.Join(failures(slices.Concat(u.created, u.updated)), await.Reason(ctx))
	// What could not be listed was read by name, and the call added nothing else there.
	g.found = readResult{}
	remaining := g.remaining().with(u.unsure).with(u.recorded)
	return batch.Join(err, u.release(ctx, func(r *record) {
		r.places = remaining
		r.deleted = false
		if u.wasDeleted && err == nil && len(u.unsure) == 0 {
			r.markDeleted()
		}
	}))
}

// forgettingRuns returns what the parent must say before the first member is undone.
func (u *undoing) forgettingRuns() func(*record) {
	going := filter(u.created, func(m *member) bool { return m.live != nil && !m.kept() }) // one that is gone has finished and expired
	hasRuns := len(u.tasks) > 0 || len(u.record.ran) > 0
	if u.undoesInstall && hasRuns {
		tasks := sets.New[identity]()
		for _, m := range going {
			tasks.Insert(m.identity())
		}
		return startingOver(tasks.Intersection(u.tasks))
	}
	return func(r *record) {
		for _, m := range going {
			if key, unfinished := u.unfinished[m.identity()]; unfinished {
				r.ran = r.ran.with(key, due)
			}
		}
	}
}

// undoSome gives each member its error, and returns those that the call had created.
func (u *undoing) undoSome(ctx context.Context, g *gate, some func(*member) bool) []*member {
	u.each(filter(filter(u.updated, some), (*member).undecided), func(m *member) { u.restore(ctx, m) })
	stage := filter(u.created, some)
	_ = g.removeStage(ctx, stage)
	return stage
}

// reclaimPastOwnWebhooks first undoes the call's webhooks if one refuses the parent.
func (u *undoing) reclaimPastOwnWebhooks(ctx context.Context) error {
	u.admission = ownAdmission{given: u.admission.given} // the call may have changed them
	err := u.reclaim(ctx)
	if !u.refusedByOwnAdmission(ctx, err) {
		return err
	}
	_ = u.claim.fence.waive(func() error {
		u.undoSome(ctx, u.readMembers(ctx), func(m *member) bool { return m.tier == webhooks })
		return nil
	})
	for backoff := catchUp(); backoff.Steps > 0 && u.refusedByOwnAdmission(ctx, err); {
		if await.Sleep(ctx, backoff.Step()) == nil {
			err = u.reclaim(ctx)
		}
	}
	return err
}

func (u *undoing) restore(ctx context.Context, m *member) {
	m.job.Client = u.client(m.place, resource.Unstructured)
	err := m.job.Restore(ctx, m.outcome)
	m.change.Action = ensure.Updated
	m.fail(err)
	if err == nil {
		m.live = m.outcome.Before
	}
}

// letOperatorsFinish waits for the custom resources just deleted. It gives up
// early, as the operator may be the very thing that failed to start.
func letOperatorsFinish(ctx context.Context, g *gate, stage []*member) {
	ctx, cancel := context.WithTimeout(ctx, 15*time.Second)
	defer cancel()
	_ = g.awaitGone(ctx, stage) // each member has its error
}
