package bundle

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/kubekeep/kubekeep/ensure"
	"github.com/kubekeep/kubekeep/internal/apply"
	"github.com/kubekeep/kubekeep/internal/await"
	"github.com/kubekeep/kubekeep/internal/batch"
	"github.com/kubekeep/kubekeep/internal/kinds"
	"github.com/kubekeep/kubekeep/internal/object"
	"github.com/kubekeep/kubekeep/internal/remote"
)

// write goes through the waves and waits for readiness.
func (in *install) write(ctx context.Context) error {
	err := in.writeWaves(ctx)
	in.allWritten = err == nil && failures(in.members) == nil
	for _, m := range filter(in.members, (*member).failed) {
		in.announce(m)
	}
	if in.allWritten {
		return in.awaitReady(ctx, in.located, askedFor)
	}
	if errors.Is(err, errStageFailed) || errors.Is(err, errHeldBack) {
		err = nil
	}
	return batch.Join(failures(in.members), err)
}

// errStageFailed stands for the errors of a stage's members.
var errStageFailed = errors.New("a member has failed")

func (in *install) writeStages(ctx context.Context, members []*member) error {
	for _, tiers := range writeOrder() {
		stage := filter(inTiers(members, tiers...), (*member).undecided)
		if in.options.dryRun {
			in.markOffline(stage)
		}
		if slices.Contains(tiers, customResources) { // the stages since the CRDs' have given them time
			if err := in.awaitEstablished(ctx, members); err != nil {
				return errStageFailed
			}
			if !in.mayWait() {
				stage = filter(stage, in.isServed)
			}
		}
		if err := in.writeStage(ctx, stage); err != nil {
			return err
		}
	}
	return nil
}

// isServed is false for a member whose CRD is a member that is not yet established.
func (in *install) isServed(m *member) bool {
	crd := in.crds[m.place.GroupVersionKind]
	if crd == nil || crd.job.Settings.DryRun {
		return true
	}
	pending, err := crd.line().Pending()
	return pending == "" && err == nil
}

// markOffline finds what the server cannot judge in a dry run, as it depends on
// a Namespace, a CRD, or a Pod's account or class that was not really written.
func (in *install) markOffline(stage []*member) {
	created := func(m *member) bool { return m.change.Action == ensure.Created }
	newNamespaces := sets.New[string]()
	for _, m := range filter(inTiers(in.located, namespaces), created) {
		newNamespaces.Insert(m.name())
	}
	newFoundations := slices.ContainsFunc(inTiers(in.located, foundations), created)
	for _, m := range stage {
		crd := in.crds[m.place.GroupVersionKind]
		newSchema := crd != nil && (created(crd) || len(crd.change.Changed) > 0)
		podNeedsThem := newFoundations && m.place.GroupKind() == kinds.Pod
		if newNamespaces.Has(m.place.Namespace) || newSchema || podNeedsThem {
			m.job.Offline = true
		}
	}
}

func (in *install) writeStage(ctx context.Context, stage []*member) error {
	var failed, interrupted, superseded atomic.Bool
	in.each(stage, func(m *member) {
		if superseded.Load() || (in.options.rollback && failed.Load()) {
			return
		}
		if ctx.Err() != nil {
			interrupted.Store(true)
			return
		}
		in.writeOne(ctx, m, nil)
		if errors.Is(m.change.Err, ErrSuperseded) {
			superseded.Store(true)
		}
		if m.isBlockedBy(m.change.Err) {
			m.putOff()
			return
		}
		if in.mayRetry(ctx, m.change.Err) {
			return
		}
		if m.failed() && !in.failsAlone(m) {
			failed.Store(true)
		}
		in.announce(m)
	})
	switch {
	case failed.Load():
		return errStageFailed
	case interrupted.Load():
		return await.Reason(ctx)
	}
	return nil
}

// failsAlone reports whether a member's failure lets the later stages go on: it
// cannot be read, or it or what holds it is being deleted.
func (in *install) failsAlone(m *member) bool {
	err := m.change.Err
	crd := in.crds[m.place.GroupVersionKind]
	return m.readErr != nil || errors.Is(err, ensure.ErrTerminating) ||
		apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause) || (crd != nil && crd.failed())
}

// writeOne brings one member in line. For a few seconds it repeats a write whose
// error lagging accepts. A nil lagging means that this is the member's first turn.
func (in *install) writeOne(ctx context.Context, m *member, lagging func(error) bool) {
	if m.readErr != nil && m.dependsOnRead() {
		m.fail(fmt.Errorf("get: %w", m.readErr))
		return
	}
	crd := in.crds[m.place.GroupVersionKind]
	if crd != nil && crd.outcome.Action == ensure.Recreated && !m.leftAlone { // its resources went with it
		m.inSync = ""
		m.mustRead = true
	}
	outcome := apply.Outcome{Action: m.inSync, Object: m.live}
	var err error
	if m.inSync == "" {
		if err = in.finishBody(m); err == nil {
			outcome, err = in.runJob(ctx, m, lagging)
		}
	}
	m.noteOutcome(outcome)
	if err == nil {
		m.live = outcome.Object
		m.readErr = nil
		err = in.mark(ctx, m)
	}
	m.fail(err)
	if _, kept := errors.AsType[keptError](err); kept {
		m.change.Action = Kept
	}
	if in.options.dryRun {
		m.change.Diff = renderDiff(m.ref(), m.outcome.Changes)
	}
}

// noteOutcome keeps what an earlier turn of the same call did, if this one did nothing.
func (m *member) noteOutcome(outcome apply.Outcome) {
	outcome.Unconfirmed = outcome.Unconfirmed || m.outcome.Unconfirmed
	didNothing := outcome.Action != ensure.Created && outcome.Before == nil
	switch {
	case m.outcome.Action == ensure.Created && outcome.Action == ensure.Updated:
		m.outcome.Object = outcome.Object
	case !m.written() || !didNothing:
		m.outcome = outcome
	}
	m.change.Action = m.outcome.Action
	m.change.Changed = m.outcome.ChangedPaths()
	m.change.Err = nil
}

func (in *install) runJob(ctx context.Context, m *member, lagging func(error) bool) (apply.Outcome, error) {
	job := m.job
	job.Settings = new(*m.job.Settings)
	in.replaceIfRerun(m, &job)
	job.Gate = func(ctx context.Context, live object.Object) error { return in.allowRecreate(ctx, m, live) }
	if retriable := job.Settings.Retriable; retriable != nil {
		// The caller's retries must not hold up the stages that may mend a webhook.
		job.Settings.Retriable = func(err error) bool {
			later := lagging == nil && in.mayRetry(ctx, err)
			return !later && !errors.Is(err, ErrSuperseded) && retriable(err)
		}
	}
	requests := ctx
	if in.options.rollback { // a write that is cut off may still be stored, and could not be undone
		var cancel context.CancelFunc
		requests, cancel = withGrace(ctx, 10*time.Second)
		defer cancel()
	}
	outcome, err := job.Run(requests, apply.LastRead{Known: !m.mustRead, Object: m.live})
	for backoff := catchUp(); err != nil && backoff.Steps > 0 && !job.Settings.DryRun; {
		worthRepeating := in.schemaLags(m, err) || (lagging != nil && lagging(err))
		if !worthRepeating || await.Sleep(ctx, backoff.Step()) != nil {
			break
		}
		outcome, err = job.Run(requests, apply.LastRead{})
	}
	return outcome, err
}

// schemaLags reports whether err may come from an API server that does not yet
// serve the member's CRD as the bundle has it. Established does not show that.
func (in *install) schemaLags(m *member, err error) bool {
	crd := in.crds[m.place.GroupVersionKind]
	if crd == nil || crd.failed() {
		return false
	}
	byOldSchema := await.IsSchemaRefusal(err) || apierrors.IsInvalid(err)
	return remote.IsUnserved(err) || (byOldSchema && crd.outcome.Action == ensure.Updated)
}

// withGrace returns a context that ends some time after ctx does.
func withGrace(ctx context.Context, grace time.Duration) (context.Context, context.CancelFunc) {
	later, cancel := context.WithCancel(context.WithoutCancel(ctx))
	stop := context.AfterFunc(ctx, func() {
		_ = await.Sleep(later, grace)
		cancel()
	})
	return later, func() {
		stop()
		cancel()
	}
}
