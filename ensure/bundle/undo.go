package bundle

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubekeep/kubekeep/ensure"
	"github.com/kubekeep/kubekeep/internal/apply"
	"github.com/kubekeep/kubekeep/internal/batch"
	"github.com/kubekeep/kubekeep/internal/resource"
)

// detached returns a context for undoing the writes to n objects, which works
// after ctx has ended. It allows for a client limited to five requests a second.
func detached(ctx context.Context, n int) (context.Context, context.CancelFunc) {
	return context.WithTimeout(context.WithoutCancel(ctx), 30*time.Second+time.Duration(n)*time.Second)
}

// rollBack undoes the writes of a failed call, in reverse.
func (in *install) rollBack(ctx context.Context) error {
	written := slices.DeleteFunc(slices.Clone(in.members), func(m *member) bool {
		return m.job.DryRun || !m.outcome.Unconfirmed && m.Action != ensure.Created && m.outcome.Before == nil
	})
	err := in.undo(ctx, written, in.recorded, func(m *member, err error) {
		if m.Undone = err == nil; err != nil {
			m.Err = errors.Join(m.Err, fmt.Errorf("not undone: %w", err))
		}
		in.announce(m)
	})
	if err != nil {
		return fmt.Errorf("roll back: %w", err)
	}
	return nil
}

// cleanup returns the function that deletes what this call created. It holds on
// to their names and UIDs only.
func (in *install) cleanup(ctx context.Context) ensure.Cleanup {
	var created []*member
	for _, m := range in.members {
		if m.Action == ensure.Created && !m.Undone && !m.job.DryRun {
			slim := newMember(m.place, m.Name)
			slim.Action, slim.outcome.Object = m.Action, &metav1.PartialObjectMetadata{ObjectMeta: metav1.ObjectMeta{UID: m.outcome.Object.GetUID()}}
			slim.tier, created = m.tier, append(created, slim)
		}
	}
	if len(created) == 0 && (in.recorded != nil || in.parent.stored == nil) {
		return apply.NoCleanup
	}
	op, recorded := in.operation, in.recorded
	return apply.UntilSuccess(func() error { return wrap("clean up", op.id, op.undo(ctx, created, recorded, func(*member, error) {})) })
}

// undo reverses each member's write and goes on past failures. Then it takes the
// parent back towards what it had recorded.
func (op *operation) undo(ctx context.Context, written []*member, recorded places, settle func(*member, error)) error {
	ctx, cancel := detached(ctx, len(written))
	defer cancel()
	var errs []error
	for _, t := range deleteOrder() {
		stage := inTiers(written, t)
		results := make([]error, len(stage))
		batch.Each(len(stage), op.concurrency, func(i int) { results[i] = op.undoOne(ctx, stage[i]) })
		if t == customResources {
			op.letOperatorsFinish(ctx, stage, results)
		}
		for i, m := range stage {
			if settle(m, results[i]); results[i] != nil {
				errs = append(errs, fmt.Errorf("%s: %w", m.ref(), results[i]))
			}
		}
	}
	err := op.parent.read(ctx)
	if err == nil {
		err = op.shrink(ctx, recorded)
	}
	if !apierrors.IsForbidden(err) { // without the right to list, or in a Namespace that is going, the record stays
		errs = append(errs, err)
	}
	return batch.Join(errs...)
}

// letOperatorsFinish waits for the custom resources just deleted. It gives up
// early, as the operator may be the very thing that failed to start.
func (op *operation) letOperatorsFinish(ctx context.Context, stage []*member, results []error) {
	ctx, cancel := context.WithTimeout(ctx, 15*time.Second)
	defer cancel()
	going := make([]*member, len(stage))
	for i, m := range stage {
		if going[i] = newMember(m.place, m.Name); m.Action == ensure.Created && results[i] == nil {
			going[i].Action, going[i].live = Deleted, m.outcome.Object
		}
	}
	if op.awaitGone(ctx, going) != nil {
		for i, m := range going {
			results[i] = errors.Join(results[i], m.Err)
		}
	}
}

func (op *operation) undoOne(ctx context.Context, m *member) error {
	client := op.cluster.api.Client(m.place, resource.Unstructured)
	switch m.Action {
	case ensure.Created:
		_, err := apply.Delete(ctx, client, m.Name, apply.Deletion{UID: m.outcome.Object.GetUID()})
		return err
	case ensure.Updated:
		job := m.job
		job.Client = client
		return job.Restore(ctx, m.outcome)
	case ensure.Recreated:
		return errors.New("the object that it replaced is gone")
	}
	return errors.New("a write got no answer, and may have been stored")
}
