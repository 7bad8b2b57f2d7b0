package admission

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/go-logr/logr"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/retry"

	"github.com/kubekeep/kubekeep/ensure"
	"github.com/kubekeep/kubekeep/internal/await"
	"github.com/kubekeep/kubekeep/internal/kinds"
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

// findNamespace goes on without it if the account may not read it.
func (w *Webhook) findNamespace(ctx context.Context) error {
	namespace, err := w.config.Client.CoreV1().Namespaces().Get(ctx, w.config.Namespace, metav1.GetOptions{})
	switch {
	case apierrors.IsForbidden(err):
		logr.FromContextOrDiscard(ctx).Info("the webhook may outlast its namespace; let the account get that Namespace", "webhook", w.config.Name)
	case apierrors.IsNotFound(err): // a fake needs none
	case err != nil:
		return fmt.Errorf("get Namespace %s: %w", w.config.Namespace, err)
	case namespace.UID != "":
		w.namespace = namespace
	}
	return nil
}

// repair registers this replica's entries. Unless it is joining, it leaves those of a
// newer release in place.
func (w *Webhook) repair(ctx context.Context, joining bool) error {
	live, err := w.registry.read(ctx, w.config.Name)
	if err != nil {
		return err
	}
	if other := installedIn(live); other != "" && other != w.config.Namespace {
		return fmt.Errorf("%w: replicas in the namespace %s have registered it; choose another Name, or Unregister theirs", ensure.ErrNotOwned, other)
	}
	// Missing entries are put back whoever is newest, as that replica may have crashed.
	if !joining && ownEntry(live) != nil {
		if superseded, err := w.roster.superseded(ctx); superseded || err != nil {
			return err
		}
	}
	// What was last known of these two will do for the entries, which must not wait for them.
	podsErr := w.findOwnPods(ctx)
	bundle, bundleErr := w.caBundle(ctx)
	stale := errors.Join(podsErr, bundleErr)
	if stale != nil && (joining || ownEntry(live) != nil) {
		return stale
	}
	if err := w.registry.register(ctx, w.desired(bundle, live), live); err != nil {
		return errors.Join(err, stale)
	}
	w.publisher.found(bundle)
	return stale
}

// findOwnPods looks each time, as the Service may be created after the start.
func (w *Webhook) findOwnPods(ctx context.Context) error {
	c := w.config
	if len(c.OwnPods) > 0 || c.Service == "" || c.ReviewOwnObjects || !c.covers("", "pods") {
		return nil
	}
	service, err := ensure.Get(ctx, c.Client.CoreV1().Services(c.Namespace), c.Service)
	if err == nil {
		w.ownPods = service.Spec.Selector
	} else if !apierrors.IsNotFound(err) {
		return fmt.Errorf("find the webhook's own Pods, as Config.OwnPods is empty: %w", err)
	}
	return nil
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

// desired has the garbage collector remove the configuration with the namespace. The
// replicas cannot, as their account goes at the same time.
func (w *Webhook) desired(bundle []byte, live *configuration) *configuration {
	config := w.config
	config.OwnPods = w.ownPods
	desired := config.configuration(bundle)
	if w.namespace != nil && !isShared(live) {
		desired.OwnerReferences = []metav1.OwnerReference{{APIVersion: "v1", Kind: kinds.Namespace.Kind, Name: w.namespace.Name, UID: w.namespace.UID}}
	}
	return desired
}

func (w *Webhook) keep(ctx context.Context, c *lifecycle.Catacomb) (err error) {
	w.keeper, err = startKeeper(ctx, c, keeper.Config{
		Name:  "registration " + w.config.Name,
		Watch: []keeper.Source{w.registry.watchOne(w.config.Name)},
		Ensure: func(ctx context.Context) error {
			return inOnePeriod(ctx, func(ctx context.Context) error { return w.repair(ctx, false) })
		},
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
	return c.Go("lease "+w.config.Name, w.keepLease)
}

func (w *Webhook) keepLease(ctx context.Context) error {
	for await.Sleep(ctx, renewPeriod) == nil {
		err := inOnePeriod(ctx, func(ctx context.Context) error {
			_, err := w.roster.renew(ctx)
			return err
		})
		if err != nil && ctx.Err() == nil {
			w.lapsed.Store(new(time.Now()))
			logr.FromContextOrDiscard(ctx).Error(err, "cannot renew the replica's Lease")
		}
		w.keeper.Poke() // to notice replicas that have crashed or left
	}
	return nil
}

// inOnePeriod keeps a request that gets no answer from holding up the next attempt.
func inOnePeriod(ctx context.Context, requests func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, renewPeriod)
	defer cancel()
	return requests(ctx)
}
