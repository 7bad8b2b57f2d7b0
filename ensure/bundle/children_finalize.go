package bundle

import (
	"cmp"
	"context"
	"slices"

	"github.com/go-logr/logr"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/kubekeep/kubekeep/internal/await"
	"github.com/kubekeep/kubekeep/internal/batch"
	"github.com/kubekeep/kubekeep/internal/childset"
	"github.com/kubekeep/kubekeep/internal/object"
)

func (s *childSets) Finalize(ctx context.Context, parent object.Object, opts []Option) (Report, bool, error) {
	op, err := s.newOperation(ctx, parent, opts)
	if err == nil {
		err = op.options.checkRulesForDeleting(true)
	}
	if err != nil {
		return Report{err: err}, false, err
	}
	if orphaning, err := s.declared.WasOrphaning(ctx, parent); orphaning || err != nil {
		return Report{err: err}, err == nil, err
	}
	found := op.readChildren(ctx, nil)
	if err := await.Reason(ctx); err != nil {
		return Report{err: err}, false, err
	}
	if op.orphaned(found.others) {
		return Report{}, true, nil
	}
	// The collector takes those that refer to the parent. It does not know what to keep.
	collected := func(m *member) bool { return object.ControlledBy(m.live, parent) }
	marked, err := op.toOutliveParent(ctx, filter(found.others, collected))
	if err != nil {
		return Report{err: err}, false, err
	}
	g := op.newGate(filter(found.others, func(m *member) bool { return !collected(m) }), marked, found)
	g.judgeAll(ctx)
	err = batch.Join(g.detachFromParent(ctx, marked), g.remove(ctx))
	op.recordDeletions(g.targets)
	done := err == nil
	if done {
		done, err = op.allGone(ctx, filter(g.targets, (*member).deleted))
	}
	return op.reportOn(g.targets, err), done, err
}

// toOutliveParent returns those of the children with a reference that a prune would keep for
// a mark or for their data. They may have come to need that since they got the reference.
func (op *operation) toOutliveParent(ctx context.Context, children []*member) (kept []*member, _ error) {
	owners := newOwners(op)
	for _, m := range children {
		data, err := owners.holdsData(ctx, m)
		if err != nil {
			return nil, err
		}
		if reason := cmp.Or(keepMark(m.live), data); reason != "" {
			logr.FromContextOrDiscard(ctx).Info("keeping a child", "child", m.ref().String(), "reason", reason)
			kept = append(kept, m)
		}
	}
	return kept, nil
}

// orphaned reports whether the children have all lost their references to the parent.
// That is the only trace of an orphaning delete once the collector has done its part.
func (op *operation) orphaned(children []*member) bool {
	lost := false
	for _, m := range children {
		_, neverHadOne := m.live.GetAnnotations()[childset.ParentAnnotation]
		switch {
		case neverHadOne || !object.WrittenBy(m.live, op.manager):
		case object.ControlledBy(m.live, op.childSet.parent):
			return false
		case metav1.GetControllerOfNoCopy(m.live) == nil:
			lost = true
		}
	}
	return lost
}

func (g *gate) detachFromParent(ctx context.Context, members []*member) error {
	if g.op.options.dryRun {
		return nil
	}
	g.op.each(members, func(m *member) {
		// Without the annotation, the next call would take this for an orphaning delete.
		mention := map[string]any{"annotations": map[string]string{childset.ParentAnnotation: g.op.childSet.mention()}}
		err := g.op.patchMetadata(ctx, m, bookkeeper, mention)
		if err == nil {
			_, err = g.detach(ctx, m, sets.New(g.op.childSet.parent.GetUID()))
		}
		m.fail(err)
	})
	return failures(members)
}

// allGone reports whether no finalizer holds any of the members.
func (op *operation) allGone(ctx context.Context, deleted []*member) (bool, error) {
	if op.options.dryRun {
		return false, nil
	}
	op.each(deleted, func(m *member) { m.fail(op.readAgain(ctx, m)) })
	remains := func(m *member) bool { return m.live != nil && m.live.GetUID() == m.uid }
	return !slices.ContainsFunc(deleted, remains), failures(deleted)
}
