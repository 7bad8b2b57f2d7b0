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

// A Delete first marks in the parent the tasks that it is to remove. If it does not finish,
// the next Ensure that is given such a leftover deletes it, so that it runs again.

// everyTask is the key of the mark on all tasks in a place that could not be listed.
func everyTask(at scope) identity { return identity{kind: at.kind, namespace: at.namespace} }

// isStoredHook needs only the metadata of a member that was found and not given.
func (m *member) isStoredHook() bool { return m.wave.phase != helmhook.Main }

// tasksToDelete returns the Jobs and Pods that are hooks or have a recorded run.
func (un *uninstall) tasksToDelete() sets.Set[identity] {
	tasks := sets.KeySet(un.record.ran)
	for at := range un.gate.found.unreadable() {
		tasks.Insert(everyTask(at))
	}
	for _, m := range un.gate.targets {
		switch {
		case m.kept():
			tasks.Delete(m.identity())
		case m.isStoredHook():
			tasks.Insert(m.identity())
		}
	}
	maps.DeleteFunc(tasks, func(id identity, _ sets.Empty) bool { return id.kind != kinds.Job && id.kind != kinds.Pod })
	return tasks
}

// markKeys returns where the parent may mark the member.
func (m *member) markKeys() []identity {
	return []identity{m.identity(), m.installKey(), everyTask(scopeOf(m.place))}
}

func (r runs) marksForDeletion(m *member) bool {
	return slices.ContainsFunc(m.markKeys(), func(key identity) bool { return r[key] == deleting })
}

// isLeftover reports whether the member is a given task that an unfinished delete was to remove.
func (in *install) isLeftover(m *member) bool {
	given := m.source != nil
	return given && m.isRerunnable() && in.record.ran.marksForDeletion(m)
}

func (in *install) hasLeftovers() bool { return slices.ContainsFunc(in.located, in.isLeftover) }

// withoutLeftovers keeps the marks of the tasks that are not given, for a later call that is.
func (in *install) withoutLeftovers(recorded runs) runs {
	rest := maps.Clone(recorded)
	for _, m := range in.found.others {
		if m.isStoredHook() && recorded.marksForDeletion(m) {
			rest[m.identity()] = deleting
		}
	}
	for _, m := range filter(in.located, in.isLeftover) {
		for _, key := range m.markKeys() {
			delete(rest, key)
		}
	}
	return rest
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
	err := in.release(ctx, func(r *record) { r.ran = in.withoutLeftovers(r.ran) })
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
