package admission

import (
	"context"
	"fmt"
	"net/http"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/kubekeep/kubekeep/internal/tree"
	"github.com/kubekeep/kubekeep/labels"
	"github.com/kubekeep/kubekeep/lifecycle"
	"github.com/kubekeep/kubekeep/lifecycle/keeper"
)

// Webhook is one replica of a registered webhook. It is a lifecycle.Worker.
type Webhook struct {
	worker
	config Config
	// mux is nil unless Config.Mux is a ServeMux.
	mux      *ServeMux
	install  install
	registry registry
	roster   *roster
	keeper   *keeper.Keeper
	// publisher knows which CA bundle is registered.
	publisher publisher
	// namespaceUID is empty if the account may not read the Namespace.
	namespaceUID types.UID
	// selector is the Service's as last known, if it takes the place of Config.OwnPods.
	selector labels.Set

	// first says that the entries were not registered before this start.
	first, started atomic.Bool
	// pending is set while the webhook waits to be reachable before it is registered.
	pending atomic.Bool
	// closing begins when the replica leaves.
	closing closing
	// unregistered is when it removed the entries.
	unregistered atomic.Pointer[time.Time]
}

// Start mounts the handler, registers it, and keeps the registration until Kill.
// If it fails, it leaves nothing behind. ctx bounds the start only. [Serve] does
// this for several webhooks, with their server.
//
// On a [ServeMux], a new webhook that other live replicas lack is registered only
// once the API server reaches a replica that has it, which may be after Start returns.
//
// On Kill the replica unregisters if it is the last and the webhook fails open
// or has UnregisterOnStop. Then it serves on for Drain, and unmounts. Webhooks of
// one ServeMux that stop one after another share that time.
func Start(ctx context.Context, config Config) (*Webhook, error) {
	w, err := newWebhook(config)
	if err != nil {
		return nil, err
	}
	plan := lifecycle.Plan{Name: "webhook " + config.Name, StopTimeout: w.config.Drain + 30*time.Second}
	w.worker, err = startWorker(ctx, plan, func(ctx context.Context, c *lifecycle.Catacomb) error {
		if err := w.mount(c); err != nil {
			return err
		}
		if err := c.Defer(func() error { return w.stop(context.WithoutCancel(ctx)) }); err != nil {
			return err
		}
		if err := w.join(ctx, c); err != nil {
			return err
		}
		if err := newSweeper(w.config).startAmongOthers(ctx, c); err != nil {
			return err
		}
		if w.mux != nil {
			w.mux.drain.add()
		}
		w.started.Store(true)
		return nil
	})
	if err != nil {
		return nil, err
	}
	return w, nil
}

func newWebhook(config Config) (*Webhook, error) {
	config = config.withDefaults().clone()
	err := config.validate()
	var spec string
	if err == nil {
		spec, err = config.digest()
	}
	if err != nil {
		return nil, fmt.Errorf("start webhook %q: %w", config.Name, err)
	}
	var replica string
	mux, isOurs := config.Mux.(*ServeMux)
	if isOurs {
		replica = mux.replicaName()
	}
	return &Webhook{
		config:   config,
		mux:      mux,
		install:  newInstall(config),
		registry: newRegistry(config.Client, config.Validating),
		roster:   newRoster(config, config.labelValue(), spec, replica),
	}, nil
}

// configuration returns what to register, with this CA bundle.
func (c Config) configuration(bundle []byte) *configuration {
	desired := &configuration{
		Name:        c.Name,
		Labels:      labels.Merge(c.Labels, labels.Set{namespaceLabel: c.Namespace}),
		Annotations: c.Annotations,
		Webhooks:    c.entries(),
	}
	for i := range desired.Webhooks {
		desired.Webhooks[i].ClientConfig.CABundle = bundle
	}
	return desired
}

// digest is the same in all replicas of one release. So it leaves out what they look up.
func (c Config) digest() (string, error) {
	spec, err := tree.Desired(c.configuration(c.CABundle), true)
	return tree.Hash(spec), err
}

func (w *Webhook) mount(c *lifecycle.Catacomb) error {
	err := w.mountAt(c, w.config.Path, w.config.Handler)
	if err == nil && w.config.Probe {
		err = w.mountProbe(c)
	}
	return err
}

func (w *Webhook) mountProbe(c *lifecycle.Catacomb) error {
	return w.mountAt(c, w.config.probePath(), Handle(answerProbe))
}

func (w *Webhook) mountAt(c *lifecycle.Catacomb, path string, handler http.Handler) error {
	err := w.config.Mux.AddHandler(http.MethodPost, path, http.HandlerFunc(func(reply http.ResponseWriter, r *http.Request) {
		w.closing.closeIfDue(reply)
		handler.ServeHTTP(reply, r)
	}))
	if err != nil {
		return fmt.Errorf("mount: %w", err)
	}
	if w.mux != nil {
		w.mux.attach(w.config.labelValue())
	}
	return c.Defer(func() error {
		if w.mux != nil {
			w.mux.detach(path, w.mayBeCalled())
		} else {
			w.config.Mux.RemoveHandler(http.MethodPost, path)
		}
		return nil
	})
}

// Health says why the registration may be wrong right now, or returns nil. It fails while
// the API server is down, when the webhook still serves, so it is no readiness check.
func (w *Webhook) Health() error { return w.keeper.Health() }
