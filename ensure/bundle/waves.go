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
	"github.com/kubekeep/kubekeep/internal/helmhook"
	"github.com/kubekeep/kubekeep/internal/object"
	"github.com/kubekeep/kubekeep/internal/tree"
)

// waveAnnotation holds a member's number unless it is zero, for the calls that delete it.
const waveAnnotation = "kubekeep/wave"

// errHeldBack ends the writes of a child set, which cannot wait for a wave.
var errHeldBack = errors.New("an earlier wave is not ready")

// wave is a group of members that is ready before the next is written. Its number is the
// caller's, or a hook's weight.
type wave struct {
	phase  helmhook.Phase
	number int
	// turn orders the hook Jobs and Pods of one weight.
	turn int
}

func (w wave) compare(other wave) int {
	return cmp.Or(cmp.Compare(w.phase, other.phase), cmp.Compare(w.number, other.number), cmp.Compare(w.turn, other.turn))
}

func (w wave) after(other wave) bool { return w.compare(other) > 0 }

// annotations returns none for a hook, which has Helm's.
func (w wave) annotations() []apply.Annotation {
	if w.phase != helmhook.Main || w.number == 0 {
		return nil
	}
	return []apply.Annotation{{Key: waveAnnotation, Value: strconv.Itoa(w.number)}}
}

// storedWave returns the wave that live was written in, or wave 0 if that cannot be read.
func storedWave(live object.Object) wave {
	h, err := helmhook.Of(live)
	if err == nil && h.IsHook() {
		return waveOfHook(h, false)
	}
	number, _ := strconv.Atoi(live.GetAnnotations()[waveAnnotation])
	return wave{number: number}
}

// wavesOf returns the waves of the members, in order. Namespaces and CRDs are in none.
func wavesOf(members []*member) []wave {
	found := sets.New[wave]()
	for _, m := range members {
		if !m.tier.comesFirst() {
			found.Insert(m.wave)
		}
	}
	return slices.SortedFunc(maps.Keys(found), wave.compare)
}

// atLeastOneWave is wavesOf, with wave 0 in place of none.
func atLeastOneWave(members []*member) []wave {
	waves := wavesOf(members)
	if len(waves) == 0 {
		return []wave{{}}
	}
	return waves
}

// placeInWave gives a member its hook and its wave, or skips a hook that is never run.
func (in *install) placeInWave(m *member) error {
	h, err := helmhook.Of(m.source)
	switch {
	case err != nil:
		return err
	case h.Never:
		m.hook.never = true
		m.skip("it is a delete, rollback or test hook")
	case m.tier.comesFirst():
	case h.IsHook():
		m.hook.events = h
		m.wave = waveOfHook(h, false)
	case in.options.waveOf != nil:
		m.wave.number = in.options.waveOf(m.source)
	}
	return nil
}

func (in *install) findFirstWave() (first wave) {
	found := false
	for _, m := range in.members {
		inWave := !m.hook.never && !m.tier.comesFirst()
		if inWave && (!found || first.after(m.wave)) {
			first = m.wave
			found = true
		}
	}
	return first
}

// byWave groups the members, with the Namespaces and CRDs in the first group. It includes
// those whose kind could not be looked up, as they too hold back what comes after them.
func (in *install) byWave() [][]*member {
	members := filter(in.members, func(m *member) bool { return m.change.Action != Skipped })
	waves := atLeastOneWave(members)
	groups := make([][]*member, len(waves))
	for _, m := range members {
		i := 0
		if !m.tier.comesFirst() {
			i, _ = slices.BinarySearchFunc(waves, m.wave, wave.compare)
		}
		groups[i] = append(groups[i], m)
	}
	return groups
}

// digestBodies tells a second replica of this call from a call with other objects.
func (in *install) digestBodies() string {
	digests := make(map[string]any, len(in.located))
	for _, m := range in.located {
		digests[fmt.Sprint(m.identity())] = m.summary.PublicDigest()
	}
	return tree.Hash(digests)
}

// hasMoreToWrite is asked for each wave. It goes on from where it last stopped, as a member
// that needs no write stays so until the next plan.
func (in *install) hasMoreToWrite() bool {
	for ; in.settled < len(in.located); in.settled++ {
		m := in.located[in.settled]
		if m.undecided() && in.needsWrite(m) {
			return true
		}
	}
	return len(in.late) > 0
}

// writeWaves does not wait for the last wave, as nothing depends on it.
func (in *install) writeWaves(ctx context.Context) error {
	in.settled = 0
	groups := in.byWave()
	last := len(groups) - 1
	for _, members := range groups[:last] {
		if err := in.writeWave(ctx, members); err != nil {
			return err
		}
		in.mendFromLaterWaves(ctx, members)
		if failures(members) != nil {
			return errStageFailed
		}
		if err := in.awaitWave(ctx, members); err != nil {
			return err
		}
	}
	return in.writeWave(ctx, groups[last])
}

func (in *install) writeWave(ctx context.Context, members []*member) error {
	served := filter(members, func(m *member) bool { return !in.isLate(m) })
	if err := in.writeStages(ctx, served); err != nil {
		return err
	}
	if err := in.writePutOff(ctx, served); err != nil {
		return err
	}
	if err := in.writeLate(ctx, filter(members, in.isLate)); err != nil {
		return err
	}
	return in.retryRefused(ctx, members)
}

// awaitWave waits for the whole wave only if a later one has something to write. It always
// waits for a task, whose failure would otherwise go unnoticed.
func (in *install) awaitWave(ctx context.Context, members []*member) error {
	moreToWrite := in.hasMoreToWrite()
	if !moreToWrite {
		members = filter(members, (*member).isTask)
	}
	if !in.mayWait() {
		return in.holdBackUnlessReady(members)
	}
	for _, m := range members {
		m.holdsUpRelease = moreToWrite
	}
	err := in.awaitReady(ctx, members, checkOf)
	switch {
	case failures(members) != nil:
		return errStageFailed
	case err != nil:
		return err
	case moreToWrite || in.installing: // the end of an install is a write to the parent
		return in.resume(ctx)
	}
	return nil
}

// resume takes the claim again after a wait, unless a replica has done the rest.
func (in *install) resume(ctx context.Context) error {
	err := in.reclaim(ctx)
	if errors.Is(err, ErrSuperseded) && in.installedByAnother(ctx) {
		return nil
	}
	return err
}

// holdBackUnlessReady is a child set's wait for a wave. Unless that is ready, the later
// members that need a write are left pending.
func (in *install) holdBackUnlessReady(members []*member) error {
	waits := awaited{}
	for _, m := range members {
		if !m.undecided() {
			waits.addIfNotReady(m, checkOf(m))
		}
	}
	allWritten := !slices.ContainsFunc(members, (*member).undecided)
	if allWritten && len(waits) == 0 && failures(members) == nil {
		return nil
	}
	for _, m := range filter(in.members, (*member).undecided) {
		if m.inSync == "" {
			m.change.heldBack = cmp.Or(m.change.heldBack, errHeldBack.Error())
			continue
		}
		m.noteOutcome(apply.Outcome{Action: m.inSync, Object: m.live})
		in.announce(m)
	}
	return errHeldBack
}
