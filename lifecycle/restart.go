package lifecycle

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"time"
)

// RestartPlan describes a worker that is started again when it fails.
type RestartPlan struct {
	// Name is required.
	Name string
	// Start is required. It begins one run; its context ends with Kill. An
	// error or a panic in it is a failed run.
	Start func(ctx context.Context) (Worker, error)
	// Fatal says which errors end the worker for good. Nil means none.
	Fatal func(error) bool
	// MinDelay is the wait after a first failure; zero means 100 ms. It doubles
	// up to MaxDelay; zero means 30 seconds, or MinDelay if that is more. Each
	// wait is cut by up to a half at random.
	MinDelay, MaxDelay time.Duration
	// HealthyAfter is how long a run must last to reset the wait. Zero means a minute.
	HealthyAfter time.Duration
}

// Restart returns a worker that runs plan.Start's worker again each time it
// fails. It ends when a run ends cleanly or fatally, or when it is killed; ctx
// gives values only.
//
// It is ready once a run has been: when the worker's WaitReady method returns
// nil, or at once if it has none.
//
// Two runs never overlap. If a run ends with [ErrStopTimeout], the next starts
// only when all that was left running has ended.
func Restart(ctx context.Context, plan RestartPlan) (*Catacomb, error) {
	defaultMinDelay := 100 * time.Millisecond
	if plan.MaxDelay != 0 {
		defaultMinDelay = min(defaultMinDelay, plan.MaxDelay)
	}
	plan.MinDelay = cmp.Or(plan.MinDelay, defaultMinDelay)
	plan.MaxDelay = cmp.Or(plan.MaxDelay, max(30*time.Second, plan.MinDelay))
	plan.HealthyAfter = cmp.Or(plan.HealthyAfter, time.Minute)
	if err := plan.validate(); err != nil {
		return nil, fmt.Errorf("restart %q: %w", plan.Name, err)
	}
	return Invoke(context.WithoutCancel(ctx), Plan{Name: plan.Name, StopTimeout: unbounded, Work: plan.loop})
}

func (p RestartPlan) validate() error {
	switch {
	case p.Name == "":
		return errors.New("RestartPlan.Name is empty")
	case p.Start == nil:
		return errors.New("RestartPlan.Start is nil")
	case p.MaxDelay < 0 || p.MaxDelay < p.MinDelay:
		return errors.New("RestartPlan.MaxDelay is negative or less than MinDelay")
	case p.MinDelay < 0:
		return errors.New("RestartPlan.MinDelay is negative")
	case p.HealthyAfter < 0:
		return errors.New("RestartPlan.HealthyAfter is negative")
	}
	return nil
}

func (p RestartPlan) loop(ctx context.Context, c *Catacomb) error {
	delay := p.MinDelay
	for {
		began := time.Now()
		err := p.runOnce(ctx, c)
		if err == nil || ctx.Err() != nil {
			return err
		}
		if p.Fatal != nil && p.Fatal(err) {
			return err
		}
		c.updateHistory(func(h *history) { h.lastError = err })
		if time.Since(began) >= p.HealthyAfter {
			delay = p.MinDelay
		}
		if !awaitAbandoned(ctx, err) {
			return err
		}
		jitter := rand.N(delay/2 + 1)
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(delay - jitter):
		}
		c.updateHistory(func(h *history) { h.restarts++ })
		delay += min(delay, p.MaxDelay-delay) // doubles it without overflow
	}
}

// runOnce starts a worker and returns when it has ended.
func (p RestartPlan) runOnce(ctx context.Context, c *Catacomb) error {
	var readiness sync.WaitGroup
	defer readiness.Wait()
	running, runEnded := context.WithCancel(ctx)
	defer runEnded()
	defer c.updateHistory(func(h *history) { h.current = nil })

	run := AsRunnable(func(ctx context.Context) (Worker, error) {
		w, err := p.Start(ctx)
		if err != nil || isNil(w) {
			return nil, err
		}
		c.updateHistory(func(h *history) { h.current = w })
		c.readyAfter(running, w, &readiness)
		return w, nil
	})
	result := make(chan error)
	go guard(func() error { return run(ctx) }, func(err error) { result <- err })
	return <-result
}

// readyAfter makes c ready when w is. A goroutine that it needs is added to group.
func (c *Catacomb) readyAfter(ctx context.Context, w Worker, group *sync.WaitGroup) {
	waiter, ok := w.(interface{ WaitReady(context.Context) error })
	if !ok {
		c.Ready()
		return
	}
	group.Add(1)
	go guard(func() error { return waiter.WaitReady(ctx) }, func(err error) {
		// Any error means not ready. Why a run failed is for its Wait to say.
		if err == nil {
			c.Ready()
		}
		group.Done()
	})
}

// awaitAbandoned waits for each step that err says was left running. It returns
// false if ctx ends first, or for an ErrStopTimeout that comes with no step.
func awaitAbandoned(ctx context.Context, err error) (allEnded bool) {
	if timeout, ok := err.(*timeoutError); ok { //nolint:errorlint // errors.As would find only the first
		select {
		case <-timeout.step.done:
			// A nested catacomb may have abandoned steps of its own since.
			return awaitAbandoned(ctx, timeout.step.err)
		case <-ctx.Done():
			return false
		}
	}
	parts := partsOf(err)
	if len(parts) == 0 {
		return !errors.Is(err, ErrStopTimeout)
	}
	for _, part := range parts {
		if !awaitAbandoned(ctx, part) {
			return false
		}
	}
	return true
}

func (c *Catacomb) updateHistory(change func(*history)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	change(&c.history)
}
