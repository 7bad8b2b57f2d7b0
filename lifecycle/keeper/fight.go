package keeper

import (
	"fmt"
	"time"
)

const (
	// freeFlips lets a person's few edits be repaired without delay.
	freeFlips = 10
	// calm is how long the objects must rest for a fight to be over.
	calm = 10 * time.Second
)

// fight tracks how often one object has gone back to a state that it just had.
// Counting mere changes would also slow the keeper for a busy status, and
// counting across objects would for one bulk edit.
type fight struct {
	flips     map[string]int
	contested string
	// holdUntil is when Ensure may next run; restsAt is when flips are forgotten.
	holdUntil, restsAt time.Time
}

// flip notes one, and reports whether it starts a fight.
func (f *fight) flip(object string, now time.Time) (began bool) {
	if now.After(f.restsAt) {
		*f = fight{flips: map[string]int{}}
	}
	f.flips[object]++
	if excess := f.flips[object] - freeFlips; excess > 0 && !now.Before(f.holdUntil) {
		began, f.contested = f.contested == "", object
		f.holdUntil = now.Add(min(100*time.Millisecond<<min(excess/2, 10), maxDelay))
	}
	f.restsAt = now.Add(max(f.holdUntil.Sub(now), 0) + calm)
	return began
}

func (f *fight) err(now time.Time) error {
	if f.contested == "" || now.After(f.restsAt) {
		return nil
	}
	return fmt.Errorf("%s: %w", f.contested, ErrContested)
}
