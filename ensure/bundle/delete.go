package bundle

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/kubekeep/kubekeep/internal/await"
	"github.com/kubekeep/kubekeep/internal/resource"
)

// Delete deletes the bundle's members and then its parent. It succeeds if there is
// no such bundle, and looks for the members of one whose parent is gone. While
// another call writes to the bundle it waits, and gives [ErrBusy] if the context
// ends first.
//
// Webhooks go first. Custom resources go next and are awaited, so that their
// operator can still finalize them. What holds data, is marked to be kept or is no
// longer the bundle's own is reported as [Kept]. The parent then stays as their
// record, for a later Delete with [AllowDataLoss] or an install over them.
//
// Once a Delete has begun, the next [Ensure] is a first install, even if the Delete did
// not finish: install hooks and Jobs that run once run again.
func Delete(ctx context.Context, cluster *Cluster, id ID, opts ...Option) (Report, error) {
	op, err := newOperation(cluster, id, opts)
	if err == nil {
		err = op.options.checkRulesForDeleting(false)
	}
	if err != nil {
		err = wrap("delete", id, err)
		return Report{err: err}, err
	}
	un := &uninstall{operation: op, gate: &gate{}}
	defer cluster.lastCalls.begin(id)(nil)
	err = wrap("delete", id, un.run(ctx))
	return un.reportOn(slices.Concat(un.unblocked, un.gate.targets), err), err
}

// uninstall is one call of Delete.
type uninstall struct {
	*operation
	gate *gate
	// places is where the members are, whether or not a parent records it.
	places places
	// unblocked holds the webhooks that were deleted so that the parent could be claimed.
	unblocked []*member
}

func (un *uninstall) run(ctx context.Context) error {
	defer func() { _ = un.release(ctx, nil) }() // for a panic in Progress
	if err := un.begin(ctx, un); err != nil {
		return err
	}
	if err := un.gate.remove(ctx); err != nil {
		return un.endWith(ctx, err)
	}
	if err := un.release(ctx, un.markDeleted); err != nil {
		return err
	}
	if !un.record.exists() && !un.options.dryRun && !un.searchFailed {
		un.cluster.remains.Add(un.id, un.gate.remaining())
	}
	return nil
}

func (un *uninstall) markDeleted(r *record) {
	r.places = un.gate.remaining()
	r.markDeleted()
}

func (un *uninstall) plan(ctx context.Context) (work bool, err error) {
	un.places = un.record.places
	if !un.record.exists() {
		if un.places, err = un.search(ctx); err != nil {
			return false, err
		}
	}
	found := un.read(ctx, un.places.listings(resource.Metadata), nil)
	un.gate = un.newGate(found.others, nil, found)
	un.gate.judgeAll(ctx)
	atEnd := un.record
	if atEnd.exists() {
		un.markDeleted(&atEnd)
	}
	return un.gate.hasWork() || !atEnd.says(un.record), await.Reason(ctx)
}

func (un *uninstall) start(ctx context.Context) error {
	if un.options.dryRun {
		return nil
	}
	next := un.record
	next.places = un.places
	un.claim.forgetting = nil
	if !next.deleted {
		next = un.forgetIn(next, startingOver(un.tasksToDelete()))
	}
	err := un.takeClaim(ctx, next)
	noNamespace := apierrors.IsNotFound(err) || apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause)
	if noNamespace && !next.exists() { // no other call can claim the bundle either
		un.claim.fence.waived = true
		return nil
	}
	return err
}

func (un *uninstall) mend(ctx context.Context, refusal error) (changed bool, err error) {
	err = un.claim.fence.waive(func() error {
		un.unblocked, err = un.gate.removeRefusers(ctx, refusal)
		return err
	})
	un.gate.targets = filter(un.gate.targets, func(m *member) bool { return !slices.Contains(un.unblocked, m) })
	return len(un.unblocked) > 0, err
}
