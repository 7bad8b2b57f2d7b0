package bundle

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/kubekeep/kubekeep/internal/apply"
	"github.com/kubekeep/kubekeep/internal/await"
	"github.com/kubekeep/kubekeep/internal/resource"
)

// Delete deletes the bundle's members and then its parent. It succeeds if there
// is no such bundle.
//
// Webhooks go first. Custom resources go next and are awaited, so that their
// operator can still finalize them. Without [AllowDataLoss], Namespaces, CRDs and
// volumes are reported as [Kept]; the same ID can install over them again.
func Delete(ctx context.Context, cluster *Cluster, id ID, opts ...Option) (Report, error) {
	op, err := newOperation(cluster, id, opts)
	if err != nil {
		return Report{}, wrap("delete", id, err)
	}
	members, err := op.uninstall(ctx)
	return reportOn(members), wrap("delete", id, err)
}

func (op *operation) uninstall(ctx context.Context) ([]*member, error) {
	if err := op.parent.read(ctx); err != nil {
		return nil, err
	}
	members, err := op.survey(ctx, op.parent.places.listings(resource.Metadata))
	if op.parent.stored == nil {
		members, err = op.homeNamespace(ctx)
	}
	if err != nil {
		return nil, err
	}
	op.spareData(members)
	if err := op.remove(ctx, members); err != nil || op.dryRun || op.parent.stored == nil {
		return members, err
	}
	return members, op.parent.fail("delete", op.parent.remove(ctx))
}

// homeNamespace finds the one member that can be written before the parent.
func (op *operation) homeNamespace(ctx context.Context) ([]*member, error) {
	at := resource.Place{GroupVersionKind: corev1.SchemeGroupVersion.WithKind("Namespace"), Plural: "namespaces"}
	live, err := apply.Find(ctx, op.cluster.api.Client(at, resource.Typed), op.id.Namespace)
	if apierrors.IsForbidden(err) {
		return nil, nil
	}
	if err != nil {
		return nil, fmt.Errorf("get Namespace %s: %w", op.id.Namespace, err)
	}
	if live == nil {
		return nil, nil
	}
	return op.appendMembers(nil, at, []apply.Object{live}), nil
}

func (op *operation) keep(m *member, reason string) {
	m.Action, m.Reason = Kept, reason
	op.announce(m)
}

func (op *operation) spareData(members []*member) {
	for _, m := range members {
		if m.Action == Skipped && !op.allowDataLoss && apply.HoldsData(m.GVK, m.live) {
			op.keep(m, "deleting it would lose data")
		}
	}
}

// remove deletes, by UID and in order, the members that are not yet settled.
func (op *operation) remove(ctx context.Context, members []*member) error {
	left := slices.DeleteFunc(slices.Clone(members), func(m *member) bool { return m.Action != Skipped })
	var unawaited []*member
	for _, t := range deleteOrder() {
		stage := inTiers(left, t)
		left = slices.DeleteFunc(left, func(m *member) bool { return m.tier == t })
		op.each(stage, func(m *member) {
			if ctx.Err() == nil {
				op.removeOne(ctx, m)
			}
		})
		if err := failures(stage); err != nil || slices.ContainsFunc(stage, func(m *member) bool { return m.Action == Skipped }) {
			return cmp.Or(err, await.Reason(ctx))
		}
		if op.dryRun {
			continue
		}
		if needsOperator := t == customResources || t == definitions; !needsOperator || len(left) == 0 {
			unawaited = append(unawaited, stage...)
		} else if err := op.awaitGone(ctx, stage); err != nil {
			return err
		}
	}
	if op.waitGone {
		return op.awaitGone(ctx, unawaited)
	}
	return nil
}

func (op *operation) removeOne(ctx context.Context, m *member) {
	if m.Action = Deleted; !op.dryRun {
		if _, err := apply.Delete(ctx, op.cluster.api.Client(m.place, resource.Typed), m.Name, apply.Deletion{UID: m.live.GetUID()}); err != nil {
			m.fail(fmt.Errorf("delete: %w", err))
		}
	}
	op.announce(m)
}
