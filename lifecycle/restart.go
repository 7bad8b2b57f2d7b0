package lifecycle

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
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
// gives values only. It is ready once Start has first succeeded.
func Restart(ctx context.Context, plan RestartPlan) (*Catacomb, error) {
	plan.MinDelay = cmp.Or(plan.MinDelay, min(100*time.Millisecond, cmp.Or(plan.MaxDelay, unbounded)))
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
	note := func(change func(*history)) {
		c.mu.Lock()
		defer c.mu.Unlock()
		change(&c.history)
	}
	run := AsRunnable(func(ctx context.Context) (Worker, error) {
		w, err := p.Start(ctx)
		if err == nil && !isNil(w) {
			note(func(h *history) { h.current = w })
			c.Ready()
		}
		return w, err
	})
	for delay := p.MinDelay; ; delay += min(delay, p.MaxDelay-delay) {
		began, result := time.Now(), make(chan error)
		go guard(func() error { return run(ctx) }, func(err error) { result <- err })
		err := <-result
		note(func(h *history) { h.current = nil })
		if err == nil || ctx.Err() != nil || p.Fatal != nil && p.Fatal(err) {
			return err
		}
		note(func(h *history) { h.lastError = err })
		if time.Since(began) >= p.HealthyAfter {
			delay = p.MinDelay
		}
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(delay - rand.N(delay/2+1)):
			note(func(h *history) { h.restarts++ })
		}
	}
}
