package admission

import (
	"context"
	"errors"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/util/retry"

	"github.com/kubekeep/kubekeep/ensure"
	"github.com/kubekeep/kubekeep/lifecycle"
	"github.com/kubekeep/kubekeep/lifecycle/keeper"
)

// join takes a Lease, registers, and starts what keeps both. A leaving replica either
// sees the Lease, or loses to the annotation, or removes the configuration before it.
func (w *Webhook) join(ctx context.Context, c *lifecycle.Catacomb) error {
	if err := w.roster.join(ctx); err != nil {
		return err
	}
	if err := w.findNamespace(ctx); err != nil {
		return err
	}
	live, err := w.registry.read(ctx, w.config.Name)
	if err != nil {
		return err
	}
	w.first.Store(ownEntry(live) == nil)
	if err := w.beginPending(ctx, c, live); err != nil {
		return err
	}
	overtaken := func(err error) bool { return apierrors.IsNotFound(err) || apierrors.IsConflict(err) }
	err = retry.OnError(retry.DefaultRetry, overtaken, func() error {
		if err := w.repair(ctx, true); err != nil {
			return err
		}
		if err := w.registry.annotate(ctx, w.config.Name, joinAnnotation, w.roster.own.Name); err != nil {
			return err
		}
		return w.repair(ctx, true) // in a shared configuration, only our entries would have gone
	})
	if errors.Is(err, ensure.ErrNotOwned) { // another install came first, and its entries are not ours to take back
		w.first.Store(false)
	}
	if err != nil {
		return err
	}
	return w.keep(ctx, c)
}

// repair registers this replica's entries. Unless it is joining, it leaves those of a
// newer release in place.
func (w *Webhook) repair(ctx context.Context, joining bool) error {
	live, err := w.registry.read(ctx, w.config.Name)
	if err != nil {
		return err
	}
	if w.installedElsewhere(live) {
		return fmt.Errorf("%w: replicas in the namespace %s have registered it; choose another Name, or Unregister theirs", ensure.ErrNotOwned, installedIn(live))
	}
	if err := w.checkPending(ctx, live, joining); err != nil {
		return err
	}
	// Missing entries are put back whoever is newest, as that replica may have crashed.
	if !joining && ownEntry(live) != nil {
		if superseded, err := w.roster.superseded(ctx); superseded || err != nil {
			return err
		}
	}
	// What was last known of these two will do for the entries, which must not wait for them.
	podsErr := w.findOwnPods(ctx, live)
	bundle, bundleErr := w.caBundle(ctx)
	stale := errors.Join(podsErr, bundleErr)
	if stale != nil && (joining || ownEntry(live) != nil) {
		return stale
	}
	register := w.registry.register
	if w.pending.Load() {
		register = w.registerPending
	}
	if err := register(ctx, w.desired(bundle, live), live); err != nil {
		return errors.Join(err, stale)
	}
	w.publisher.found(bundle)
	return stale
}

// installedElsewhere reports whether live belongs to replicas in another namespace.
func (w *Webhook) installedElsewhere(live *configuration) bool {
	namespace := installedIn(live)
	return namespace != "" && namespace != w.config.Namespace
}

// caBundle reads afresh, as a replica that lags must not undo a step of a rotation. Beside
// an error it returns the bundle that it last knew.
func (w *Webhook) caBundle(ctx context.Context) ([]byte, error) {
	certificates := w.config.Certificates
	if certificates == nil {
		return w.config.CABundle, nil
	}
	err := certificates.sync(ctx, false)
	return certificates.CABundle(), err
}

func (w *Webhook) keep(ctx context.Context, c *lifecycle.Catacomb) (err error) {
	w.keeper, err = startKeeper(ctx, c, keeper.Config{
		Name:   "registration " + w.config.Name,
		Watch:  []keeper.Source{w.registry.watchOne(w.config.Name)},
		Ensure: func(ctx context.Context) error { return w.repair(ctx, false) },
	})
	if err != nil {
		return err
	}
	w.publisher.poke = w.keeper.Poke
	if certificates := w.config.Certificates; certificates != nil {
		if err := certificates.addPublisher(&w.publisher, c); err != nil {
			return err
		}
	}
	if err := w.keeper.WaitReady(ctx); err != nil {
		return err
	}
	if w.pending.Load() {
		if err := c.Go("probe "+w.config.Name, w.probeWhilePending); err != nil {
			return err
		}
	}
	return c.Go("lease "+w.config.Name, w.keepLease)
}

func (w *Webhook) keepLease(ctx context.Context) error {
	return w.roster.keep(ctx, w.keeper.Poke) // to notice replicas that have crashed or left
}
