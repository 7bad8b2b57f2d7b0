package bundle

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/kubekeep/kubekeep/internal/await"
	"github.com/kubekeep/kubekeep/internal/batch"
	"github.com/kubekeep/kubekeep/internal/kinds"
	"github.com/kubekeep/kubekeep/internal/object"
	"github.com/kubekeep/kubekeep/internal/ready"
	"github.com/kubekeep/kubekeep/internal/remote"
	"github.com/kubekeep/kubekeep/internal/resource"
)

// maxWatches bounds how many places one call watches at a time.
const maxWatches = 64

var errOtherFailed = errors.New("another object failed")

// awaited holds what each of some members is waiting for.
type awaited map[*member]await.Pending

// awaitAll waits with one watch for each place, and gives each member its error.
// The first failure ends every wait.
func (op *operation) awaitAll(ctx context.Context, waits awaited, form resource.Form) {
	op.waits++
	byPlace := map[resource.Place][]*member{}
	for m := range waits {
		byPlace[m.place] = append(byPlace[m.place], m)
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	where := slices.Collect(maps.Keys(byPlace))
	batch.Each(len(where), maxWatches, func(i int) {
		members := byPlace[where[i]]
		checks := make(map[string]await.Pending, len(members))
		for _, m := range members {
			checks[m.name()] = waits[m]
		}
		client := op.cluster.api.Client(where[i], form)
		list := func(ctx context.Context) (runtime.Object, error) { return client.List(ctx, op.selector) }
		source := remote.Listed(client, metav1.ListOptions{LabelSelector: op.selector}, op.options.concurrency, list)
		failed := await.All(ctx, source, checks)
		for _, m := range members {
			if err := failed[m.name()]; err != nil && !errors.Is(err, errOtherFailed) {
				m.change.Err = fmt.Errorf("wait: %w", err)
				cancel(errOtherFailed)
			}
		}
	})
}

type readinessCheck = func(object.Object, schema.GroupVersionKind) (pending string, err error)

// askedFor returns the check that the options ask for, or nil.
func askedFor(m *member) readinessCheck {
	if m.job.Settings.Ready == nil {
		return nil
	}
	return checkOf(m)
}

// checkOf returns the member's own check, or else the usual one.
func checkOf(m *member) readinessCheck {
	if own := ownCheckOf(m); own != nil {
		return own
	}
	return ready.Check
}

func ownCheckOf(m *member) readinessCheck {
	switch {
	case m.job.Settings.ReadyType != nil:
		return m.job.Settings.Ready
	case m.hook.isHook() && m.place.GroupKind() == kinds.Pod:
		return ready.Finished
	}
	return nil
}

// addIfNotReady notes what the member waits for under this check, if there is one.
func (w awaited) addIfNotReady(m *member, check readinessCheck) {
	if check == nil || m.job.Settings.DryRun || m.leftAlone {
		return
	}
	pending, err := ready.Await(m.ref(), check, &m.live)
	if err != nil {
		m.change.Err = fmt.Errorf("wait: %w", err)
	} else if pending.State != "" {
		w[m] = pending
	}
}

// awaitReady first releases the claim: a fix must not queue behind a broken release.
func (in *install) awaitReady(ctx context.Context, members []*member, check func(*member) readinessCheck) error {
	if !in.mayWait() {
		return nil
	}
	waits := awaited{}
	for _, m := range members {
		waits.addIfNotReady(m, in.cluster.withClass(ctx, m, check(m)))
	}
	if err := failures(members); err != nil || len(waits) == 0 {
		return err
	}
	if err := in.yield(ctx); err != nil {
		return err
	}
	in.awaitAll(ctx, waits, resource.Typed)
	return failures(members)
}

// awaitEstablished waits for the CRDs among the members. They are all in the first wave.
func (in *install) awaitEstablished(ctx context.Context, members []*member) error {
	crds := filter(inTiers(members, definitions), func(m *member) bool {
		return !m.undecided() && !m.failed()
	})
	waits := awaited{}
	for _, m := range crds {
		waits.addIfNotReady(m, ready.Check)
	}
	if failures(crds) == nil && len(waits) > 0 && in.mayWait() {
		in.awaitAll(ctx, waits, resource.Typed)
	}
	return failures(crds)
}

// awaitGone waits for those of the members that were deleted.
func (g *gate) awaitGone(ctx context.Context, members []*member) error {
	members = filter(members, func(m *member) bool { return m.deleted() && m.live != nil })
	if len(members) == 0 || g.op.options.dryRun || !g.op.mayWait() {
		return nil
	}
	waits := awaited{}
	for _, m := range members {
		check := remote.Gone(m.uid)
		state, _ := check(m.live)
		waits[m] = await.Pending{State: state, Check: check}
	}
	if g.pruning {
		if err := g.op.yield(ctx); err != nil {
			return err
		}
	}
	g.op.awaitAll(ctx, waits, resource.Metadata)
	return failures(members)
}
