package bundle

import (
	"cmp"
	"slices"

	"github.com/kubekeep/kubekeep/internal/helmhook"
)

// releaseAnnotation is on each object that Helm itself installed.
const releaseAnnotation = "meta.helm.sh/release-name"

// hook is when a member is written, by Helm's annotations. The zero value is no hook.
type hook struct {
	events helmhook.Hook
	// never means that it is for other events only, or that a namesake stands for it.
	never bool
	// pair is set if the member is one object in an install and another in an upgrade.
	pair *pair
}

func (h hook) isHook() bool { return h.events.IsHook() }

func (h hook) forOneEvent() bool { return h.installOnly() || h.upgradeOnly() }

func (h hook) installOnly() bool { return h.events.InstallOnly() }

func (h hook) upgradeOnly() bool { return h.events.UpgradeOnly() }

// waveOfHook returns the wave of a hook. One for both events may have another phase in each.
func waveOfHook(h helmhook.Hook, installing bool) wave {
	runsInThisInstall := installing && h.Install != helmhook.Main
	if runsInThisInstall || h.InstallOnly() {
		return wave{phase: h.Install, number: h.Weight}
	}
	return wave{phase: h.Upgrade, number: h.Weight}
}

// takeTurns has the tasks of one weight run one after another, by name, as Helm does.
func takeTurns(tasks []*member) {
	byName := func(a, b *member) int { return cmp.Compare(a.name(), b.name()) }
	taken := map[wave]int{}
	for _, m := range slices.SortedStableFunc(slices.Values(tasks), byName) {
		shared := m.wave
		m.wave.turn = taken[shared]
		taken[shared]++
	}
}
