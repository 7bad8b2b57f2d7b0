package keeper

import (
	"fmt"
	"time"
)

const (
	// freeReverts lets a person's few edits be repaired without delay.
	freeReverts = 10
	// quietPeriod is how long the objects must be left alone for a fight to be over.
	quietPeriod = 10 * time.Second
)

// fight counts reverts: changes that put a field back to a value that it just had.
// Counting every change would slow the keeper for a busy object, and counting
// across objects would slow it for one bulk edit.
type fight struct {
	reverts map[string]int
	// contested is the object that is fought over, if there is one.
	contested string
	// holdUntil is when Ensure may next run.
	holdUntil time.Time
	// endsAt is when the reverts are forgotten.
	endsAt time.Time
}

// count notes one revert, and reports whether it starts a fight.
func (f *fight) count(object string, now time.Time) (began bool) {
	if now.After(f.endsAt) {
		*f = fight{reverts: map[string]int{}}
	}
	f.reverts[object]++
	excess := f.reverts[object] - freeReverts
	holding := now.Before(f.holdUntil)
	if excess > 0 && !holding {
		began = f.contested == ""
		f.contested = object
		doublings := min(excess/2, 10) // a round is two reverts: the rival's and the repair
		f.holdUntil = now.Add(min(100*time.Millisecond<<doublings, maxDelay))
	}
	hold := max(f.holdUntil.Sub(now), 0)
	f.endsAt = now.Add(hold + quietPeriod)
	return began
}

func (f *fight) err(now time.Time) error {
	if f.contested == "" || now.After(f.endsAt) {
		return nil
	}
	return fmt.Errorf("%s: %w", f.contested, ErrContested)
}
