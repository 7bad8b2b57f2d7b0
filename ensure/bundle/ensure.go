package bundle

import (
	"context"
	"errors"
	"maps"
	"sync"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/kubekeep/kubekeep/ensure"
	"github.com/kubekeep/kubekeep/internal/apply"
	"github.com/kubekeep/kubekeep/internal/batch"
	"github.com/kubekeep/kubekeep/internal/resource"
)

// Ensure makes the cluster hold objects as the bundle id. They may be typed,
// unstructured or mixed, and in any order. The whole input is checked before the
// first write; a failure in one stage keeps the later ones from starting.
//
// The report is complete also beside an error. The cleanup is never nil; it
// deletes the objects that this call created, and nothing else.
func Ensure[T ensure.Object](ctx context.Context, cluster *Cluster, id ID, objects []T, opts ...Option) (Report, ensure.Cleanup, error) {
	op, err := newOperation(cluster, id, opts)
	if err != nil {
		return Report{}, apply.NoCleanup, wrap("ensure", id, err)
	}
	in := &install{
		operation: op, wanted: places{}, groups: map[resource.Place][]*member{},
		definers: map[schema.GroupVersionKind]*member{}, listed: map[scope]*listing{},
	}
	given := make([]ensure.Object, len(objects))
	for i, obj := range objects {
		given[i] = obj
	}
	err = wrap("ensure", id, in.run(ctx, given))
	return reportOn(in.members, in.pruned), in.cleanup(ctx), err
}

// install is one call of Ensure.
type install struct {
	*operation
	members []*member
	groups  map[resource.Place][]*member
	wanted  places
	// definers holds the members that are the CRDs of these kinds.
	definers map[schema.GroupVersionKind]*member
	listed   map[scope]*listing
	// recorded is what the parent held at first; it is nil if there was none.
	recorded places
	pruned   []*member
}

func (in *install) run(ctx context.Context, objects []ensure.Object) error {
	if len(objects) == 0 && in.prune {
		return errors.New("there are no objects, so Prune would delete every member; use Delete for that")
	}
	if err := in.identify(objects); err != nil {
		return err
	}
	defer in.recordEvents()
	if err := in.check(ctx); err != nil {
		return err
	}
	if in.parent.stored != nil {
		in.recorded = maps.Clone(in.parent.places)
	}
	err := in.write(ctx)
	if err == nil {
		err = in.awaitReady(ctx, in.members, func(m *member) *apply.Job { return &m.job })
	}
	switch {
	case err != nil && in.rollback && !in.dryRun:
		return batch.Join(err, in.rollBack(ctx))
	case err == nil && in.prune:
		return in.pruneStale(ctx)
	}
	return err
}

// check does all that comes before the first write.
func (in *install) check(ctx context.Context) error {
	if err := in.locate(ctx); err != nil {
		return err
	}
	in.group()
	if err := in.prepareAndRead(ctx); err != nil {
		return err
	}
	var tried sync.Map
	in.each(in.members, func(m *member) {
		// A CRD in the bundle may be about to add the very fields that the server lacks.
		m.fail(m.job.Preflight(ctx, m.live, func(outline string) bool {
			_, twin := tried.LoadOrStore(outline, nil)
			return !twin && in.definers[m.GVK] == nil
		}))
	})
	return failures(in.members)
}

func (in *install) recordEvents() {
	for _, m := range in.members {
		if m.job.Body != nil && m.Action != Skipped && !m.Undone {
			m.job.Record(m.outcome, failures([]*member{m}))
		}
	}
}
