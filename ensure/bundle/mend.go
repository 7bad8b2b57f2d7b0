package bundle

import (
	"context"
	"regexp"
	"slices"
	"strings"
	"sync"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/kubekeep/kubekeep/internal/await"
	"github.com/kubekeep/kubekeep/internal/batch"
	"github.com/kubekeep/kubekeep/internal/resource"
	"github.com/kubekeep/kubekeep/internal/tree"
)

// A bundle's own webhook, when broken, refuses the very release that mends or drops
// it. So such a refusal does not stop the stages, and is tried again after them.

// refusalText finds, in the API server's words, the webhook or the policy and
// binding that refused a request. There is no cause type for them.
var refusalText = regexp.MustCompile(`(?:failed calling|admission) webhook "([^"]+)"|AdmissionPolicy '([^']+)'(?: with binding '([^']+)')?`)

// ownAdmission knows the bundle's webhook configurations and admission policies. It
// reads them at the first refusal, and is safe for concurrent use.
type ownAdmission struct {
	given []*member
	read  sync.Once
	// byName holds the members under each name by which a refusal may give them.
	byName map[string][]identity
}

// refusers returns the members that err says have refused a request.
func (op *operation) refusers(ctx context.Context, err error) []identity {
	if err == nil {
		return nil
	}
	match := refusalText.FindStringSubmatch(err.Error())
	if match == nil {
		return nil
	}
	op.admission.read.Do(func() { op.admission.byName = op.readAdmission(ctx) })
	var found []identity
	for _, name := range match[1:] {
		found = append(found, op.admission.byName[name]...)
	}
	return found
}

func (op *operation) readAdmission(ctx context.Context) map[string][]identity {
	var members []*member
	for _, m := range op.admission.given {
		members = append(members, op.newMember(m.place, m.name()))
	}
	where := op.record.places.where(func(at resource.Place) bool { return tierOf(at.GroupVersionKind) == webhooks })
	found := op.read(ctx, where.with(placesOf(members)).listings(resource.Unstructured), members)
	byName := map[string][]identity{}
	for _, m := range append(members, found.others...) {
		live, exists := m.live.(*unstructured.Unstructured)
		if !exists {
			continue
		}
		if !strings.HasSuffix(m.place.Kind, "WebhookConfiguration") {
			byName[m.name()] = append(byName[m.name()], m.identity())
		}
		for _, webhook := range tree.List(live.Object["webhooks"]) {
			name, _ := tree.Map(webhook)["name"].(string)
			byName[name] = append(byName[name], m.identity())
		}
	}
	return byName
}

func (op *operation) refusedByOwnAdmission(ctx context.Context, err error) bool {
	return len(op.refusers(ctx, err)) > 0
}

// mayRetry reports whether a later stage may remove the cause of err. Nothing says
// who runs a conversion webhook, so any may be the bundle's.
func (in *install) mayRetry(ctx context.Context, err error) bool {
	return err != nil && (strings.Contains(err.Error(), "conversion webhook for") || in.refusedByOwnAdmission(ctx, err))
}

// retryRefused gives the refused members of a wave another turn: once the webhooks are
// written or pruned, and again once the changed workloads are ready, if the call
// waits for that.
func (in *install) retryRefused(ctx context.Context, wave []*member) error {
	refused := func() []*member {
		return filter(wave, func(m *member) bool { return in.mayRetry(ctx, m.change.Err) })
	}
	members := refused()
	if len(members) == 0 || in.options.dryRun {
		return nil
	}
	var refusals []error
	for _, m := range members {
		refusals = append(refusals, m.change.Err)
	}
	dropped, err := in.dropRefusers(ctx, refusals...)
	if err != nil {
		return err
	}
	reconfigured := dropped || slices.ContainsFunc(inTiers(in.located, definitions, webhooks), (*member).written)
	in.writeAgain(ctx, members, reconfigured)

	members = refused()
	backends := filter(inTiers(in.located, workloads), func(m *member) bool { return m.written() && m.job.Settings.Ready != nil })
	if len(members) == 0 || len(backends) == 0 {
		return nil
	}
	if in.awaitReady(ctx, backends, askedFor) != nil {
		return errStageFailed
	}
	if err := in.reclaim(ctx); err != nil {
		return err
	}
	in.writeAgain(ctx, members, true)
	return nil
}

// mendFromLaterWaves is for a wave that the bundle's own webhook refuses. It writes, out of
// turn, the existing webhook configurations of the later waves. Their workloads must wait:
// nothing says which is the webhook's, and the others depend on this wave.
func (in *install) mendFromLaterWaves(ctx context.Context, members []*member) {
	refused := filter(members, func(m *member) bool { return in.refusedByOwnAdmission(ctx, m.change.Err) })
	if in.options.dryRun || len(refused) == 0 {
		return
	}
	menders := filter(in.located, func(m *member) bool { return m.undecided() && m.mayMendOutOfTurn() })
	if in.writeStages(ctx, menders) == nil && slices.ContainsFunc(menders, (*member).written) {
		in.writeAgain(ctx, refused, true)
	}
}

func (m *member) mayMendOutOfTurn() bool { return m.tier == webhooks && m.live != nil }

// writableWithoutWaiting returns the members up to the first wave that is not in place and
// ready, and those after it that may mend a webhook.
func (in *install) writableWithoutWaiting() (writable []*member) {
	blocked := false
	for _, members := range in.byWave() {
		if blocked {
			members = filter(members, (*member).mayMendOutOfTurn)
		}
		writable = append(writable, filter(members, func(m *member) bool { return !in.isLate(m) })...)
		blocked = blocked || slices.ContainsFunc(members, (*member).blocksNextWave)
	}
	return writable
}

// blocksNextWave goes by the plan.
func (m *member) blocksNextWave() bool {
	if m.inSync == "" || m.readErr != nil {
		return true
	}
	if m.leftAlone {
		return false
	}
	pending, err := m.line().readiness()
	return pending != "" || err != nil
}

// writeAgain keeps trying for a few seconds if something has just been mended.
func (in *install) writeAgain(ctx context.Context, members []*member, mended bool) {
	for _, tiers := range writeOrder() {
		in.each(inTiers(members, tiers...), func(m *member) {
			m.inSync = ""
			m.mustRead = true
			in.writeOne(ctx, m, func(err error) bool { return mended && in.mayRetry(ctx, err) })
			if !m.failed() {
				in.announce(m)
			}
		})
	}
}

// dropRefusers prunes, ahead of the rest, the webhooks that gave these refusals and
// are no longer given.
func (in *install) dropRefusers(ctx context.Context, refusals ...error) (dropped bool, err error) {
	if !in.options.prune {
		return false, nil
	}
	deleted, err := in.stale.removeRefusers(ctx, refusals...)
	in.unblocked = append(in.unblocked, deleted...)
	return len(deleted) > 0, err
}

func (g *gate) removeRefusers(ctx context.Context, refusals ...error) (deleted []*member, err error) {
	refusers := sets.New[identity]()
	for _, refusal := range refusals {
		refusers.Insert(g.op.refusers(ctx, refusal)...)
	}
	stage := filter(g.targets, func(m *member) bool { return m.undecided() && refusers.Has(m.identity()) })
	err = g.removeStage(ctx, stage)
	return filter(stage, (*member).deleted), err
}

// mend is for a bundle whose own webhook refuses the parent, so that no call can
// claim it. It writes only to places that the parent already records.
func (in *install) mend(ctx context.Context, refusal error) (changed bool, err error) {
	if in.options.dryRun {
		return false, nil
	}
	recorded := filter(in.writableWithoutWaiting(), func(m *member) bool {
		_, known := in.record.places[scopeOf(m.place)]
		return known && !m.runsOnce() // nothing could record its run
	})
	err = in.claim.fence.waive(func() error {
		if in.writeStages(ctx, recorded) != nil {
			return batch.Join(failures(recorded), await.Reason(ctx))
		}
		changed, err = in.dropRefusers(ctx, refusal)
		return err
	})
	return changed || slices.ContainsFunc(recorded, (*member).written), err
}
