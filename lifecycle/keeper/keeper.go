// Package keeper runs a function whenever the objects that it ensures change,
// so that an edit or a deletion is repaired at once.
//
// A keeper owns its informers and one goroutine that calls the function. It
// deletes nothing when it stops.
package keeper

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/go-logr/logr"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/util/workqueue"

	"github.com/kubekeep/kubekeep/lifecycle"
)

// Config describes a [Keeper].
type Config struct {
	// Name is required; it appears in errors, logs and reports.
	Name string
	// Ensure is required. It is called at start, after each change to a watched
	// object, and every Resync, but never concurrently. The keeper's own writes
	// are changes too, so it must write nothing when all is well, as
	// ensure.Ensure does. After an error it is called again with backoff.
	Ensure func(ctx context.Context) error
	// Watch says which objects to watch.
	Watch []Source
	// Resync is the period of the slow timer. Zero means ten minutes.
	Resync time.Duration
	// StuckAfter is how long one call of Ensure may take before Health gives
	// [ErrStuck]. The call is not cancelled. Zero means ten minutes, which leaves
	// time to wait for a rollout.
	StuckAfter time.Duration
	// Fatal says which of Ensure's errors stop the keeper. Nil means none.
	Fatal func(error) bool
}

func (c Config) validate() error {
	switch {
	case c.Name == "":
		return errors.New("Config.Name is empty")
	case c.Ensure == nil:
		return errors.New("Config.Ensure is nil")
	case c.Resync < 0:
		return errors.New("Config.Resync is negative")
	case c.StuckAfter < 0:
		return errors.New("Config.StuckAfter is negative")
	}
	for i, source := range c.Watch {
		if source.run == nil {
			return fmt.Errorf("Config.Watch[%d]: %w", i, cmp.Or(source.invalid, errors.New("the source is empty")))
		}
	}
	return nil
}

// ErrContested means that another controller keeps undoing the repairs. The keeper
// is backing off.
var ErrContested = errors.New("another controller is fighting over the object")

// ErrStuck means that a call of Ensure has taken longer than Config.StuckAfter.
// Nothing is repaired until it returns.
var ErrStuck = errors.New("the keeper's function has not returned")

var errNotYet = errors.New("the first run has not finished")

// maxDelay caps the backoff after errors and in a fight.
const maxDelay = time.Minute

// Keeper is a lifecycle.Worker that repairs drift.
type Keeper struct {
	config   Config
	catacomb *lifecycle.Catacomb
	queue    workqueue.TypedRateLimitingInterface[struct{}]

	mu sync.Mutex
	// runningSince is when the current call of Ensure began, or zero between calls.
	runningSince time.Time
	ensureErr    error
	watchErrs    []error
	fight        fight
}

// Start starts a keeper and returns at once; [Keeper.WaitReady] waits for its
// first success. ctx gives the logger and other values; only Kill stops it.
func Start(ctx context.Context, config Config) (*Keeper, error) {
	if err := config.validate(); err != nil {
		return nil, fmt.Errorf("keeper %q: %w", config.Name, err)
	}
	config.Watch = slices.Clone(config.Watch)
	config.Resync = cmp.Or(config.Resync, 10*time.Minute)
	config.StuckAfter = cmp.Or(config.StuckAfter, 10*time.Minute)
	// Without a logger in the context, client-go would fall back to klog's own.
	log := logr.FromContextOrDiscard(ctx).WithValues("keeper", config.Name)
	k := &Keeper{config: config, ensureErr: errNotYet, watchErrs: make([]error, len(config.Watch))}
	k.queue = workqueue.NewTypedRateLimitingQueueWithConfig(
		workqueue.NewTypedItemExponentialFailureRateLimiter[struct{}](50*time.Millisecond, maxDelay),
		workqueue.TypedRateLimitingQueueConfig[struct{}]{})
	values := logr.NewContext(context.WithoutCancel(ctx), log)
	var err error
	k.catacomb, err = lifecycle.Invoke(values, lifecycle.Plan{Name: config.Name, Work: k.work})
	return k, err
}

func (k *Keeper) work(ctx context.Context, c *lifecycle.Catacomb) error {
	context.AfterFunc(ctx, k.queue.ShutDown)
	for i, source := range k.config.Watch {
		err := c.Go("watch "+source.name, func(ctx context.Context) error { return source.run(ctx, k.listener(ctx, i)) })
		if err != nil {
			return err
		}
	}
	err := c.Go("resync", func(ctx context.Context) error {
		wait.JitterUntilWithContext(ctx, func(context.Context) { k.Poke() }, k.config.Resync, 0.1, true)
		return nil
	})
	for err == nil {
		item, shutDown := k.queue.Get()
		if shutDown || ctx.Err() != nil {
			return nil
		}
		err = k.runOnce(ctx, c)
		k.queue.Done(item)
	}
	return err
}

// runOnce returns only a fatal error.
func (k *Keeper) runOnce(ctx context.Context, c *lifecycle.Catacomb) error {
	k.mu.Lock()
	hold := time.Until(k.fight.holdUntil)
	k.mu.Unlock()
	if hold > 0 {
		k.queue.AddAfter(struct{}{}, hold)
		return nil
	}
	err := k.callEnsure(ctx)
	if ctx.Err() != nil {
		return nil
	}
	switch {
	case err == nil:
		k.queue.Forget(struct{}{})
		c.Ready()
	case k.config.Fatal != nil && k.config.Fatal(err):
		return err
	default:
		logr.FromContextOrDiscard(ctx).Error(err, "cannot repair; will retry")
		k.queue.AddRateLimited(struct{}{})
	}
	return nil
}

// callEnsure keeps what Health needs to know of the call.
func (k *Keeper) callEnsure(ctx context.Context) error {
	k.mu.Lock()
	k.runningSince = time.Now()
	k.mu.Unlock()

	err := k.config.Ensure(ctx)

	k.mu.Lock()
	defer k.mu.Unlock()
	k.runningSince = time.Time{}
	if ctx.Err() == nil {
		k.ensureErr = err
	}
	return err
}

func (k *Keeper) listener(ctx context.Context, index int) listener {
	return listener{
		changed: k.Poke,
		reverted: func(object string, r relevance) {
			if k.countRevert(object, r) {
				logr.FromContextOrDiscard(ctx).Error(ErrContested, "backing off", "object", object)
			}
		},
		connected: func(err error) {
			if err != nil {
				err = fmt.Errorf("watch %s: %w", k.config.Watch[index].name, err)
			}
			k.mu.Lock()
			defer k.mu.Unlock()
			k.watchErrs[index] = err
		},
	}
}

func (k *Keeper) countRevert(object string, r relevance) (fightBegan bool) {
	k.mu.Lock()
	defer k.mu.Unlock()
	// What changes while Ensure is not running is most likely someone else's business.
	if r == uncertain && k.runningSince.IsZero() {
		return false
	}
	return k.fight.count(object, time.Now())
}

// Poke has Ensure called soon, as when the desired state has changed.
func (k *Keeper) Poke() { k.queue.Add(struct{}{}) }

// Kill asks the keeper to stop.
func (k *Keeper) Kill() { k.catacomb.Kill() }

// Wait blocks until the keeper has stopped, and returns a fatal error or a panic.
func (k *Keeper) Wait() error { return k.catacomb.Wait() }

// WaitReady waits until Ensure has succeeded once. If ctx's deadline comes first,
// the error includes Ensure's last.
func (k *Keeper) WaitReady(ctx context.Context) error {
	err := k.catacomb.WaitReady(ctx)
	if errors.Is(err, context.DeadlineExceeded) { // a mere cancellation must stay one, for a clean stop
		return errors.Join(err, k.Health())
	}
	return err
}

// Health says why the objects may not be as desired right now: Ensure's last
// error (such as drift in an immutable field), a watch that cannot be opened,
// a [Bundle] in a namespace that is not watched, [ErrStuck] or [ErrContested].
// As a readiness probe, it fails in every replica while the API server is down.
func (k *Keeper) Health() error {
	var unwatched error
	for _, source := range k.config.Watch {
		if source.unwatched != nil {
			unwatched = errors.Join(unwatched, source.unwatched())
		}
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	return errors.Join(k.runErr(), errors.Join(k.watchErrs...), unwatched, k.fight.err(time.Now()))
}

// runErr says what is wrong with Ensure. The lock must be held.
func (k *Keeper) runErr() error {
	elapsed := time.Since(k.runningSince)
	if k.runningSince.IsZero() || elapsed < k.config.StuckAfter {
		return k.ensureErr
	}
	return fmt.Errorf("%w for %v", ErrStuck, elapsed.Round(time.Second))
}

// Report is the keeper's part of a lifecycle report, with its Health as the last error.
func (k *Keeper) Report() lifecycle.Report {
	report := k.catacomb.Report()
	if report.LastError != "" {
		return report
	}
	if err := k.Health(); err != nil && !errors.Is(err, errNotYet) {
		report.LastError = err.Error()
	}
	return report
}
