package lifecycle

import (
	"context"
	"errors"
	"fmt"
)

// Go runs fn in a goroutine, as a child. Its context has the values of Work's,
// and is cancelled in the child's turn to stop. If fn returns nil the child is
// released; an error stops the catacomb. Once the catacomb is dying, Go starts
// nothing and returns [ErrDying].
func (c *Catacomb) Go(name string, fn func(ctx context.Context) error) error {
	if fn == nil {
		return fmt.Errorf("%s: go %s: the function is nil", c.name, name)
	}
	child := newStep(name, fn)
	child.ctx, child.cancel = context.WithCancelCause(c.valuesFor(name))
	if !c.register(child) {
		child.cancel(nil)
		return ErrDying
	}
	go c.run(child)
	return nil
}

// Add makes w a child. If w ends cleanly it is released; if it fails, the
// catacomb stops. Once the catacomb is dying, Add stops and awaits w, and
// returns [ErrDying] joined with w's error.
//
// A catacomb has one owner at most, and cannot own itself or its owners. Add
// refuses such a one and leaves it running, as it is owned already.
func (c *Catacomb) Add(w Worker) error {
	if isNil(w) {
		return fmt.Errorf("%s: add: the worker is nil", c.name)
	}
	if err := c.own(w); err != nil {
		return fmt.Errorf("%s: add: %w", c.name, err)
	}
	child := c.workerStep(w)
	if !c.register(child) {
		return c.stopLate(child)
	}
	go c.run(child)
	return nil
}

// Defer has fn called in its turn when the catacomb stops. Once the catacomb is
// dying, Defer calls it at once, and returns [ErrDying] joined with its error.
func (c *Catacomb) Defer(fn func() error) error {
	if fn == nil {
		return fmt.Errorf("%s: defer: the function is nil", c.name)
	}
	cleanup := cleanupStep(fn)
	if !c.register(cleanup) {
		return c.stopLate(cleanup)
	}
	return nil
}

// OnFailure is [Catacomb.Defer] for undoing a set-up: fn is called in its turn
// only if the catacomb has failed and [Catacomb.Ready] was not called. If that
// turn has passed, it is called at once and its error is lost.
func (c *Catacomb) OnFailure(fn func() error) {
	if fn == nil {
		c.Fail(errors.New("on failure: the function is nil"))
		return
	}
	undo := cleanupStep(fn)
	undo.onFailure = true
	c.mu.Lock()
	late := closed(c.dead) && c.setUpFailed()
	if !closed(c.dead) && !closed(c.ready) {
		c.push(undo)
	}
	c.mu.Unlock()
	if late {
		_ = c.stopLate(undo)
	}
}

func (c *Catacomb) setUpFailed() bool { return len(c.failures) > 0 && !closed(c.ready) }

// self finds the catacomb in a type that embeds one.
func (c *Catacomb) self() *Catacomb { return c }

func catacombOf(w Worker) *Catacomb {
	if nested, ok := w.(interface{ self() *Catacomb }); ok {
		return nested.self()
	}
	return nil
}

// own makes c the owner of a nested catacomb. It keeps catacombs a tree:
// in a cycle, each would wait for the other.
func (c *Catacomb) own(w Worker) error {
	nested := catacombOf(w)
	if nested == nil {
		return nil
	}
	if !nested.owner.CompareAndSwap(nil, c) {
		return fmt.Errorf("%s has an owner already", nested.name)
	}
	for above := c; above != nil; above = above.owner.Load() {
		if above == nested {
			nested.owner.Store(nil)
			return fmt.Errorf("%s would own itself", nested.name)
		}
	}
	return nil
}

// register adds a step unless the catacomb is dying. Unwinding starts only after
// that and takes the same lock, so it cannot miss a step.
func (c *Catacomb) register(s *step) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.ctx.Err() != nil {
		return false
	}
	c.push(s)
	return true
}

func (c *Catacomb) push(s *step) {
	s.previous = c.last
	if c.last != nil {
		c.last.next = s
	}
	c.last = s
}

// unlink may be called again for the same step.
func (c *Catacomb) unlink(s *step) {
	if s.previous != nil {
		s.previous.next = s.next
	}
	if s.next != nil {
		s.next.previous = s.previous
	} else if c.last == s {
		c.last = s.previous
	}
	s.previous = nil
	s.next = nil
}
