package lifecycle

import (
	"context"
	"errors"
	"fmt"
	"time"
)

// stopper stops steps one at a time, with one timer and one channel for all.
type stopper struct {
	*Catacomb
	timer    *time.Timer
	finished chan struct{}
	cause    error

	// current is the step that it waits for, since began. The catacomb's lock guards both.
	current *step
	began   time.Time
}

func (c *Catacomb) newStopper() *stopper {
	return &stopper{Catacomb: c, timer: time.NewTimer(c.stopTimeout), finished: make(chan struct{}, 1), cause: context.Cause(c.ctx)}
}

// stop takes s to its end, with any Go children that follow it when unwinding.
// It returns the last of them, and says if that one overran.
func (c *stopper) stop(s *step) (last *step, err error) {
	c.mu.Lock()
	finished := s.finished
	c.ask(s)
	c.mu.Unlock()
	if finished {
		return s, nil
	}
	c.timer.Reset(c.stopTimeout)
	if s.ctx == nil {
		go c.run(s)
	}
	if s.worker != nil { // in a goroutine, as even Kill may block or panic
		killed := make(chan error, 1)
		go kill(s.worker, killed)
		select {
		case err = <-killed:
		case <-c.timer.C:
			return s, c.abandonIfOverdue()
		}
	}
	for {
		select {
		case <-c.finished:
			return c.current, err
		case <-c.timer.C:
			if overrun := c.abandonIfOverdue(); overrun != nil {
				return c.current, errors.Join(err, overrun)
			}
		}
	}
}

// ask makes it s's turn. The lock must be held.
func (c *stopper) ask(s *step) {
	s.awaited, c.current, c.began = c, s, time.Now()
	if s.cancel != nil {
		s.cancel(c.cause)
	}
}

// passOn is called, with the lock held, by the step that has finished. It gives
// the turn straight to a Go child, which saves waking the stopper between each two.
func (c *stopper) passOn() {
	if next := c.last; c == c.unwinder && c.current.worker == nil && next != nil && next.cancel != nil && next.worker == nil {
		c.ask(next)
	} else {
		c.finished <- struct{}{}
	}
}

func kill(w Worker, result chan<- error) {
	guard(func() error { w.Kill(); return nil }, func(err error) { result <- err })
}

// abandonIfOverdue sets the timer again, and returns nil, if the turn has passed
// to a step that still has time.
func (c *stopper) abandonIfOverdue() error {
	c.mu.Lock()
	s, left := c.current, c.stopTimeout-time.Since(c.began)
	if left > 0 {
		c.mu.Unlock()
		c.timer.Reset(left)
		return nil
	}
	if s.awaited = nil; s.finished {
		<-c.finished
	}
	c.mu.Unlock()
	err := fmt.Errorf("%w of %v", ErrStopTimeout, c.stopTimeout)
	if nested := catacombOf(s.worker); nested != nil { // its own deadline began later, and will come too late
		err = errors.Join(fmt.Errorf("%w, waiting for %s", err, nested.awaiting()), nested.Err())
	}
	return err
}

// awaiting names the step that a dying catacomb is at.
func (c *Catacomb) awaiting() string {
	var s *step
	c.mu.Lock()
	if c.unwinder != nil {
		s = c.unwinder.current
	}
	c.mu.Unlock()
	if s == nil {
		return "nothing"
	}
	if nested := catacombOf(s.worker); nested != nil {
		return s.name + ": " + nested.awaiting()
	}
	return s.name
}

// stopLate stops what arrived after the catacomb began to die.
func (c *Catacomb) stopLate(s *step) error {
	s.late = true
	if s.worker != nil {
		go c.run(s)
	}
	stopper := c.newStopper()
	defer stopper.timer.Stop()
	_, err := stopper.stop(s)
	if !errors.Is(err, ErrStopTimeout) {
		err = errors.Join(err, s.err)
	}
	if err != nil {
		return errors.Join(ErrDying, fmt.Errorf("%s: %w", s.name, err))
	}
	return ErrDying
}

// unwind awaits work, if it ran, and then stops each step from the last.
func (c *Catacomb) unwind(work *step) {
	stopper := c.newStopper()
	defer stopper.timer.Stop()
	c.mu.Lock()
	c.unwinder = stopper
	c.mu.Unlock()
	s := work
	if s == nil {
		s = c.nextToStop(nil)
	}
	for ; s != nil; s = c.nextToStop(s) {
		var err error
		s, err = stopper.stop(s)
		c.record(s.name, err)
	}
}

// nextToStop drops the step just stopped. If none is left, the catacomb is dead.
func (c *Catacomb) nextToStop(stopped *step) *step {
	c.mu.Lock()
	defer c.mu.Unlock()
	if stopped != nil {
		c.unlink(stopped)
	}
	for c.last != nil && c.last.onFailure && !c.setUpFailed() {
		c.unlink(c.last)
	}
	if c.last == nil {
		c.final, c.unwinder = errors.Join(c.failures...), nil
		close(c.dead)
	}
	return c.last
}
