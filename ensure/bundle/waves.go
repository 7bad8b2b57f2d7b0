package bundle

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/kubekeep/kubekeep/internal/apply"
	"github.com/kubekeep/kubekeep/internal/object"
	"github.com/kubekeep/kubekeep/internal/tree"
)

// waveAnnotation holds a member's number unless it is zero, for the calls that delete it.
const waveAnnotation = "kubekeep/wave"

// wave is a group of members that is ready before the next is written. Its number is the
// caller's, or a hook's weight.
type wave struct {
	phase  phase
	number int
}

func (w wave) compare(other wave) int {
	return cmp.Or(cmp.Compare(w.phase, other.phase), cmp.Compare(w.number, other.number))
}

// annotations returns none for a hook, which has Helm's.
func (w wave) annotations() []apply.Annotation {
	if w.phase != mainPhase || w.number == 0 {
		return nil
	}
	return []apply.Annotation{{Key: waveAnnotation, Value: strconv.Itoa(w.number)}}
}

// storedWave takes what it cannot read for the wave of most members.
func storedWave(live object.Object) wave {
	annotations := live.GetAnnotations()
	if h, err := hookOf(annotations); err == nil && h.isHook() {
		return h.wave(false)
	}
	number, _ := strconv.Atoi(annotations[waveAnnotation])
	return wave{mainPhase, number}
}

// wavesOf returns those of the members, in order.
func wavesOf(members []*member) []wave {
	found := sets.New[wave]()
	for _, m := range members {
		if !m.tier.comesFirst() {
			found.Insert(m.wave)
		}
	}
	return slices.SortedFunc(maps.Keys(found), wave.compare)
}

// placeInWave skips a hook that a bundle has no occasion for.
func (in *install) placeInWave(m *member) (err error) {
	m.hook, err = hookOf(annotationsOf(m.source))
	switch {
	case err != nil:
		return err
	case m.hook.never:
		m.skip("it is a delete, rollback or test hook")
	case m.tier.comesFirst():
		m.hook = hook{}
	case m.hook.isHook():
		m.wave = m.hook.wave(false)
	case in.options.waveOf != nil:
		m.wave.number = in.options.waveOf(m.source)
	}
	return nil
}

func (in *install) findFirstWave() wave {
	return append(wavesOf(filter(in.members, func(m *member) bool { return !m.hook.never })), wave{})[0]
}

// digestBodies tells a second replica of this call from a call with other objects.
func (in *install) digestBodies() string {
	digests := make(map[string]any, len(in.located))
	for _, m := range in.located {
		digests[fmt.Sprint(m.identity())] = m.job.Body.PublicDigest()
	}
	return tree.Hash(digests)
}

// writeWaves returns with members undecided if a child set has to wait.
func (in *install) writeWaves(ctx context.Context) error {
	waves := wavesOf(slices.Concat(in.located, in.late))
	if len(waves) == 0 {
		waves = []wave{{}}
	}
	for i, w := range waves {
		isHere := func(m *member) bool { return (m.tier.comesFirst() && i == 0) || (!m.tier.comesFirst() && m.wave == w) }
		if err := in.writeWave(ctx, isHere); err != nil {
			return err
		}
		if i == len(waves)-1 {
			break
		}
		in.mendFromLaterWaves(ctx, isHere)
		if failures(filter(in.members, isHere)) != nil {
			return errStageFailed
		}
		if ready, err := in.awaitWave(ctx, filter(in.members, isHere)); !ready {
			return err
		}
	}
	return nil
}

func (in *install) writeWave(ctx context.Context, isHere func(*member) bool) error {
	if err := in.writeStages(ctx, filter(in.located, isHere)); err != nil {
		return err
	}
	if err := in.writeLate(ctx, filter(in.late, isHere)); err != nil {
		return err
	}
	return in.retryRefused(ctx)
}

// awaitWave waits only if a later wave has something to write, or for a Job, whose failure
// would otherwise go unnoticed. It reports whether the call may go on.
func (in *install) awaitWave(ctx context.Context, members []*member) (bool, error) {
	moreToWrite := len(in.late) > 0 || slices.ContainsFunc(in.located, func(m *member) bool { return m.undecided() && in.needsWrite(m) })
	members = filter(members, func(m *member) bool { return m.change.Action != Skipped && (moreToWrite || m.runsToEnd()) })
	if !in.mayWait() {
		return in.holdBackAfter(members), failures(members)
	}
	intent := in.intent
	if moreToWrite {
		in.intent = func() string { return in.bodiesDigest }
	}
	err := in.awaitReady(ctx, members, checkOf)
	in.intent = intent
	if failures(members) != nil {
		return false, errStageFailed
	}
	if err == nil && (moreToWrite || in.installing) {
		err = in.resume(ctx)
	}
	return err == nil, err
}

// resume takes the claim again after a wait, unless a replica has done the rest.
func (in *install) resume(ctx context.Context) error {
	err := in.reclaim(ctx)
	if errors.Is(err, ErrSuperseded) && in.installedByAnother(ctx) {
		return nil
	}
	return err
}

// holdBackAfter reports whether a child set's wave is ready. If it is not, the later
// members that need a write are left pending.
func (in *install) holdBackAfter(members []*member) (ready bool) {
	waits := awaited{}
	for _, m := range filter(members, func(m *member) bool { return !m.undecided() }) {
		waits.addIfNotReady(m, checkOf(m))
	}
	if len(waits) == 0 && !slices.ContainsFunc(members, func(m *member) bool { return m.undecided() || m.failed() }) {
		return true
	}
	for _, m := range filter(in.members, (*member).undecided) {
		if m.inSync == "" {
			m.change.heldBack = "an earlier wave is not ready"
		} else {
			m.noteOutcome(apply.Outcome{Action: m.inSync, Object: m.live})
			in.announce(m)
		}
	}
	return false
}
