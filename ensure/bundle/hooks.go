package bundle

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/runtime"

	"github.com/kubekeep/kubekeep/ensure"
	"github.com/kubekeep/kubekeep/internal/tree"
)

// Helm's annotations, as `helm template` leaves them.
const (
	hookAnnotation   = "helm.sh/hook"
	weightAnnotation = "helm.sh/hook-weight"
)

// releaseAnnotation is on each object that Helm itself installed.
const releaseAnnotation = "meta.helm.sh/release-name"

// phase is when a member is written, relative to those that are no hooks.
type phase int

const (
	preHooks phase = iota - 1
	mainPhase
	postHooks
)

// hook is what Helm's annotations say of an object. The zero value is no hook.
type hook struct {
	// install and upgrade are mainPhase if it is no hook for that event.
	install, upgrade phase
	weight           int
	// never means that it is a hook for other events only.
	never bool
}

func (h hook) isHook() bool { return h.install != mainPhase || h.upgrade != mainPhase }

func (h hook) forOneEvent() bool { return h.installOnly() || h.upgradeOnly() }

func (h hook) installOnly() bool { return h.isHook() && h.upgrade == mainPhase }

func (h hook) upgradeOnly() bool { return h.isHook() && h.install == mainPhase }

// wave returns the wave of a hook. One for both events may have another phase in each.
func (h hook) wave(installing bool) wave {
	runsInThisInstall := installing && h.install != mainPhase
	if runsInThisInstall || h.installOnly() {
		return wave{phase: h.install, number: h.weight}
	}
	return wave{phase: h.upgrade, number: h.weight}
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

// hookOf takes a hook that is both before and after an event to be before it.
func hookOf(annotations map[string]string) (h hook, err error) {
	text := annotations[hookAnnotation]
	if strings.TrimSpace(text) == "" {
		return h, nil
	}
	for event := range strings.SplitSeq(strings.ToLower(text), ",") {
		event = strings.TrimSpace(event)
		switch event {
		case "pre-install":
			h.install = preHooks
		case "post-install":
			h.install = cmp.Or(h.install, postHooks)
		case "pre-upgrade":
			h.upgrade = preHooks
		case "post-upgrade":
			h.upgrade = cmp.Or(h.upgrade, postHooks)
		case "crd-install": // CRDs come first anyway
			return hook{}, nil
		case "pre-delete", "post-delete", "pre-rollback", "post-rollback", "test", "test-success", "test-failure", "":
		default:
			return h, fmt.Errorf("its annotation %s has the unknown event %q", hookAnnotation, event)
		}
	}
	h.never = !h.isHook()
	weight := strings.TrimSpace(annotations[weightAnnotation])
	if h.never || weight == "" {
		return h, nil
	}
	h.weight, err = strconv.Atoi(weight)
	if err != nil {
		return h, fmt.Errorf("its annotation %s is %q, which is no whole number", weightAnnotation, weight)
	}
	return h, nil
}

// annotationsOf also reads an unstructured object whose annotations are a map of strings,
// or have one that is no string. Building its body refuses the latter.
func annotationsOf(obj ensure.Object) map[string]string {
	u, untyped := obj.(runtime.Unstructured)
	if !untyped {
		return obj.GetAnnotations()
	}
	switch annotations := tree.Map(u.UnstructuredContent()["metadata"])["annotations"].(type) {
	case map[string]string:
		return annotations
	case map[string]any:
		if annotations[hookAnnotation] == nil {
			return nil
		}
		events, _ := annotations[hookAnnotation].(string)
		weight, _ := annotations[weightAnnotation].(string)
		return map[string]string{hookAnnotation: events, weightAnnotation: weight}
	}
	return nil
}
