package lifecycle

import (
	"context"
	"fmt"
	"reflect"
	"runtime"
	"runtime/pprof"
)

// step is one thing to stop: Work, a Go child, a worker or a cleanup.
type step struct {
	name string
	body func(context.Context) error

	// ctx ends when the step is asked to stop. A cleanup has none.
	ctx    context.Context
	cancel context.CancelCauseFunc
	worker Worker

	// late steps were never registered; their error goes to the caller.
	late      bool
	isWork    bool
	onFailure bool

	// done is closed when body has ended, and err is then its result.
	done chan struct{}
	err  error

	// The catacomb's lock guards the links.
	previous, next *step
}

func newStep(name string, body func(context.Context) error) *step {
	return &step{name: name, body: body, done: make(chan struct{})}
}

func (s *step) isCleanup() bool { return s.ctx == nil }

func (c *Catacomb) workerStep(w Worker) *step {
	s := newStep(fmt.Sprintf("%T", w), func(context.Context) error { return w.Wait() })
	s.worker = w
	if nested := catacombOf(w); nested != nil {
		s.name = nested.name
	}
	s.ctx, s.cancel = context.WithCancelCause(c.valuesFor(s.name))
	return s
}

func cleanupStep(fn func() error) *step {
	name := "cleanup " + runtime.FuncForPC(reflect.ValueOf(fn).Pointer()).Name()
	return newStep(name, func(context.Context) error { return fn() })
}

type labelled struct {
	name string
	ctx  context.Context
}

// valuesFor returns the catacomb's values with a child's profile label. It keeps
// the last one, as children that come in numbers share a name.
func (c *Catacomb) valuesFor(name string) context.Context {
	last := c.lastLabelled.Load()
	if last == nil || last.name != name {
		last = &labelled{name, pprof.WithLabels(c.values, pprof.Labels("child", name))}
		c.lastLabelled.Store(last)
	}
	return last.ctx
}

// run is a step's one goroutine.
func (c *Catacomb) run(s *step) {
	ctx := s.ctx
	if s.isCleanup() {
		ctx = c.valuesFor(s.name)
	}
	pprof.SetGoroutineLabels(ctx)
	guard(func() error { return s.body(ctx) }, func(err error) { c.finish(s, err) })
}

func (c *Catacomb) finish(s *step, err error) {
	if !s.isCleanup() {
		err = withoutStop(s.ctx, err)
		err = withoutStop(c.ctx, err) // a child may also have ended on Work's context
	}
	s.err = err
	switch {
	case s.late: // stopLate returns its error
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
	c.unlink(s)
	c.mu.Unlock()
	close(s.done)
}
