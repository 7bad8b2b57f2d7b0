package bundle

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"

	"github.com/kubekeep/kubekeep/ensure"
	"github.com/kubekeep/kubekeep/internal/apply"
	"github.com/kubekeep/kubekeep/internal/await"
	"github.com/kubekeep/kubekeep/internal/childset"
	"github.com/kubekeep/kubekeep/internal/events"
	"github.com/kubekeep/kubekeep/internal/object"
	"github.com/kubekeep/kubekeep/internal/option"
)

// A child set is a bundle whose parent is a controller's own resource. The declared
// kinds take the place of the record, and the controller's queue that of the claim.

// ChildSets serves package operator. No other module can make its argument.
func ChildSets(declared childset.Declaration) childset.Keeper[Option, Report] {
	return &childSets{declared: declared, plain: newCluster(declared.API)}
}

type childSets struct {
	declared childset.Declaration
	plain    *Cluster
	watched  atomic.Pointer[Cluster]
}

func (s *childSets) cluster() *Cluster {
	if watched := s.watched.Load(); watched != nil {
		return watched
	}
	watch := s.declared.Watch()
	if watch == nil {
		return s.plain
	}
	s.watched.CompareAndSwap(nil, s.plain.watching(watch))
	return s.watched.Load()
}

// childSet is what one call on a child set knows besides what a bundle's does.
type childSet struct {
	*childset.Declaration
	parent object.Object
	// checkParent asks the server whether the parent is still there to stay.
	checkParent func() error
}

func (f *childSet) addDefaults(settings *option.Settings) {
	settings.Parent = f.parent
	settings.Apply(f.Defaults)
}

func (s *childSets) newOperation(ctx context.Context, parent object.Object, opts []Option) (*operation, error) {
	o, err := newOptions(opts)
	switch {
	case err != nil:
		return nil, err
	case o.waitReady || o.waitGone:
		return nil, errors.New("operator.Children never waits; use the report's Condition, as a child's change reconciles its parent again")
	case o.rollback:
		return nil, errors.New("operator.Children has no rollback; the next reconcile goes on where this one failed")
	}
	o.prune = true
	o.scheme = cmp.Or(o.scheme, s.declared.Scheme)
	id := ID{parent.GetNamespace(), parent.GetName()}
	applySet := childset.SetOf(s.declared.Parent.GroupKind(), id.Namespace, id.Name)
	op := operationOn(s.cluster(), id, newNames(applySet, s.declared.Owner), o)
	op.childSet = &childSet{Declaration: &s.declared, parent: parent, checkParent: func() error { return op.checkParent(ctx) }}
	op.controllers.Insert(parent.GetUID())
	op.claim.fence.waived = true
	return op, nil
}

func (s *childSets) Ensure(ctx context.Context, parent object.Object, children []object.Object, opts []Option) (Report, error) {
	op, err := s.newOperation(ctx, parent, opts)
	if err == nil && parent.GetDeletionTimestamp() != nil {
		err = fmt.Errorf("the parent: %w; call Finalize", ensure.ErrTerminating)
	}
	if err != nil {
		return Report{err: err}, err
	}
	in := newInstall(op)
	err = in.runChildren(ctx, asGiven(children))
	in.recordEvents()
	if in.pruning {
		op.recordDeletions(in.stale.targets)
	}
	return in.report(err), err
}

// runChildren plans from the watch if it can. That is safe, as each write and delete
// names the version that it expects, or the absence, and the server checks that.
func (in *install) runChildren(ctx context.Context, objects []ensure.Object) error {
	if err := in.prepare(ctx, objects); err != nil {
		return err
	}
	if failures(in.located) != nil {
		return failures(in.members)
	}
	if !in.readChildrenFromWatch(ctx) {
		return in.convergeFromServer(ctx)
	}
	absent := func(m *member) bool { return m.live == nil }
	if len(in.found.others) == 0 && !slices.ContainsFunc(in.located, absent) && in.allInSync() {
		in.reportInSync()
		return failures(in.members)
	}
	err := in.converge(ctx)
	// The watch shows no object that lacks the label, and some of those may be taken in.
	if errors.Is(err, ensure.ErrNotOwned) {
		return in.convergeFromServer(ctx)
	}
	return err
}

func (in *install) convergeFromServer(ctx context.Context) error {
	in.found = in.readChildren(ctx, in.located)
	in.wanted = placesOf(in.located)
	if err := cmp.Or(await.Reason(ctx), in.checkServed(ctx)); err != nil {
		return err
	}
	in.takeIn()
	return in.converge(ctx)
}

// converge plans, writes and prunes. It may follow an attempt that wrote some members.
func (in *install) converge(ctx context.Context) error {
	unwritten := filter(in.located, func(m *member) bool { return !m.written() })
	for _, m := range unwritten {
		m.change.Action = ""
		m.change.Err = nil
	}
	if err := in.complete(in.located); err != nil {
		return err
	}
	in.planRuns()
	if err := in.planMembers(ctx, unwritten); err != nil {
		return err
	}
	in.stale = in.newGate(in.notGiven(in.found.others), in.located, in.found)
	in.stale.pruning = true
	in.stale.judgeAll(ctx)
	if err := in.write(ctx); err != nil {
		return err
	}
	heldBack := !in.allWritten || slices.ContainsFunc(in.members, (*member).undecided)
	if heldBack { // what a later wave replaces must stay until that has had its turn
		return nil
	}
	in.pruning = true
	if err := in.stale.remove(ctx); err != nil {
		return fmt.Errorf("prune: %w", err)
	}
	return nil
}

// checkChildren refuses what a child set could not keep track of.
func (in *install) checkChildren() error {
	for _, m := range in.members {
		gvk := m.place.GroupVersionKind
		switch {
		case !slices.Contains(in.childSet.Kinds, gvk) && !m.hook.never:
			m.fail(fmt.Errorf("its kind is not declared; add %s %s to the call of Children", gvk.GroupVersion(), gvk.Kind))
		case m.hook.never:
		case m.hook.forOneEvent():
			m.fail(errors.New("operator.Children cannot tell an install from an upgrade; give the hook both events, or none"))
		case m.hasTTL:
			m.fail(errors.New("a Job with ttlSecondsAfterFinished would run again each time that it expires; drop that field"))
		}
	}
	return failures(in.members)
}

func (op *operation) recordDeletions(members []*member) {
	settings := option.Settings{DryRun: op.options.dryRun}
	op.childSet.addDefaults(&settings)
	for _, m := range members {
		wasGoing := m.live == nil || m.live.GetDeletionTimestamp() != nil
		if m.failed() || (m.deleted() && !wasGoing) {
			events.Record(&settings, m.ref(), apply.Outcome{Action: Deleted, Object: m.live}, failures([]*member{m}))
		}
	}
}
