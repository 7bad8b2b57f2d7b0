package bundle

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/kubekeep/kubekeep/internal/await"
	"github.com/kubekeep/kubekeep/internal/helmhook"
	"github.com/kubekeep/kubekeep/internal/kinds"
)

// The parent forgets a run before the deletes that undo it. If it did so afterwards, a
// crash between the two would leave a Job recorded as run although its work is gone.

// forgetting is such a change to the record, under the present claim.
type forgetting struct {
	before record
	change func(*record)
}

// takeBack is for a call that has deleted nothing after all.
func (f *forgetting) takeBack(r *record) {
	if f != nil {
		r.ran = f.before.ran
		r.installing = f.before.installing
	}
}

// repeat makes the change again, over what the call has noted of its own runs.
func (f *forgetting) repeat(r *record) {
	if f != nil {
		f.change(r)
	}
}

// forgetIn returns r with the change, which the release of the claim repeats or takes back.
func (op *operation) forgetIn(r record, change func(*record)) record {
	op.claim.forgetting = &forgetting{before: r, change: change}
	change(&r)
	return r
}

// forget stores the change, if the call holds the claim. A failure must not stop the
// deletes, as they may be what removes a webhook that refuses the parent.
func (op *operation) forget(ctx context.Context, change func(*record)) {
	if !op.claim.held() {
		return
	}
	if op.forgetIn(op.record, change).says(op.record) {
		return
	}
	ctx, cancel := closing(ctx)
	defer cancel()
	_, _ = op.amend(ctx, op.record, op.claim.token, change) // the release tries again
}

// startingOver returns the change after which the next Ensure is a first install. That
// call deletes those of the tasks that are still there, so that they run again too. The
// tasks that an earlier delete has left stay among them.
func startingOver(tasks sets.Set[identity]) func(*record) {
	return func(r *record) {
		marked := runs{}
		maps.Copy(marked, r.ran)
		maps.DeleteFunc(marked, func(_ identity, state string) bool { return state != deleting })
		for task := range tasks {
			marked[task] = deleting
		}
		r.installing = true
		r.ran = marked
	}
}

// tasksToDelete returns the Jobs and Pods that are hooks or have a recorded run. The targets
// have only their metadata to go by, and lack what could not be listed.
func (un *uninstall) tasksToDelete() sets.Set[identity] {
	tasks := sets.KeySet(un.record.ran)
	for _, m := range un.gate.targets {
		switch {
		case m.kept():
			tasks.Delete(m.identity())
		case m.wave.phase != helmhook.Main:
			tasks.Insert(m.identity())
		}
	}
	maps.DeleteFunc(tasks, func(id identity, _ sets.Empty) bool { return id.kind != kinds.Job && id.kind != kinds.Pod })
	return tasks
}

func (r runs) hasDeleting() bool { return slices.Contains(slices.Collect(maps.Values(r)), deleting) }

func (r runs) withoutDeleting() runs {
	rest := maps.Clone(r)
	maps.DeleteFunc(rest, func(_ identity, state string) bool { return state == deleting })
	return rest
}

// isLeftover reports whether the live object is a task that an unfinished delete was to remove.
func (in *install) isLeftover(m *member) bool {
	given := m.source != nil
	return given && in.record.ran[m.identity()] == deleting && m.isRerunnable()
}

// deleteLeftovers takes the place of the call's start, and has it read and plan again.
func (in *install) deleteLeftovers(ctx context.Context) error {
	if err := in.takeClaim(ctx, in.record); err != nil {
		return err
	}
	g := in.gateForLeftovers()
	if err := g.removeStage(ctx, g.targets); err != nil {
		return fmt.Errorf("finish an earlier delete: %w", err)
	}
	err := in.release(ctx, func(r *record) { r.ran = r.ran.withoutDeleting() })
	return cmp.Or(err, await.Reason(ctx), errOvertaken)
}

// gateForLeftovers uses stand-ins, as the report is of the install that follows.
func (in *install) gateForLeftovers() *gate {
	var leftovers, staying []*member
	for _, m := range slices.Concat(in.located, in.found.others) {
		standIn := m.standIn()
		standIn.live = m.live
		standIn.readErr = m.readErr
		switch {
		case !in.isLeftover(m) || m.job.Settings.DryRun:
			staying = append(staying, standIn)
		case m.readErr != nil: // the gate fails it
			leftovers = append(leftovers, standIn)
		case m.live != nil:
			standIn.uid = m.live.GetUID()
			leftovers = append(leftovers, standIn)
		}
	}
	g := in.newGate(nil, staying, readResult{})
	g.targets = leftovers
	return g
}

// assumeGone has a dry run create the member, as the real call would once the live object went.
func (m *member) assumeGone() {
	m.live = nil
	m.mustRead = false
	m.job.Offline = true
}
