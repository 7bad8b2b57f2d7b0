package bundle

import (
	"cmp"
	"context"
	"sync"

	"github.com/kubekeep/kubekeep/ensure"
	"github.com/kubekeep/kubekeep/internal/object"
	"github.com/kubekeep/kubekeep/internal/resource"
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

// allowRecreate judges the delete of live, which the engine then makes for that
// very version. The write has already found that live is this bundle's to change.
func (in *install) allowRecreate(ctx context.Context, given *member, live object.Object) error {
	in.recreates.mu.Lock()
	defer in.recreates.mu.Unlock()
	if in.recreates.gate == nil {
		found := in.read(ctx, in.record.places.listings(resource.Metadata), nil)
		in.recreates.gate = in.newGate(found.others, nil, found)
		in.recreates.gate.sift(ctx)
	}
	g := in.recreates.gate

	m := in.foundMember(given.place, live)
	m.uid = live.GetUID()
	m.allowDataLoss = given.allowDataLoss
	kept := keptError{reason: cmp.Or(g.claimedByOthers(live), g.needed().reason(m))}
	if kept.reason == "" {
		var err error
		if kept.reason, err = g.holdsData(ctx, m); err != nil {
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
