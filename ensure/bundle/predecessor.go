package bundle

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/kubekeep/kubekeep/ensure"
	"github.com/kubekeep/kubekeep/internal/await"
	"github.com/kubekeep/kubekeep/internal/remote"
	"github.com/kubekeep/kubekeep/internal/resource"
)

// Each run of a task is a new object of the same name. So a live one that is terminating,
// as when its TTL removes it, is no fault: the task is created once that predecessor is gone.

// isBlockedBy reports whether err says only that the member's predecessor is still there.
func (m *member) isBlockedBy(err error) bool {
	return errors.Is(err, ensure.ErrTerminating) && m.isRerunnable()
}

// putOff leaves a blocked member undecided, so that the rest of its wave goes first.
func (m *member) putOff() {
	m.change.heldBack = "its last run: " + m.change.Err.Error()
	m.change.Action = ""
	m.change.Err = nil
}

func (m *member) isPutOff() bool { return m.undecided() && m.change.heldBack != "" }

// writePutOff writes those of a wave's members that were put off. A child set leaves them pending.
func (in *install) writePutOff(ctx context.Context, members []*member) error {
	for in.mayWait() {
		blocked := filter(members, (*member).isPutOff)
		if len(blocked) == 0 {
			break
		}
		if err := in.awaitPredecessors(ctx, blocked); err != nil {
			return err
		}
		if err := in.writeStages(ctx, blocked); err != nil {
			return err
		}
	}
	return nil
}

// awaitPredecessors gives up the claim meanwhile, like every wait.
func (in *install) awaitPredecessors(ctx context.Context, blocked []*member) error {
	waits := awaited{}
	for _, m := range blocked {
		if m.job.Settings.DryRun {
			m.assumeGone()
		} else {
			waits[m] = in.predecessorGone(m)
		}
		m.change.heldBack = ""
	}
	if len(waits) == 0 {
		return nil
	}
	if err := in.yield(ctx); err != nil {
		return err
	}
	in.awaitAll(ctx, waits, resource.Metadata)
	for m := range waits {
		if m.failed() {
			m.fail(fmt.Errorf("%w: %w", ensure.ErrTerminating, m.change.Err))
		}
	}
	if failures(blocked) != nil {
		return errStageFailed
	}
	for m := range waits {
		m.live = nil
		m.mustRead = false
	}
	return in.resume(ctx)
}

func (in *install) predecessorGone(m *member) await.Pending {
	gone := await.Pending{State: m.change.heldBack, Check: remote.Gone("")}
	if !in.isMember(m) { // the wait's watch shows only members
		gone.Recheck = time.Second
	}
	return gone
}
