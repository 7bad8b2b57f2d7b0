package bundle

import (
	"cmp"
	"context"
	"slices"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/kubekeep/kubekeep/ensure"
	"github.com/kubekeep/kubekeep/internal/object"
)

// keptError is the gate's refusal of a recreate.
type keptError struct {
	reason string
	// dataLoss is set if AllowDataLoss would have permitted it.
	dataLoss bool
}

func (k keptError) Error() string {
	if k.dataLoss {
		return "not deleted: " + k.reason + "; pass AllowDataLoss to permit that"
	}
	return "not deleted: " + k.reason
}

func (k keptError) Is(target error) bool { return k.dataLoss && target == ensure.ErrDataLoss }

// recreateGate is the gate of a call's recreates, which run side by side. It has
// members of its own, read at the first recreate.
type recreateGate struct {
	mu   sync.Mutex
	gate *gate
}

func (in *install) readForRecreate(ctx context.Context) *gate {
	var given []*member
	for _, m := range in.located {
		given = append(given, in.newMember(m.place, m.name()))
	}
	found := in.read(ctx, in.record.places.with(in.wanted).impatientListings(ctx), given)
	// An Ensure needs no right to list; the given members were then read by name.
	found.listings = slices.DeleteFunc(found.listings, func(l *listing) bool { return apierrors.IsForbidden(l.err) })
	existing := filter(given, func(m *member) bool { return m.live != nil })
	g := in.newGate(append(existing, found.others...), nil, found)
	g.judgeAll(ctx)
	return g
}

// allowRecreate judges the delete of live, which the engine then makes for that
// very version. The write has already found that live is this bundle's to change.
func (in *install) allowRecreate(ctx context.Context, given *member, live object.Object) error {
	in.recreates.mu.Lock()
	defer in.recreates.mu.Unlock()
	if in.recreates.gate == nil {
		in.recreates.gate = in.readForRecreate(ctx)
	}
	g := in.recreates.gate

	m := in.foundMember(given.place, live)
	m.uid = live.GetUID()
	m.allowDataLoss = given.job.Settings.AllowDataLoss
	kept := keptError{reason: cmp.Or(g.claimedByOthers(live), g.needed().reason(m))}
	if kept.reason == "" {
		var err error
		if kept.reason, err = g.owners.holdsData(ctx, m); err != nil {
			return err
		}
		kept.dataLoss = true
	}
	if kept.reason != "" {
		given.change.Reason = kept.reason
		return kept
	}
	g.detachDependents(ctx, []*member{m})
	return m.change.Err
}
