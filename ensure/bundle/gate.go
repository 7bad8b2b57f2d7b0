package bundle

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/kubekeep/kubekeep/internal/await"
	"github.com/kubekeep/kubekeep/internal/kinds"
	"github.com/kubekeep/kubekeep/internal/remote"
	"github.com/kubekeep/kubekeep/internal/resource"
)

// gate makes every delete of a member: for a prune, a Delete, a rollback and a
// cleanup. It judges the live object and deletes that very version, so whatever
// changes the object also has it judged again.
type gate struct {
	op *operation
	// targets are the members to delete unless there is a reason to keep them.
	targets []*member
	// staying are the bundle's other members.
	staying []*member
	// pruning means that the bundle stays. Its parent's Namespace must then stay too,
	// and a fix must not queue behind a finalizer.
	pruning bool

	// found is the read that they come from, made after so many waits.
	found  readResult
	waits  int
	owners *owners
}

// newGate leaves out the candidates that only inherited the member label.
func (op *operation) newGate(candidates, staying []*member, found readResult) *gate {
	g := &gate{op: op, staying: slices.Clip(staying), found: found, waits: op.waits, owners: newOwners(op)}
	g.addTargets(g.withoutChildren(candidates))
	return g
}

func (g *gate) addTargets(members []*member) {
	for _, m := range members {
		if m.uid == "" {
			m.uid = m.live.GetUID()
		}
		g.targets = append(g.targets, m)
	}
}

// spare is for members that turn out to be given after all, under another version.
func (g *gate) spare(members []*member) {
	given := sets.New[identity]()
	for _, m := range members {
		given.Insert(m.identity())
	}
	g.targets = filter(g.targets, func(m *member) bool { return !given.Has(m.identity()) })
	g.staying = append(g.staying, members...)
}

// awaitsDelete reports whether a gate has yet to delete the member.
func (m *member) awaitsDelete() bool { return m.uid != "" && m.undecided() }

func (m *member) deleted() bool { return m.change.Action == Deleted }

func (m *member) kept() bool { return m.change.Action == Kept }

func (g *gate) uids() sets.Set[types.UID] {
	uids := sets.New[types.UID]()
	for _, m := range g.targets {
		uids.Insert(m.uid)
	}
	return uids
}

// hasWork reports whether anything is left to delete.
func (g *gate) hasWork() bool { return slices.ContainsFunc(g.targets, (*member).undecided) }

// remaining returns the places that hold, or may hold, an object with the member label.
func (g *gate) remaining() places {
	left := filter(slices.Concat(g.staying, g.targets), func(m *member) bool {
		labelled := m.live != nil && m.live.GetLabels()[memberLabel] == g.op.applySet
		return !m.deleted() && (labelled || m.readErr != nil)
	})
	return g.found.unreadable().with(placesOf(left))
}

// judgeAll settles, without a write, the members that are kept or already going.
func (g *gate) judgeAll(ctx context.Context) {
	if len(g.targets) == 0 {
		return
	}
	for _, at := range deleteOrder(g.targets) {
		stage := filter(filter(g.targets, at.has), (*member).undecided)
		if len(stage) > 0 {
			needed := g.needed()
			g.op.each(stage, func(m *member) { g.judge(ctx, m, needed) })
		}
	}
}

// refresh reads the members again. A member that is new to the gate stays, unless
// it is from a place that could not be read before.
func (g *gate) refresh(ctx context.Context) {
	members := slices.Concat(g.staying, filter(g.targets, func(m *member) bool { return !m.deleted() }))
	unread := g.found.unreadable()
	g.found = g.op.reread(ctx, members)
	g.waits = g.op.waits
	g.owners = newOwners(g.op)
	known := g.uids()
	for _, m := range g.withoutChildren(g.found.others) {
		_, wasUnread := unread[scopeOf(m.place)]
		switch {
		case m.live.GetUID() != "" && known.Has(m.live.GetUID()):
		case wasUnread && g.pruning:
			g.addTargets([]*member{m})
		default:
			g.staying = append(g.staying, m)
		}
	}
	g.judgeAll(ctx)
}

// remove deletes the targets in order. A failure keeps the later stages
// from starting.
func (g *gate) remove(ctx context.Context) error {
	var unawaited []*member
	// A later read may show more, but too late for the order.
	first := g.found
	unread := func() error { return cmp.Or(g.found.failure(), first.failure()) }
	order := deleteOrder(g.targets)
	for i, at := range order {
		stage := filter(g.targets, at.has)
		if err := g.removeStage(ctx, stage); err != nil {
			return err
		}
		// Their operator, or their conversion webhook, must stay for what could not be read.
		if at.tier == customResources && (first.cannotRead(isCustom) || g.found.cannotRead(isCustom)) {
			return unread()
		}
		unawaited = append(unawaited, stage...)
		endsWave := i+1 < len(order) && order[i+1].wave != at.wave
		var err error
		switch {
		case !g.hasWork():
		case endsWave:
			err = g.awaitGone(ctx, unawaited)
			unawaited = nil
		case at.tier == customResources || at.tier == definitions: // they may need their operator
			err = g.awaitGone(ctx, stage)
			unawaited = unawaited[:len(unawaited)-len(stage)]
		}
		if err != nil {
			return err
		}
	}
	if g.op.options.waitGone {
		if err := g.awaitGone(ctx, unawaited); err != nil {
			return err
		}
	}
	return unread()
}

func isCustom(at resource.Place) bool { return !kinds.BuiltIn(at.GroupVersionKind) }

func (g *gate) removeStage(ctx context.Context, stage []*member) error {
	if slices.ContainsFunc(stage, (*member).undecided) {
		if err := g.op.reclaim(ctx); err != nil {
			return err
		}
		if g.waits != g.op.waits {
			g.refresh(ctx)
		}
		needed := g.needed()
		g.op.each(filter(stage, (*member).undecided), func(m *member) { g.judge(ctx, m, needed) })
		g.detachDependents(ctx, filter(stage, (*member).undecided))
		g.op.each(filter(stage, (*member).undecided), func(m *member) {
			if ctx.Err() == nil {
				g.removeOne(ctx, m, needed)
				g.op.announce(m)
			}
		})
	}
	for _, m := range stage {
		if m.undecided() {
			return cmp.Or(failures(stage), await.Reason(ctx))
		}
		g.op.announce(m)
	}
	return failures(stage)
}

func (g *gate) removeOne(ctx context.Context, m *member, needed neededSet) {
	if g.op.options.dryRun {
		m.change.Action = Deleted
		return
	}
	client := g.op.client(m.place, resource.Typed)
	err := g.op.untilNoConflict(ctx, m, func() error {
		g.judge(ctx, m, needed)
		if !m.undecided() {
			return nil
		}
		err := remote.DeleteVersion(ctx, client, m.live, metav1.DeletePropagationBackground)
		if err == nil {
			m.change.Action = Deleted
		}
		return err
	})
	if err != nil {
		m.fail(fmt.Errorf("delete: %w", err))
	}
}

// untilNoConflict repeats a write that depends on m.live, which it reads again for
// each attempt, as long as the object has changed or gone meanwhile.
func (op *operation) untilNoConflict(ctx context.Context, m *member, write func() error) error {
	backoff := wait.Backoff{Steps: 12, Duration: time.Millisecond, Factor: 1.5}
	for {
		err := write()
		outdated := apierrors.IsConflict(err) || apierrors.IsNotFound(err)
		if !outdated || backoff.Steps == 0 || await.Sleep(ctx, backoff.Step()) != nil {
			return err
		}
		if err := op.readAgain(ctx, m); err != nil {
			return err
		}
	}
}

// readAgain replaces m.live with the whole object as it is now.
func (op *operation) readAgain(ctx context.Context, m *member) error {
	live, err := remote.Find(ctx, op.cluster.api.Client(m.place, resource.Typed), m.name())
	if err == nil {
		m.live = live
	}
	return err
}
