package bundle

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/kubekeep/kubekeep/internal/helmhook"
)

// Given objects that may share a name, by the rule of helmhook.Namesakes, become one member.
// So the rest of a call never meets a name twice.

// joinNamesakes leaves plain repeats to checkNames.
func (in *install) joinNamesakes() {
	indexes := map[identity][]int{}
	for _, m := range in.members {
		if m.hook.isHook() {
			indexes[m.identity()] = nil
		}
	}
	if len(indexes) == 0 {
		return
	}
	for i, m := range in.members {
		if found, ofHook := indexes[m.identity()]; ofHook && !m.failed() && !m.hook.never {
			indexes[m.identity()] = append(found, i)
		}
	}
	for _, group := range indexes {
		if len(group) > 1 {
			in.joinGroup(group)
		}
	}
	in.located = slices.DeleteFunc(in.located, func(m *member) bool { return m.hook.never })
}

func (in *install) joinGroup(indexes []int) {
	var namesakes helmhook.Namesakes
	var group []*member
	for _, i := range indexes {
		m := in.members[i]
		other, cause := namesakes.Add(m.source, m.place.GroupVersionKind, fmt.Sprintf("objects[%d]", i))
		if cause != nil {
			if !errors.Is(cause, helmhook.ErrRepeated) {
				m.fail(fmt.Errorf("objects[%d] has the name of %s: %w", i, other, cause))
			}
			return
		}
		group = append(group, m)
	}
	switch late := filter(group, in.isLate); {
	case len(late) > 0:
		late[0].fail(errors.New("hooks can share a name only if their kind is served before the call"))
	case namesakes.AreCopies():
		joinCopies(group)
	default:
		forInstalls := joinCopies(filter(group, func(m *member) bool { return m.hook.installOnly() }))
		forUpgrades := joinCopies(filter(group, func(m *member) bool { return m.hook.upgradeOnly() }))
		in.joinPair(forInstalls, forUpgrades)
	}
}

// giveWay settles a given object for which a namesake stands.
func (m *member) giveWay() {
	m.hook = hook{never: true}
	m.skip("another of the given objects has its name, and stands for it")
}

// joinCopies returns the earliest of the copies, which takes on the events of all.
func joinCopies(copies []*member) *member {
	kept := slices.MinFunc(copies, func(a, b *member) int { return a.wave.compare(b.wave) })
	for _, m := range copies {
		if m != kept {
			kept.hook.events = joinEvents(kept.hook.events, m.hook.events)
			m.giveWay()
		}
	}
	if kept.hook.isHook() {
		kept.wave = waveOfHook(kept.hook.events, false)
	}
	return kept
}

// joinEvents returns when an object is first needed by either.
func joinEvents(earlier, later helmhook.Hook) helmhook.Hook {
	if earlier.IsHook() && later.IsHook() {
		return helmhook.Hook{
			Install: firstPhase(earlier.Install, later.Install),
			Upgrade: firstPhase(earlier.Upgrade, later.Upgrade),
			Weight:  min(earlier.Weight, later.Weight),
		}
	}
	// An ordinary object is needed in both events, and by the main phase.
	for _, h := range []helmhook.Hook{earlier, later} {
		if h.Install == helmhook.Pre || h.Upgrade == helmhook.Pre {
			return helmhook.Hook{Install: helmhook.Pre, Upgrade: helmhook.Pre, Weight: h.Weight}
		}
	}
	return helmhook.Hook{}
}

// firstPhase takes Main to mean that a hook is not for the event.
func firstPhase(a, b helmhook.Phase) helmhook.Phase { return min(cmp.Or(a, b), cmp.Or(b, a)) }

// pair holds the two hooks of one name, each with its body. It never changes.
type pair struct{ install, upgrade member }

// joinPair builds both bodies, so that a bad one is refused whichever is to be written.
func (in *install) joinPair(forInstalls, forUpgrades *member) {
	if forInstalls.undecided() && forUpgrades.undecided() { // or else their kind is optional, and not served
		forUpgrades.fail(cmp.Or(in.buildBody(forInstalls), in.buildBody(forUpgrades)))
		forUpgrades.hook.pair = &pair{install: *forInstalls, upgrade: *forUpgrades}
	}
	forInstalls.giveWay()
}

// chooseFromPair makes the member the hook that this call is about. An install's task
// stays that until the upgrade's is due, so that its failure is seen.
func (in *install) chooseFromPair(m *member) {
	p := m.hook.pair
	upgradeIsDue := in.record.ran[m.identity()] != p.upgrade.runDigest()
	hasUpgraded := m.live != nil && !m.holdsInstallHook()
	chosen := &p.upgrade
	if in.installing || (m.isTask() && !upgradeIsDue && !hasUpgraded) {
		chosen = &p.install
	}
	m.source = chosen.source
	m.given = chosen.given
	m.hasTTL = chosen.hasTTL
	m.hook.events = chosen.hook.events
	m.job.Settings = chosen.job.Settings
	in.setBody(m, chosen.job.Body, chosen.summary)
}

// holdsInstallHook goes by the live object.
func (m *member) holdsInstallHook() bool {
	stored, _ := helmhook.Of(m.live)
	return stored.InstallOnly()
}

// holdsOtherOfPair reports whether the live object is the hook that the call is not about.
func (m *member) holdsOtherOfPair() bool {
	return m.hook.pair != nil && m.holdsInstallHook() != m.hook.installOnly()
}

// installKey is where the parent records the run of a pair's install hook. No name has a slash.
func (m *member) installKey() identity {
	key := m.identity()
	key.name += "/install"
	return key
}

// runKey is where the parent records the member's run.
func (m *member) runKey() identity {
	if m.hook.pair != nil && m.hook.installOnly() {
		return m.installKey()
	}
	return m.identity()
}

// noteOtherOfPair keeps the record of the hook that the call is not about.
func (in *install) noteOtherOfPair(m *member, next runs) {
	switch {
	case next[m.identity()] == deleting:
	case m.hook.installOnly() && in.skipsUpgradeHooks:
		next[m.identity()] = m.hook.pair.upgrade.runDigest()
	case m.hook.upgradeOnly() && in.hasPresentBody(m): // an install is not made up for after an upgrade
		delete(next, m.installKey())
	}
}
