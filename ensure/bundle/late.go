package bundle

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/kubekeep/kubekeep/ensure"
	"github.com/kubekeep/kubekeep/internal/await"
	"github.com/kubekeep/kubekeep/internal/resource"
)

// A late member is one whose kind is not served when the call starts, as an operator of
// the same bundle is yet to define it. It is written at the end of its wave.

// lateTimeout is how long after the wave before it a kind may take to be served. A misspelt
// kind must not hold up for ever a call that has no deadline.
const lateTimeout = 2 * time.Minute

func (in *install) mayComeLate(m *member) bool {
	return m.job.Settings.Retriable != nil || m.wave.after(in.firstWave())
}

func (in *install) isLate(m *member) bool { return slices.Contains(in.late, m) }

// checkLate finds, before the first write, the faults that need no server to be seen.
func (in *install) checkLate(ctx context.Context) error {
	for _, m := range filter(in.late, (*member).undecided) {
		trial := *m
		trial.place.Namespace = cmp.Or(m.place.Namespace, in.id.Namespace) // most kinds have one
		err := in.buildBody(&trial)
		if err == nil {
			err = trial.job.Preflight(ctx, false, false)
		}
		m.fail(err)
	}
	if failures(in.late) != nil {
		return failures(in.members)
	}
	return nil
}

func (in *install) writeLate(ctx context.Context, members []*member) error {
	if len(members) == 0 {
		return nil
	}
	if !in.mayWait() { // the watch reconciles the parent once the kind is served
		for _, m := range members {
			m.change.heldBack = "its kind is not served yet"
		}
		return nil
	}
	if err := in.yield(ctx); err != nil { // while they are late, the parent tells rivals of them
		return err
	}
	in.late = filter(in.late, func(m *member) bool { return !slices.Contains(members, m) })
	if in.options.dryRun {
		for _, m := range members {
			m.change.Action = ensure.Created
			in.announce(m)
		}
		return nil
	}
	if err := in.locateLate(ctx, members); err != nil {
		return err
	}
	if err := in.resume(ctx); err != nil {
		return err
	}
	in.read(ctx, in.latePlaces.listings(resource.Typed), members)
	in.stale.spare(members)
	in.planRunsOf(members)
	if in.planMembers(ctx, members) != nil {
		return errStageFailed
	}
	return in.writeStages(ctx, members)
}

// locateLate waits for the members' kinds, and leaves their places for the next claim to record.
func (in *install) locateLate(ctx context.Context, members []*member) error {
	in.waits++
	mappings := map[schema.GroupVersionKind]meta.RESTMapping{}
	for _, m := range members {
		gvk := m.place.GroupVersionKind
		if _, known := mappings[gvk]; !known {
			mapping, err := in.awaitServed(ctx, m)
			if err != nil {
				m.fail(err)
				return errStageFailed
			}
			mappings[gvk] = mapping
		}
		in.locateAt(m, mappings[gvk])
	}
	in.checkNames()
	if in.complete(members) != nil {
		return errStageFailed
	}
	in.latePlaces = placesOf(members)
	return nil
}

// awaitServed asks as often as the member's Retry says, if it has one.
func (in *install) awaitServed(ctx context.Context, m *member) (meta.RESTMapping, error) {
	settings := m.job.Settings
	backoff := settings.Backoff
	if settings.Retriable == nil {
		backoff = wait.Backoff{Duration: 20 * time.Millisecond, Factor: 2, Cap: time.Second, Steps: math.MaxInt32}
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, lateTimeout)
		defer cancel()
	}
	delay := backoff.DelayFunc()
	for tries := 1; ; tries++ {
		mapping, err := in.cluster.api.Resolve(ctx, m.place.GroupVersionKind, true)
		worthRetrying := meta.IsNoMatchError(err) || await.Transient(err)
		if !worthRetrying || tries >= backoff.Steps {
			return mapping, err
		}
		if ended := await.Sleep(ctx, delay()); ended != nil {
			return mapping, fmt.Errorf("%w; stopped waiting: %w", err, ended)
		}
	}
}
