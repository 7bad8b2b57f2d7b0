package admission

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"sync/atomic"
	"time"

	"github.com/go-logr/logr"
	registrationv1 "k8s.io/api/admissionregistration/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/util/retry"
	"k8s.io/utils/ptr"

	"github.com/kubekeep/kubekeep/ensure"
	"github.com/kubekeep/kubekeep/internal/await"
	"github.com/kubekeep/kubekeep/internal/tree"
	"github.com/kubekeep/kubekeep/lifecycle"
	"github.com/kubekeep/kubekeep/lifecycle/keeper"
)

// leaveTimeout bounds the requests of a stop.
const leaveTimeout = 20 * time.Second

// Webhook is one replica of a registered webhook. It is a lifecycle.Worker.
type Webhook struct {
	worker
	config       Config
	entries      []registrationv1.MutatingWebhook
	registration registration
	roster       roster
	keeper       *keeper.Keeper
	published    atomic.Pointer[publication]
	// first says that the entries were not registered before this start.
	first, started atomic.Bool
	// lapsed is when a renewal of the Lease last failed.
	lapsed atomic.Pointer[time.Time]
}

// publication is the CA bundle that a replica has found registered, and since when.
type publication struct {
	bundle []byte
	since  time.Time
}

// Start mounts the handler, registers it, and keeps the registration until Kill.
// If it fails, it leaves nothing behind. ctx bounds the start only.
//
// On Kill the replica unregisters if it is the last and the webhook fails open
// or has UnregisterOnStop. Then it serves on for Drain, and unmounts.
func Start(ctx context.Context, config Config) (*Webhook, error) {
	config = config.withDefaults()
	err := config.validate()
	if err != nil {
		return nil, fmt.Errorf("start webhook %q: %w", config.Name, err)
	}
	w := &Webhook{config: config, registration: newRegistration(config)}
	if w.worker, err = startWorker(ctx, lifecycle.Plan{Name: "webhook " + config.Name, StopTimeout: config.Drain + 2*leaveTimeout}, w.setUp); err != nil {
		return nil, err
	}
	return w, nil
}

func (w *Webhook) setUp(ctx context.Context, c *lifecycle.Catacomb) error {
	if err := w.plan(ctx); err != nil {
		return err
	}
	if err := w.mount(c, w.config.Path, w.config.Handler); err != nil {
		return err
	}
	if w.config.Probe {
		if err := w.mount(c, w.config.probePath(), Handle(answerProbe)); err != nil {
			return err
		}
	}
	if err := errors.Join(c.Defer(w.drain), c.Defer(func() error { return w.leave(context.WithoutCancel(ctx)) })); err != nil {
		return err
	}
	if err := w.join(ctx); err != nil {
		return err
	}
	return w.keep(ctx, c)
}

// plan works out the entries, once.
func (w *Webhook) plan(ctx context.Context) error {
	if c := &w.config; len(c.OwnPods) == 0 && c.Service != "" && c.covers("", "pods") {
		service, err := ensure.Get(ctx, c.Client.CoreV1().Services(c.Namespace), c.Service)
		if err == nil {
			c.OwnPods = service.Spec.Selector
		} else if !apierrors.IsNotFound(err) {
			return fmt.Errorf("find the webhook's own Pods, as Config.OwnPods is empty: %w", err)
		}
	}
	w.config.CABundle, w.entries = slices.Clone(w.config.CABundle), w.config.entries()
	spec, err := tree.Desired(&configuration{Webhooks: w.trusting(w.config.CABundle)}, true)
	w.roster = newRoster(w.config, tree.Hash(spec))
	return err
}

func (w *Webhook) trusting(bundle []byte) []registrationv1.MutatingWebhook {
	entries := slices.Clone(w.entries)
	for i := range entries {
		entries[i].ClientConfig.CABundle = bundle
	}
	return entries
}

func (w *Webhook) mount(c *lifecycle.Catacomb, path string, handler http.Handler) error {
	if err := w.config.Mux.AddHandler(http.MethodPost, path, handler); err != nil {
		return fmt.Errorf("mount: %w", err)
	}
	return c.Defer(func() error {
		w.config.Mux.RemoveHandler(http.MethodPost, path)
		return nil
	})
}

// join takes a Lease and then registers. A leaving replica either sees the
// Lease, or loses to markJoined, or removes the configuration before it.
func (w *Webhook) join(ctx context.Context) error {
	if err := w.roster.renew(ctx); err != nil {
		return err
	}
	if _, err := w.roster.others(ctx); err != nil { // fail now for a missing permission
		return err
	}
	live, err := w.registration.read(ctx)
	if err != nil {
		return err
	}
	w.first.Store(live == nil || w.ownEntry(live) == nil)
	return retry.OnError(retry.DefaultRetry, apierrors.IsNotFound, func() error {
		err := w.register(ctx)
		if err == nil {
			err = w.registration.markJoined(ctx, w.roster.own.Name)
		}
		if err == nil { // in a shared configuration, only our entries would have gone
			err = w.register(ctx)
		}
		return err
	})
}

func (w *Webhook) register(ctx context.Context) error {
	bundle := w.config.CABundle
	if certificates := w.config.Certificates; certificates != nil {
		// Read afresh: a replica that lags must not undo a step of a rotation.
		if err := certificates.sync(ctx, false); err != nil {
			return err
		}
		bundle = certificates.CABundle()
	}
	if err := w.registration.ensure(ctx, w.trusting(bundle)); err != nil {
		return err
	}
	if last := w.published.Load(); last == nil || !bytes.Equal(last.bundle, bundle) {
		w.published.Store(&publication{bundle, time.Now()})
	}
	return nil
}

func (w *Webhook) keep(ctx context.Context, c *lifecycle.Catacomb) (err error) {
	w.keeper, err = keeper.Start(ctx, keeper.Config{Name: "registration", Watch: []keeper.Source{w.registration.source}, Ensure: func(ctx context.Context) error {
		if superseded, err := w.roster.superseded(ctx); superseded || err != nil {
			return err
		}
		return w.register(ctx)
	}})
	if err == nil {
		err = c.Add(w.keeper)
	}
	if certificates := w.config.Certificates; certificates != nil && err == nil {
		certificates.webhooks.Store(w, nil)
		w.keeper.Poke() // for a rotation that began just now
		err = c.Defer(func() error { certificates.webhooks.Delete(w); return nil })
	}
	if err != nil {
		return err
	}
	if err := w.keeper.WaitReady(ctx); err != nil {
		return err
	}
	w.started.Store(true)
	return c.Go("lease", func(ctx context.Context) error {
		for await.Sleep(ctx, renewPeriod) == nil {
			if err := w.roster.renew(ctx); err != nil && ctx.Err() == nil {
				w.lapsed.Store(new(time.Now()))
				logr.FromContextOrDiscard(ctx).Error(err, "cannot renew the replica's Lease")
			}
			w.keeper.Poke() // to notice replicas that have crashed or left
		}
		return nil
	})
}

// leave gives up the Lease first, so that of replicas that stop together, one
// finds itself the last.
func (w *Webhook) leave(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, leaveTimeout)
	defer cancel()
	if err := w.roster.leave(ctx); err != nil {
		return err
	}
	// After an outage, the other replicas' Leases may be stale although they live.
	if lapsed := w.lapsed.Load(); !w.started.Load() && !w.first.Load() || lapsed != nil && time.Since(*lapsed) < leaseDuration {
		return nil
	}
	return retry.RetryOnConflict(retry.DefaultBackoff, func() error {
		live, err := w.registration.read(ctx)
		if live == nil || w.started.Load() && !w.config.UnregisterOnStop && w.failsClosed(live) {
			return err
		}
		if others, err := w.roster.others(ctx); len(others) > 0 || err != nil {
			return err
		}
		if err := w.registration.remove(ctx, live); err != nil && !apierrors.IsNotFound(err) {
			return fmt.Errorf("unregister: %w", err)
		}
		return nil
	})
}

// failsClosed also heeds what is registered, which a newer release may have changed.
func (w *Webhook) failsClosed(live *configuration) bool {
	entry := w.ownEntry(live)
	return w.config.FailurePolicy == registrationv1.Fail || entry != nil && ptr.Deref(entry.FailurePolicy, registrationv1.Fail) == registrationv1.Fail
}

func (w *Webhook) ownEntry(live *configuration) *registrationv1.MutatingWebhook {
	if i := slices.IndexFunc(live.Webhooks, func(entry registrationv1.MutatingWebhook) bool { return entry.Name == w.entries[0].Name }); i >= 0 {
		return &live.Webhooks[i]
	}
	return nil
}

func (w *Webhook) drain() error {
	if w.published.Load() != nil {
		time.Sleep(w.config.Drain)
	}
	return nil
}

// Health says why the registration may be wrong right now, or returns nil.
func (w *Webhook) Health() error { return w.keeper.Health() }
