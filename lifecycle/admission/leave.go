package admission

import (
	"context"
	"errors"
	"sync"
	"time"

	registrationv1 "k8s.io/api/admissionregistration/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/util/retry"

	"github.com/kubekeep/kubekeep/internal/batch"
)

// leaveTimeout bounds the requests of a stop, which must fit a Pod's 30 seconds of grace
// also when the API server is silent.
const leaveTimeout = 5 * time.Second

func leaveTogether(ctx context.Context, webhooks ...*Webhook) error {
	hasPending := sync.OnceValues(func() (bool, error) { return webhooks[0].install.hasPending(ctx) })
	errs := make([]error, len(webhooks))
	batch.Each(len(webhooks), len(webhooks), func(i int) { errs[i] = webhooks[i].leave(ctx, hasPending) })
	return errors.Join(errs...)
}

// stop is the end of a webhook from Start. One that never started drains apart from its mux.
func (w *Webhook) stop(ctx context.Context) error {
	if w.mux == nil || !w.started.Load() {
		return new(drain).stop(ctx, w.config.Drain, w)
	}
	w.mux.drain.remove()
	return w.mux.drain.stop(ctx, w.config.Drain, w)
}

// wasRegistered is true also of a webhook whose start failed after that.
func (w *Webhook) wasRegistered() bool { return w.started.Load() || w.publisher.last.Load() != nil }

func (w *Webhook) isUnregistered() bool { return w.unregistered.Load() != nil }

// mayBeCalled reports whether the API server may still call a webhook that has stopped.
func (w *Webhook) mayBeCalled() bool {
	if at := w.unregistered.Load(); at != nil {
		return time.Since(*at) < w.config.Drain
	}
	return w.started.Load()
}

// leave gives up the Lease first, so that of replicas that stop together, one
// finds itself the last.
func (w *Webhook) leave(ctx context.Context, hasPending func() (bool, error)) error {
	w.closing.begin(w.config.Drain)
	if err := w.roster.leave(ctx); err != nil {
		return err
	}
	// After an outage, the other replicas' Leases may have expired although they live.
	lapsed := w.roster.lapsed.Load()
	afterOutage := lapsed != nil && time.Since(*lapsed) < leaseDuration
	foundItThere := !w.started.Load() && !w.first.Load()
	if afterOutage || foundItThere {
		return nil
	}
	return retry.RetryOnConflict(retry.DefaultBackoff, func() error { return w.unregisterIfLast(ctx, hasPending) })
}

func (w *Webhook) unregisterIfLast(ctx context.Context, hasPending func() (bool, error)) error {
	live, err := w.registry.read(ctx, w.config.Name)
	if anyOwnEntry(live) == nil || w.installedElsewhere(live) {
		return err
	}
	if others, err := w.roster.others(ctx); len(others) > 0 || err != nil {
		return err
	}
	stays, err := w.stays(live, hasPending)
	if err != nil {
		return err
	}
	if stays && !w.roster.namespaceIsGoing(ctx) {
		err := w.registry.annotate(ctx, live.Name, leaveAnnotation, w.roster.own.Name)
		if apierrors.IsNotFound(err) { // a replica that does not want it was quicker
			return nil
		}
		return err
	}
	if err := w.registry.remove(ctx, live); err != nil {
		return err
	}
	w.unregistered.Store(new(time.Now()))
	return nil
}

// stays reports whether the last replica leaves live registered.
func (w *Webhook) stays(live *configuration, hasPending func() (bool, error)) (bool, error) {
	if !w.started.Load() || isPending(live) {
		return false, nil
	}
	if !w.config.UnregisterOnStop && w.failsClosed(live) {
		return true, nil
	}
	// A pending webhook may be this one under a new name. Its replicas then remove this one.
	return hasPending()
}

// failsClosed also heeds what is registered, which a newer release may have changed.
func (w *Webhook) failsClosed(live *configuration) bool {
	return w.config.FailurePolicy == registrationv1.Fail || policyOf(ownEntry(live)) == registrationv1.Fail
}
