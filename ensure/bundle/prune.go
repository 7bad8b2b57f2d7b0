package bundle

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/kubekeep/kubekeep/internal/apply"
	"github.com/kubekeep/kubekeep/internal/kinds"
	"github.com/kubekeep/kubekeep/internal/resource"
)

func (in *install) pruneStale(ctx context.Context) (err error) {
	if in.pruned, err = in.findStale(ctx); err != nil {
		return fmt.Errorf("prune: %w", err)
	}
	inUse := sets.New(identity{kind: kinds.Namespace, name: in.id.Namespace})
	for _, at := range in.wanted {
		inUse.Insert(identity{kind: kinds.Namespace, name: at.Namespace}, identity{kind: kinds.CRD, name: at.Plural + "." + at.Group})
	}
	for _, m := range in.pruned {
		if inUse.Has(m.identity()) {
			in.keep(m, "the bundle still has objects in it")
		}
	}
	in.spareData(in.pruned)
	if err := in.remove(ctx, in.pruned); err != nil || in.dryRun {
		return err
	}
	remaining := maps.Clone(in.wanted)
	for _, m := range in.pruned {
		if m.Action == Kept {
			remaining[scopeOf(m.place)] = cmp.Or(remaining[scopeOf(m.place)], m.place)
		}
	}
	return in.shrink(ctx, remaining)
}

// findStale returns the members that are no longer wanted.
func (in *install) findStale(ctx context.Context) ([]*member, error) {
	wanted, uids := make(sets.Set[identity], len(in.members)), make(sets.Set[types.UID], len(in.members))
	for _, m := range in.members {
		wanted.Insert(m.identity())
		uids.Insert(m.outcome.Object.GetUID()) // some kinds are served by two groups
	}
	uids.Delete("")
	isWanted := func(at resource.Place, obj apply.Object) bool {
		return wanted.Has(identity{at.GroupKind(), at.Namespace, obj.GetName()}) || uids.Has(obj.GetUID())
	}
	// The first listing may be minutes old, so it only tells where to look again.
	suspect, names, count := places{}, map[scope][]string{}, 0
	for s, at := range in.parent.places {
		l := in.listed[s]
		if l == nil {
			if _, wasThere := in.recorded[s]; wasThere {
				suspect[s] = at
			}
			continue
		}
		for _, obj := range l.objects {
			if !isWanted(at, obj) && apply.WrittenBy(obj, in.manager) {
				suspect[s], names[s], count = at, append(names[s], obj.GetName()), count+1
			}
		}
	}
	listings := suspect.listings(resource.Metadata)
	for _, l := range listings {
		if in.getsBeatList(l.place, count) {
			l.only = names[scopeOf(l.place)]
		}
	}
	members, err := in.survey(ctx, listings)
	if err != nil {
		return nil, err
	}
	return slices.DeleteFunc(members, func(m *member) bool { return isWanted(m.place, m.live) }), nil
}

// shrink drops the places that are not in keep and hold no member. If keep is
// nil and no place is left, it deletes the parent.
func (op *operation) shrink(ctx context.Context, keep places) error {
	if op.parent.stored == nil {
		return nil
	}
	dropped := maps.Clone(op.parent.places)
	maps.DeleteFunc(dropped, func(s scope, _ resource.Place) bool { _, kept := keep[s]; return kept })
	occupied, err := op.occupied(ctx, dropped)
	if err != nil {
		return err
	}
	next := maps.Clone(op.parent.places)
	maps.DeleteFunc(dropped, func(s scope, _ resource.Place) bool { _, stays := occupied[s]; return stays })
	maps.DeleteFunc(next, func(s scope, _ resource.Place) bool { _, goes := dropped[s]; return goes })
	switch {
	case keep == nil && len(next) == 0:
		err = op.parent.remove(ctx)
	case len(dropped) > 0:
		err = op.parent.write(ctx, next, nil)
	}
	if op.parent.overtaken(err) { // recording too much is harmless
		return nil
	}
	if err != nil {
		return op.parent.fail("shrink", err)
	}
	// Another process may have added a member to a place while it was still recorded.
	if occupied, err = op.occupied(ctx, dropped); err != nil || len(occupied) == 0 {
		return err
	}
	return op.parent.grow(ctx, occupied, nil)
}

// occupied returns the places that hold a member which is not being deleted.
func (op *operation) occupied(ctx context.Context, among places) (places, error) {
	members, err := op.survey(ctx, among.listings(resource.Metadata))
	found := places{}
	for _, m := range members {
		if m.live.GetDeletionTimestamp() == nil {
			found[scopeOf(m.place)] = m.place
		}
	}
	return found, err
}
