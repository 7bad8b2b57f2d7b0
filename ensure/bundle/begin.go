package bundle

import (
	"context"
	"errors"
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/kubekeep/kubekeep/internal/await"
	"github.com/kubekeep/kubekeep/internal/batch"
	"github.com/kubekeep/kubekeep/internal/mirror"
)

// task is what Ensure and Delete each bring to the start of a call.
type task interface {
	// plan reads the members and reports whether there is anything to write or delete.
	plan(ctx context.Context) (work bool, err error)
	// start takes the claim, and records every place that the work needs.
	start(ctx context.Context) error
	// mend does, with no claim, what may make an own webhook stop refusing the
	// parent. It reports whether it changed anything.
	mend(ctx context.Context, refusal error) (changed bool, err error)
}

// begin reads and plans until the call either holds the claim or has nothing to do.
// In both cases no other call has written to the bundle since before the reads.
func (op *operation) begin(ctx context.Context, t task) error {
	var afterMending wait.Backoff
	mended := false
	for busy := false; ; {
		err := op.tryToBegin(ctx, t)
		switch {
		case err == nil:
			return nil
		case errors.Is(err, errOvertaken) && ctx.Err() == nil:
			busy = true
			continue
		case busy && ctx.Err() != nil:
			return fmt.Errorf("%w: %w", ErrBusy, await.Reason(ctx))
		case !op.refusedByOwnAdmission(ctx, err):
			return err
		case !mended:
			mended = true
			changed, mendErr := t.mend(ctx, err)
			if mendErr != nil || !changed {
				return batch.Join(err, mendErr)
			}
			afterMending = catchUp()
		}
		if afterMending.Steps == 0 || await.Sleep(ctx, afterMending.Step()) != nil {
			return err
		}
	}
}

func (op *operation) tryToBegin(ctx context.Context, t task) error {
	remembered, err := op.readRecord(ctx)
	if err != nil {
		return err
	}
	work, err := t.plan(ctx)
	if err != nil {
		return err
	}
	work = work || op.claim.fence.wrote.Load() // what was written with no claim must supersede too
	// The reads were not of one moment, so they prove nothing if a writer came between.
	// The claim would show that too, but a stale memory must not cost a write.
	if !op.options.dryRun && (remembered || !work) {
		after, err := op.parent.read(ctx)
		if err != nil {
			return err
		}
		if !after.says(op.record) {
			return errOvertaken
		}
		if !work {
			op.noteRecord(after)
		}
	}
	if work {
		return t.start(ctx)
	}
	return nil
}

// readRecord starts from the parent that the Cluster remembers, if it does. That is
// safe, as a read after the plan shows whether it still holds.
func (op *operation) readRecord(ctx context.Context) (remembered bool, err error) {
	if r, known := op.cluster.parents.Get(op.id); known && !op.options.dryRun {
		op.cluster.parents.Remove(op.id)
		op.record = r
		return true, nil
	}
	op.record, err = op.awaitFree(ctx)
	if op.record.exists() {
		op.cluster.remains.Remove(op.id)
	}
	return false, err
}

// noteRecord takes r as the parent's latest state, also for the next call.
func (op *operation) noteRecord(r record) {
	op.record = r
	versioned := r.exists() && r.stored.ResourceVersion != "" // a stock fake would not notice a stale one
	if versioned && r.claim == "" && mirror.Of(op.cluster) == nil {
		op.cluster.parents.Add(op.id, r)
	}
}

// catchUp gives the API server about five seconds to act on a CRD or a webhook
// configuration that it has stored.
func catchUp() wait.Backoff {
	return wait.Backoff{Steps: 9, Duration: 20 * time.Millisecond, Factor: 2}
}
