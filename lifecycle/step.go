package lifecycle

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"runtime"
	"runtime/pprof"
	"time"
)

// step is one thing to stop: Work, a Go child, a worker or a cleanup.
type step struct {
	name string
	body func(context.Context) error
	done chan struct{}

	// ctx ends when the step is asked to stop. A cleanup has none.
	ctx    context.Context
	cancel context.CancelCauseFunc
	worker Worker

	isWork, onFailure bool
	// late steps were never registered; their error goes to the caller, in err.
	late bool
	err  error

	previous, next *step
}

func workerStep(w Worker) *step {
	s := &step{name: fmt.Sprintf("%T", w), worker: w, done: make(chan struct{})}
	if nested := catacombOf(w); nested != nil {
		s.name = nested.name
	}
	s.body = func(context.Context) error { return w.Wait() }
	s.ctx, s.cancel = context.WithCancelCause(context.Background())
	return s
}

func cleanupStep(fn func() error) *step {
	name := "cleanup " + runtime.FuncForPC(reflect.ValueOf(fn).Pointer()).Name()
	return &step{name: name, body: func(context.Context) error { return fn() }, done: make(chan struct{})}
}

// run is a step's one goroutine.
func (c *Catacomb) run(ctx context.Context, s *step) {
	pprof.SetGoroutineLabels(pprof.WithLabels(ctx, pprof.Labels("child", s.name)))
	guard(func() error { return s.body(ctx) }, func(err error) { c.finish(s, err) })
}

func (c *Catacomb) finish(s *step, err error) {
	defer close(s.done)
	if s.ctx != nil {
		err = withoutStop(s.ctx, err)
	}
	if c.ctx.Err() != nil { // it may have been refused a child of its own
		err = without(err, func(part error) bool { return part == ErrDying }) //nolint:errorlint // without unwraps
	}
	switch {
	case s.late:
		s.err = err
	case s.isWork:
		c.Fail(err)
	case err != nil && catacombOf(s.worker) != nil: // its errors carry its name
		c.record("", err)
	default:
		c.record(s.name, err)
	}
	if s.cancel != nil {
		s.cancel(nil)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.unlink(s)
}

// stop takes one step to its end, or says that it overran.
func (c *Catacomb) stop(s *step, timer *time.Timer) error {
	timer.Reset(c.stopTimeout)
	switch {
	case s.ctx == nil:
		go c.run(c.values, s)
	case s.cancel != nil:
		s.cancel(context.Cause(c.ctx))
	}
	var killErr error
	if s.worker != nil { // in a goroutine, as even Kill may block or panic
		killed := make(chan error, 1)
		go kill(s.worker, killed)
		select {
		case killErr = <-killed:
		case <-timer.C:
			return c.overrun()
		}
	}
	select {
	case <-s.done:
		return killErr
	case <-timer.C:
		return errors.Join(killErr, c.overrun())
	}
}

func kill(w Worker, result chan<- error) {
	guard(func() error { w.Kill(); return nil }, func(err error) { result <- err })
}

func (c *Catacomb) overrun() error { return fmt.Errorf("%w of %v", ErrStopTimeout, c.stopTimeout) }

// stopLate stops what arrived after the catacomb began to die.
func (c *Catacomb) stopLate(s *step) error {
	s.late = true
	if s.worker != nil {
		go c.run(c.values, s)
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

// unwind awaits work, if it ran, and then stops each step from the last.
func (c *Catacomb) unwind(work *step) {
	timer := time.NewTimer(c.stopTimeout)
	defer timer.Stop()
	if work != nil {
		c.record(work.name, c.stop(work, timer))
	}
	for s := c.nextToStop(nil); s != nil; s = c.nextToStop(s) {
		c.record(s.name, c.stop(s, timer))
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
