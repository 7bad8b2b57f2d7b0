package lifecycle

import (
	"context"
	"errors"
	"math"
)

// unbounded is the StopTimeout of a wrapper, whose owner sets the real one.
const unbounded = math.MaxInt64

// Runnable is a function that runs until its context ends. Its Start method
// makes it what a controller-runtime manager runs.
type Runnable func(ctx context.Context) error

// Start calls r.
func (r Runnable) Start(ctx context.Context) error { return r(ctx) }

// FromRunnable runs start as a worker, as in FromRunnable(ctx, "manager",
// mgr.Start). ctx gives values only; Kill ends the context that start gets.
func FromRunnable(ctx context.Context, name string, start Runnable) Worker {
	if name == "" {
		name = "runnable"
	}
	work := func(ctx context.Context, _ *Catacomb) error { return start(ctx) }
	// This plan and this context cannot be refused.
	c, _ := Invoke(context.WithoutCancel(ctx), Plan{Name: name, StopTimeout: unbounded, Work: work})
	return runnableWorker{c}
}

// runnableWorker has no WaitReady, since a Runnable cannot say that it is ready.
type runnableWorker struct{ catacomb *Catacomb }

func (w runnableWorker) Kill()           { w.catacomb.Kill() }
func (w runnableWorker) Wait() error     { return w.catacomb.Wait() }
func (w runnableWorker) Report() Report  { return w.catacomb.Report() }
func (w runnableWorker) self() *Catacomb { return w.catacomb }

// AsRunnable returns a Runnable that starts a worker, kills it when the context
// ends, and returns what its Wait does.
func AsRunnable[W Worker](start func(ctx context.Context) (W, error)) Runnable {
	return func(ctx context.Context) error {
		w, err := start(ctx)
		if err != nil {
			return err
		}
		if isNil(w) {
			return errors.New("start returned no worker and no error")
		}
		killed := make(chan error, 1)
		cancelKill := context.AfterFunc(ctx, func() { kill(w, killed) })
		defer cancelKill()
		err = w.Wait()
		endedByItself := cancelKill()
		if endedByItself {
			return err
		}
		return errors.Join(withoutStop(ctx, err), <-killed)
	}
}
