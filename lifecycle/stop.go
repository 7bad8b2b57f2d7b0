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
}

func (c *Catacomb) newStopper() stopper {
	return stopper{c, time.NewTimer(c.stopTimeout), make(chan struct{}, 1)}
}

// stop takes one step to its end, or says that it overran.
func (c stopper) stop(s *step) (err error) {
	c.mu.Lock()
	finished := s.finished
	s.awaited = c.finished
	c.mu.Unlock()
	if finished {
		return nil
	}
	c.timer.Reset(c.stopTimeout)
	switch {
	case s.ctx == nil:
		go c.run(s)
	case s.cancel != nil:
		s.cancel(context.Cause(c.ctx))
	}
	if s.worker != nil { // in a goroutine, as even Kill may block or panic
		killed := make(chan error, 1)
		go kill(s.worker, killed)
		select {
		case err = <-killed:
		case <-c.timer.C:
			return c.abandon(s)
		}
	}
	select {
	case <-c.finished:
		return err
	case <-c.timer.C:
		return errors.Join(err, c.abandon(s))
	}
}

func kill(w Worker, result chan<- error) {
	guard(func() error { w.Kill(); return nil }, func(err error) { result <- err })
}

func (c stopper) abandon(s *step) error {
	c.mu.Lock()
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
	s := c.stopping.Load()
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
	err := stopper.stop(s)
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
	defer c.stopping.Store(nil)
	if c.stopping.Store(work); work != nil {
		c.record(work.name, stopper.stop(work))
	}
	for s := c.nextToStop(nil); s != nil; s = c.nextToStop(s) {
		c.stopping.Store(s)
		c.record(s.name, stopper.stop(s))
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
		c.final = errors.Join(c.failures...)
		close(c.dead)
	}
	return c.last
}
