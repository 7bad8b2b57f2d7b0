package lifecycle

import (
	"context"
	"errors"
	"fmt"
	"time"
)

// unwind awaits work, if it ran, and then stops each step from the last.
func (c *Catacomb) unwind(work *step) {
	timer := time.NewTimer(c.stopTimeout)
	defer timer.Stop()
	if work != nil {
		c.mu.Lock()
		c.stopping = work
		c.mu.Unlock()
		c.record(work.name, c.stop(work, timer))
	}
	for s := c.nextToStop(); s != nil; s = c.nextToStop() {
		c.record(s.name, c.stop(s, timer))
	}
}

// nextToStop drops the step just stopped. If none is left, the catacomb is dead.
func (c *Catacomb) nextToStop() *step {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.stopping != nil {
		c.unlink(c.stopping)
	}
	for c.last != nil && c.last.onFailure && !c.setUpFailed() {
		c.unlink(c.last)
	}
	c.stopping = c.last
	if c.last == nil {
		c.final = errors.Join(c.failures...)
		close(c.dead)
	}
	return c.last
}

// stop takes s to its end. It returns a panic in Kill or a timeout, but not the
// step's own error. The caller lends the timer, so that many steps can share one.
func (c *Catacomb) stop(s *step, timer *time.Timer) error {
	if closed(s.done) {
		return nil
	}
	timer.Reset(c.stopTimeout)
	if s.cancel != nil {
		s.cancel(context.Cause(c.ctx))
	}
	if s.isCleanup() {
		go c.run(s)
	}
	var killErr error
	if s.worker != nil {
		killed := make(chan error, 1)
		go kill(s.worker, killed) // even Kill may block or panic
		select {
		case killErr = <-killed:
		case <-timer.C:
			return c.timedOut(s)
		}
	}
	select {
	case <-s.done:
		return killErr
	case <-timer.C:
		return errors.Join(killErr, c.timedOut(s))
	}
}

func kill(w Worker, result chan<- error) {
	callKill := func() error {
		w.Kill()
		return nil
	}
	guard(callKill, func(err error) { result <- err })
}

func (c *Catacomb) timedOut(s *step) error {
	err := &timeoutError{step: s, timeout: c.stopTimeout}
	nested := catacombOf(s.worker)
	if nested == nil {
		return err
	}
	// Its own timeout began later, so it has not yet named the step that is stuck.
	return errors.Join(fmt.Errorf("%w, waiting for %s", err, nested.awaiting()), nested.Err())
}

// awaiting names the step that a dying catacomb is at.
func (c *Catacomb) awaiting() string {
	c.mu.Lock()
	s := c.stopping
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
	timer := time.NewTimer(c.stopTimeout)
	defer timer.Stop()
	err := c.stop(s, timer)
	if closed(s.done) {
		err = errors.Join(err, s.err)
	}
	if err != nil {
		return errors.Join(ErrDying, fmt.Errorf("%s: %w", s.name, err))
	}
	return ErrDying
}
