package lifecycle

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"
)

// Catacomb owns a Work function, its children and its cleanups. It is a
// [Worker], so catacombs nest. Its methods are safe for concurrent use.
type Catacomb struct {
	name        string
	stopTimeout time.Duration
	// ctx is Work's; its end is what dying means.
	ctx    context.Context
	cancel context.CancelCauseFunc
	// values is ctx without its cancellation, for the children.
	values       context.Context
	lastLabelled atomic.Pointer[labelled]
	ready        chan struct{}
	dead         chan struct{}
	owner        atomic.Pointer[Catacomb]

	mu sync.Mutex
	// last ends a doubly linked list, so that any child leaves in constant time.
	last     *step
	failures []error
	// stopping is the step whose turn it is to stop.
	stopping *step
	// final is what Wait returns; it is set as dead closes.
	final   error
	history history
}

// Kill begins a clean stop. It does not wait.
func (c *Catacomb) Kill() { c.cancel(ErrDying) }

// Fail records err and begins to stop. Fail(nil) is Kill. Once the catacomb is
// dead, Fail does nothing.
func (c *Catacomb) Fail(err error) {
	c.record("", withoutStop(c.ctx, err))
	c.Kill()
}

// record keeps a failure, if err is one, and makes it the cause of the stop.
func (c *Catacomb) record(source string, err error) {
	if err == nil {
		return
	}
	if source != "" {
		err = fmt.Errorf("%s: %w", source, err)
	}
	err = fmt.Errorf("%s: %w", c.name, err)
	c.mu.Lock()
	defer c.mu.Unlock()
	if !closed(c.dead) {
		c.failures = append(c.failures, err)
		c.cancel(err)
	}
}

// Wait blocks until the catacomb is dead. It returns the first failure joined
// with the later ones, never the cancellation that the stop itself caused, and
// the same error every time.
func (c *Catacomb) Wait() error {
	<-c.dead
	return c.final
}

// Err returns the failures so far without blocking, or nil if there are none.
func (c *Catacomb) Err() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if closed(c.dead) {
		return c.final
	}
	return errors.Join(c.failures...)
}

// Dying is closed when the catacomb begins to stop.
func (c *Catacomb) Dying() <-chan struct{} { return c.ctx.Done() }

// Dead is closed when every step of stopping is over.
func (c *Catacomb) Dead() <-chan struct{} { return c.dead }

// Ready says that set-up succeeded: it releases [Catacomb.WaitReady] and disarms
// [Catacomb.OnFailure]. Once the catacomb is dying it does nothing.
func (c *Catacomb) Ready() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !closed(c.ready) && c.ctx.Err() == nil {
		close(c.ready)
	}
}

// WaitReady returns nil once [Catacomb.Ready] was called. If the catacomb dies
// first, it returns its error, or [ErrDying] after a clean stop.
func (c *Catacomb) WaitReady(ctx context.Context) error {
	select {
	case <-c.ready:
	case <-c.dead:
	case <-ctx.Done():
	}
	switch {
	case closed(c.ready):
		return nil
	case !closed(c.dead):
		return fmt.Errorf("%s is not ready: %w", c.name, ctx.Err())
	case c.final != nil:
		return c.final
	}
	return fmt.Errorf("%s stopped before it was ready: %w", c.name, ErrDying)
}

func closed(signal <-chan struct{}) bool {
	select {
	case <-signal:
		return true
	default:
		return false
	}
}
