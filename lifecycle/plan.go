package lifecycle

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"runtime/pprof"
	"slices"
	"time"
)

// Worker is anything that runs until it is told to stop.
type Worker interface {
	// Kill asks the worker to stop. It does not wait, and may be called again.
	Kill()
	// Wait blocks until the worker has stopped, and returns why it failed.
	Wait() error
}

// Plan describes a [Catacomb].
type Plan struct {
	// Name appears in errors, reports and profiles. It is required.
	Name string
	// Work is required. The catacomb stops when it returns, and it must return
	// once ctx ends.
	Work func(ctx context.Context, c *Catacomb) error
	// Init holds workers to add, in order, before Work starts.
	Init []Worker
	// StopTimeout bounds each step of stopping, the return of Work included.
	// Zero means 30 seconds.
	StopTimeout time.Duration
}

func (p Plan) validate() error {
	var problems []error
	if p.Name == "" {
		problems = append(problems, errors.New("Plan.Name is empty"))
	}
	if p.Work == nil {
		problems = append(problems, errors.New("Plan.Work is nil"))
	}
	if p.StopTimeout < 0 {
		problems = append(problems, errors.New("Plan.StopTimeout is negative"))
	}
	if i := slices.IndexFunc(p.Init, isNil); i >= 0 {
		problems = append(problems, fmt.Errorf("Plan.Init[%d] is nil", i))
	}
	return errors.Join(problems...)
}

func isNil(w Worker) bool {
	v := reflect.ValueOf(w)
	return !v.IsValid() || (v.Kind() == reflect.Pointer && v.IsNil())
}

// Invoke starts a catacomb, which stops when ctx ends. If the plan is invalid or
// ctx has already ended, it stops and awaits the Init workers and returns an error.
func Invoke(ctx context.Context, plan Plan) (*Catacomb, error) {
	c := &Catacomb{name: plan.Name, stopTimeout: plan.StopTimeout, ready: make(chan struct{}), dead: make(chan struct{})}
	if c.stopTimeout <= 0 {
		c.stopTimeout = 30 * time.Second
	}
	refusal := errors.Join(plan.validate(), context.Cause(ctx))
	ctx = pprof.WithLabels(ctx, pprof.Labels("catacomb", plan.Name))
	c.values = context.WithoutCancel(ctx)
	c.ctx, c.cancel = context.WithCancelCause(ctx)

	for i, w := range plan.Init {
		if isNil(w) {
			continue
		}
		if err := c.own(w); err != nil {
			refusal = errors.Join(refusal, fmt.Errorf("Plan.Init[%d]: %w", i, err))
			continue
		}
		// Not through Add, which would stop them out of order if one failed at once.
		child := c.workerStep(w)
		c.mu.Lock()
		c.push(child)
		c.mu.Unlock()
		go c.run(child)
	}
	if refusal != nil {
		c.Kill()
		c.unwind(nil)
		return nil, errors.Join(fmt.Errorf("invoke %q: %w", plan.Name, refusal), c.Wait())
	}

	work := newStep("Work", func(ctx context.Context) error { return plan.Work(ctx, c) })
	work.ctx = c.ctx
	work.isWork = true
	go c.run(work)
	context.AfterFunc(c.ctx, func() { c.unwind(work) })
	return c, nil
}
