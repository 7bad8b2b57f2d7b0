package admission

import (
	"context"
	"errors"
	"fmt"

	"github.com/go-logr/logr"

	"github.com/kubekeep/kubekeep/internal/await"
	"github.com/kubekeep/kubekeep/lifecycle"
	"github.com/kubekeep/kubekeep/lifecycle/keeper"
)

// worker is what this package's workers have in common.
type worker struct{ catacomb *lifecycle.Catacomb }

// Kill asks the worker to stop.
func (w worker) Kill() { w.catacomb.Kill() }

// Wait blocks until the worker has stopped, and returns why it failed.
func (w worker) Wait() error { return w.catacomb.Wait() }

// Report is the worker's part of a lifecycle report.
func (w worker) Report() lifecycle.Report { return w.catacomb.Report() }

// startWorker runs setUp under a new catacomb and returns once it has succeeded,
// or has been undone. ctx bounds setUp only.
func startWorker(ctx context.Context, plan lifecycle.Plan, setUp func(context.Context, *lifecycle.Catacomb) error) (worker, error) {
	plan.Work = func(running context.Context, c *lifecycle.Catacomb) error {
		starting, cancel := context.WithCancelCause(running)
		defer cancel(nil)
		defer context.AfterFunc(ctx, func() { cancel(context.Cause(ctx)) })()
		err := await.Reason(ctx)
		if err == nil {
			err = setUp(starting, c)
		}
		if ended := ctx.Err(); err != nil && ended != nil && !errors.Is(err, ended) {
			err = fmt.Errorf("%w: %w", ended, err)
		}
		if err != nil {
			return fmt.Errorf("start: %w", err)
		}
		c.Ready()
		<-running.Done()
		return nil
	}
	// Without a logger in the context, client-go would fall back to klog's own.
	values := logr.NewContext(context.WithoutCancel(ctx), logr.FromContextOrDiscard(ctx))
	c, err := lifecycle.Invoke(values, plan)
	if err == nil {
		err = c.WaitReady(values)
	}
	return worker{c}, err
}

// startKeeper starts a keeper as a child of owner, and bounds each of its attempts.
func startKeeper(ctx context.Context, owner *lifecycle.Catacomb, config keeper.Config) (*keeper.Keeper, error) {
	attempt := config.Ensure
	config.Ensure = func(ctx context.Context) error { return inOnePeriod(ctx, attempt) }
	k, err := keeper.Start(ctx, config)
	if err != nil {
		return nil, err
	}
	return k, owner.Add(k)
}

// inOnePeriod keeps a request that gets no answer from holding up the next attempt.
func inOnePeriod(ctx context.Context, requests func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, renewPeriod)
	defer cancel()
	return requests(ctx)
}
