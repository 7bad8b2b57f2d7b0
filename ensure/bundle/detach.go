package bundle

import (
	"context"
	"fmt"
	"slices"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/kubekeep/kubekeep/internal/kinds"
	"github.com/kubekeep/kubekeep/internal/resource"
)

// detachDependents takes from the other members each owner reference that leads to
// one of going, so that no member is left to the garbage collector. If that fails
// for a member that stays, its owners fail instead of going.
func (g *gate) detachDependents(ctx context.Context, going []*member) {
	if g.op.options.dryRun || len(going) == 0 {
		return
	}
	if g.found.cannotRead(holdsVolumes) {
		for _, m := range going {
			m.fail(fmt.Errorf("not deleted, as it may own a volume: %w", g.found.failure()))
		}
		return
	}
	uids := sets.New[types.UID]()
	for _, m := range going {
		uids.Insert(m.uid)
	}
	uids.Delete("") // on a fake, which would match any reference
	dependents := filter(slices.Concat(g.staying, g.targets), func(m *member) bool {
		return m.live != nil && len(m.live.GetOwnerReferences()) > 0 && !m.deleted()
	})
	var mu sync.Mutex
	held := map[types.UID]error{}
	g.op.each(dependents, func(m *member) {
		owners, err := g.detach(ctx, m, uids)
		// One that is to be deleted anyway needs no right to patch.
		if err == nil || (m.awaitsDelete() && apierrors.IsForbidden(err)) {
			return
		}
		mu.Lock()
		defer mu.Unlock()
		for uid := range owners {
			held[uid] = fmt.Errorf("not deleted, as %s would go with it: %w", m.ref(), err)
		}
	})
	for _, m := range going {
		m.fail(held[m.uid])
	}
}

func holdsVolumes(at resource.Place) bool {
	return at.GroupKind() == kinds.VolumeClaim || at.GroupKind() == kinds.Volume
}

// detach returns those of going that m depends on. Beside an error, it may still.
func (g *gate) detach(ctx context.Context, m *member, going sets.Set[types.UID]) (owners sets.Set[types.UID], err error) {
	err = g.op.untilNoConflict(ctx, m, func() error {
		if m.live == nil {
			return nil
		}
		owners = sets.New[types.UID]()
		var others []metav1.OwnerReference
		for _, ref := range m.live.GetOwnerReferences() {
			reached, err := g.reaches(ctx, m, ref, going)
			if err != nil {
				owners = going
				return err
			}
			owners = owners.Union(reached)
			if reached.Len() == 0 {
				others = append(others, ref)
			}
		}
		if owners.Len() == 0 {
			return nil
		}
		return g.op.patchMetadata(ctx, m, bookkeeper, map[string]any{"resourceVersion": m.live.GetResourceVersion(), "ownerReferences": others})
	})
	return owners, err
}

// reaches returns those of going that m's reference leads to. For a member that
// stays it also goes through owners that are no members, as far as it may read them.
func (g *gate) reaches(ctx context.Context, m *member, ref metav1.OwnerReference, going sets.Set[types.UID]) (sets.Set[types.UID], error) {
	if going.Has(ref.UID) {
		return sets.New(ref.UID), nil
	}
	// No child owns its own parent, so that needs no read.
	toParent := g.op.childSet != nil && ref.UID == g.op.childSet.parent.GetUID()
	if m.awaitsDelete() || toParent {
		return nil, nil
	}
	ancestors, err := g.owners.ancestors(ctx, m.place.Namespace, ref)
	if apierrors.IsForbidden(err) {
		err = nil
	}
	return ancestors.Intersection(going), err
}
