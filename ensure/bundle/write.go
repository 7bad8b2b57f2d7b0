package bundle

import (
	"context"
	"slices"
	"sync/atomic"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/kubekeep/kubekeep/ensure"
	"github.com/kubekeep/kubekeep/internal/apply"
	"github.com/kubekeep/kubekeep/internal/await"
)

// write records the places in the parent, and then goes through the stages.
func (in *install) write(ctx context.Context) error {
	// The parent cannot exist before its own Namespace.
	home := slices.DeleteFunc(inTiers(in.members, namespaces), func(m *member) bool { return m.Name != in.id.Namespace || in.parent.stored != nil })
	if err := in.writeStage(ctx, home); err != nil {
		return err
	}
	var err error
	if !in.dryRun {
		err = in.parent.grow(ctx, in.wanted, nil)
	} else if len(home) == 0 || home[0].Action != ensure.Created {
		err = in.parent.grow(ctx, in.wanted, []string{metav1.DryRunAll})
	}
	if err != nil {
		return err
	}
	for _, tiers := range writeOrder() {
		stage := slices.DeleteFunc(inTiers(in.members, tiers...), func(m *member) bool { return m.Action != Skipped })
		if in.dryRun {
			in.markOffline(stage)
		}
		if slices.Contains(tiers, customResources) { // the stages since the CRDs' have given them time
			if err := in.awaitEstablished(ctx, inTiers(in.members, definitions)); err != nil {
				return err
			}
		}
		if err := in.writeStage(ctx, stage); err != nil {
			return err
		}
	}
	if in.dryRun || !slices.ContainsFunc(in.members, func(m *member) bool { return m.Action == ensure.Created }) {
		return nil
	}
	// Another process may have dropped a place while it was still empty.
	if err := in.parent.read(ctx); err != nil {
		return err
	}
	return in.parent.grow(ctx, in.wanted, nil)
}

// markOffline finds what the server cannot judge in a dry run, as it depends on
// a Namespace, a CRD, or a Pod's account or class that was not really written.
func (in *install) markOffline(stage []*member) {
	absent := map[string]bool{}
	for _, m := range inTiers(in.members, namespaces) {
		absent[m.Name] = m.Action == ensure.Created
	}
	newFoundations := slices.ContainsFunc(inTiers(in.members, foundations), func(m *member) bool { return m.Action == ensure.Created })
	for _, m := range stage {
		crd := in.definers[m.GVK]
		m.job.Offline = absent[m.Namespace] || m.GVK.Kind == "Pod" && newFoundations || crd != nil && (crd.Action == ensure.Created || len(crd.Changed) > 0)
	}
}

func (in *install) writeStage(ctx context.Context, stage []*member) error {
	requests := ctx
	if in.rollback { // a write that is cut off may still be stored, and could not be undone
		var cancel context.CancelFunc
		requests, cancel = outlasting(ctx, 10*time.Second)
		defer cancel()
	}
	var failed, stopped atomic.Bool
	in.each(stage, func(m *member) {
		if ctx.Err() != nil || in.rollback && failed.Load() {
			stopped.Store(true)
			return
		}
		if in.writeOne(requests, m); m.Err != nil {
			failed.Store(true)
		}
		in.announce(m)
	})
	if stopped.Load() && !failed.Load() {
		return await.Reason(ctx)
	}
	return failures(stage)
}

func (in *install) writeOne(ctx context.Context, m *member) {
	if metadataOnly(m.live) { // the memo settled it; the engine must never take it for the whole object
		m.Action, m.outcome = ensure.Unchanged, apply.Outcome{Action: ensure.Unchanged, Object: m.live}
		return
	}
	// Established does not mean that every API server serves the kind yet.
	if in.definers[m.GVK] != nil && m.job.Retriable == nil && !in.dryRun {
		m.job.Backoff, m.job.Retriable = wait.Backoff{Steps: 9, Duration: 40 * time.Millisecond, Factor: 2}, apply.IsUnserved
	}
	var err error
	m.outcome, err = m.job.Run(ctx, apply.Sighting{Known: m.seen, Object: m.live})
	m.Action, m.Changed = m.outcome.Action, m.outcome.ChangedPaths()
	if m.fail(err); in.dryRun {
		m.Diff = renderDiff(m.ref(), m.outcome.Changes)
	}
}

// outlasting returns a context that ends some time after ctx does.
func outlasting(ctx context.Context, grace time.Duration) (context.Context, context.CancelFunc) {
	later, cancel := context.WithCancel(context.WithoutCancel(ctx))
	stop := context.AfterFunc(ctx, func() {
		_ = await.Sleep(later, grace)
		cancel()
	})
	return later, func() { stop(); cancel() }
}
