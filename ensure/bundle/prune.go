package bundle

import (
	"context"
	"errors"
	"fmt"

	"github.com/kubekeep/kubekeep/internal/batch"
)

// prune deletes the members that are no longer given, if the call asks for that,
// and ends the call's claim.
func (in *install) prune(ctx context.Context) error {
	if !in.options.prune {
		return in.end(ctx, nil)
	}
	in.pruning = true
	if in.claim.taken() && len(in.stale.found.unreadable()) > 0 { // the writes may have mended that
		in.stale.refresh(ctx)
	}
	if in.stale.hasWork() && in.hasRunsToPrune() {
		if err := in.reclaim(ctx); err != nil {
			return err
		}
		in.forget(ctx, func(r *record) { r.ran = in.afterPrune(r.ran) })
	}
	if err := in.stale.remove(ctx); err != nil {
		return in.endWith(ctx, fmt.Errorf("prune: %w", err))
	}
	empty := in.emptyPlaces()
	if len(empty) > 0 || in.hasRunsToPrune() {
		if err := in.reclaim(ctx); err != nil {
			return err
		}
	}
	return in.end(ctx, func(r *record) {
		r.places = r.places.without(empty)
		r.ran = in.afterPrune(r.ran)
	})
}

// emptyPlaces returns the recorded places that no longer hold a member.
func (in *install) emptyPlaces() places {
	unwanted := in.record.places.without(in.wanted)
	if len(unwanted) == 0 {
		return nil
	}
	return unwanted.without(in.stale.remaining())
}

// end makes sure that no other call has written since this one began, with a last
// change to the record if it holds the claim.
func (op *operation) end(ctx context.Context, change func(*record)) error {
	if op.claim.held() {
		return op.release(ctx, change)
	}
	if op.waits > 0 && op.record.exists() {
		return op.confirm(ctx)
	}
	return nil
}

// endWith releases the claim after a failure.
func (op *operation) endWith(ctx context.Context, cause error) error {
	err := op.release(ctx, nil)
	if errors.Is(err, ErrSuperseded) && errors.Is(cause, ErrSuperseded) {
		return cause
	}
	return batch.Join(cause, err)
}
