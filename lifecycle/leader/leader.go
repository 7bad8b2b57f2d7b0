// Package leader runs a function in only one of a service's replicas: the one
// that holds a Lease. It shares a Lease with client-go's elector.
//
// A leader that can reach the API server keeps the Lease until its work has
// returned, however long that takes. One that cannot has its work cancelled at
// the renew deadline, and rivals take over when the Lease expires. Work must stop
// in the time between the two, which is 49 seconds by default. See [OnOverrun] for
// work that may not.
package leader

import (
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/go-logr/logr"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/tools/leaderelection/resourcelock"

	"github.com/kubekeep/kubekeep/lifecycle"
)

// ErrLost is the cause of work's context when the Lease was not renewed in time,
// or was taken away.
var ErrLost = errors.New("lost the Lease")

// Run calls work each time this replica becomes the leader. It blocks until ctx
// ends, or work fails or finishes, and always until work has returned. It then
// releases the Lease, and returns work's error or panic, but not the cancellation
// that Run itself caused.
//
// If the Lease is lost, Run cancels work, waits for it, and stands for election
// again. Failed requests are logged and retried. Nothing else may use lock meanwhile.
func Run(ctx context.Context, lock resourcelock.Interface, work lifecycle.Runnable, opts ...Option) error {
	config := newConfig(opts)
	if err := errors.Join(validateArguments(lock, work), config.validate()); err != nil {
		return fmt.Errorf("leader: %w", err)
	}
	c := &candidate{
		config: config,
		work:   work,
		lease:  &lease{lock: lock, duration: config.leaseDuration, requestTimeout: config.renewDeadline / 2},
		log:    logr.FromContextOrDiscard(ctx).WithValues("lease", lock.Describe(), "identity", lock.Identity()),
	}
	return c.run(ctx)
}

func validateArguments(lock resourcelock.Interface, work lifecycle.Runnable) error {
	switch {
	case lock == nil:
		return errors.New("the lock is nil")
	case lock.Identity() == "":
		return errors.New("the lock's identity is empty")
	case work == nil:
		return errors.New("work is nil")
	}
	if lease, ok := lock.(*resourcelock.LeaseLock); ok {
		return validateName(lease.LeaseMeta)
	}
	return nil
}

// validateName refuses what the server always would, as Run would retry that for ever.
func validateName(lease metav1.ObjectMeta) error {
	if problems := validation.IsDNS1123Label(lease.Namespace); len(problems) > 0 {
		return fmt.Errorf("the Lease's namespace %q: %s", lease.Namespace, problems[0])
	}
	if problems := validation.IsDNS1123Subdomain(lease.Name); len(problems) > 0 {
		return fmt.Errorf("the Lease's name %q: %s", lease.Name, problems[0])
	}
	return nil
}

// candidate is one call of Run.
type candidate struct {
	config config
	work   lifecycle.Runnable
	lease  *lease
	log    logr.Logger
}

func (c *candidate) run(ctx context.Context) error {
	// Also after an election that ctx cut short, as its write may have arrived.
	defer c.release(ctx)
	for ctx.Err() == nil {
		if c.stand(ctx) {
			lost, err := c.lead(ctx)
			if err != nil || !lost {
				return err
			}
			c.release(ctx)
		}
		select {
		case <-ctx.Done():
		case <-time.After(wait.Jitter(c.config.retryPeriod, 0.2)):
		}
	}
	return nil
}

// stand makes one attempt to become the leader.
func (c *candidate) stand(ctx context.Context) (elected bool) {
	acquired, err := c.lease.acquire(ctx)
	if err != nil && ctx.Err() == nil {
		c.log.Error(err, "cannot acquire the Lease; will retry")
	}
	// A reply that came after the deadline no longer proves that the Lease is ours.
	return acquired && c.timeLeft(c.config.renewDeadline) > 0
}

// lead runs work, and renews the Lease until work has returned.
func (c *candidate) lead(ctx context.Context) (lost bool, err error) {
	term, endTerm := context.WithCancelCause(ctx)
	defer endTerm(nil)
	worker, err := lifecycle.Invoke(term, lifecycle.Plan{
		Name:        "leader of " + c.lease.lock.Describe(),
		StopTimeout: math.MaxInt64, // to give up on work would be to release the Lease under it
		Work:        func(ctx context.Context, _ *lifecycle.Catacomb) error { return c.work(ctx) },
	})
	if err != nil {
		return false, nil // the plan is valid, so ctx has ended
	}
	c.announce("became leader")
	defer c.announce("stopped leading")

	// Renewal outlives ctx and the term: a Lease that can be kept holds rivals off while work stops.
	working, workReturned := context.WithCancel(context.WithoutCancel(ctx))
	go func() {
		<-worker.Dead()
		endTerm(nil) // so that a late timer cannot make finished work count as lost
		workReturned()
	}()
	c.renewWhile(working, func() { endTerm(ErrLost) })
	return errors.Is(context.Cause(term), ErrLost), worker.Wait()
}

// renewWhile returns when working ends. Its deadlines are timers, so they also
// pass while a request hangs.
func (c *candidate) renewWhile(working context.Context, lose func()) {
	deadline := time.AfterFunc(c.timeLeft(c.config.renewDeadline), lose)
	defer deadline.Stop()
	overrun := time.AfterFunc(c.timeLeft(c.config.safeDuration()), func() {
		if working.Err() == nil {
			c.log.Error(ErrLost, "work has not returned, and another replica may now start")
			c.config.onOverrun()
		}
	})
	defer overrun.Stop()
	ticker := time.NewTicker(c.config.retryPeriod)
	defer ticker.Stop()

	for {
		select {
		case <-working.Done():
			return
		case <-ticker.C:
		}
		err := c.lease.renew(working)
		switch {
		case err == nil:
			deadline.Reset(c.timeLeft(c.config.renewDeadline))
			overrun.Reset(c.timeLeft(c.config.safeDuration()))
		case errors.Is(err, ErrLost):
			lose()
			ticker.Stop()
			c.log.Error(err, "stopping work")
		case working.Err() == nil:
			c.log.Error(err, "cannot renew the Lease; will retry")
		}
	}
}

// timeLeft returns what remains of a period that began with the last renewal.
func (c *candidate) timeLeft(period time.Duration) time.Duration {
	return period - time.Since(c.lease.renewedAt)
}

func (c *candidate) release(ctx context.Context) {
	if err := c.lease.release(context.WithoutCancel(ctx)); err != nil {
		c.log.Error(err, "cannot release the Lease; it will expire")
	}
}

func (c *candidate) announce(event string) {
	c.log.Info(event)
	c.lease.lock.RecordEvent(event)
}
