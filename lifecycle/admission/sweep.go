package admission

import (
	"cmp"
	"context"
	"errors"
	"net/url"
	"sync/atomic"
	"time"

	"github.com/go-logr/logr"
	registrationv1 "k8s.io/api/admissionregistration/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/kubernetes"
	"k8s.io/utils/ptr"

	"github.com/kubekeep/kubekeep/internal/await"
	"github.com/kubekeep/kubekeep/internal/object"
	"github.com/kubekeep/kubekeep/labels"
	"github.com/kubekeep/kubekeep/lifecycle"
	"github.com/kubekeep/kubekeep/lifecycle/keeper"
)

// sweeper removes the webhooks that point at this replica's server and that no live
// replica wants, as after a rollback. Every call of one would fail.
type sweeper struct {
	namespace, server string
	client            kubernetes.Interface
	replicas          *census
	// mux, if set, knows the paths that this process serves.
	mux *ServeMux

	// grace is how long a webhook must have been unwanted, and unwanted holds since when.
	grace    time.Duration
	unwanted map[types.UID]time.Time
	// outcome is that of the last sweep after a start, and nil before the first.
	outcome atomic.Pointer[error]
}

// newSweeper needs of c only the client, the mux and where the server is.
func newSweeper(c Config) *sweeper {
	mux, _ := c.Mux.(*ServeMux)
	return &sweeper{
		namespace: c.Namespace,
		server:    c.server(),
		client:    c.Client,
		replicas:  &census{client: c.Client.CoordinationV1().Leases(c.Namespace), selector: replicaLabel},
		mux:       mux,
	}
}

// startSlowly is for a process that may be about to start another webhook, or have just
// stopped one.
func (s *sweeper) startSlowly(c *lifecycle.Catacomb) error {
	s.grace = 2 * renewPeriod
	return c.Go("sweep", func(ctx context.Context) error {
		for await.Sleep(ctx, renewPeriod) == nil {
			if err := inOnePeriod(ctx, s.sweep); err != nil && ctx.Err() == nil {
				logr.FromContextOrDiscard(ctx).Error(err, "cannot look for webhooks that no replica wants")
			}
		}
		return nil
	})
}

// start is for a process that has mounted all that it will. It sweeps as soon as a
// configuration changes, which a webhook's last replica sees to when it leaves.
func (s *sweeper) start(ctx context.Context, c *lifecycle.Catacomb) error {
	selector, err := labels.SelectorFor(labels.Set{namespaceLabel: s.namespace})
	if err != nil {
		return err
	}
	config := keeper.Config{Name: "sweep", Resync: renewPeriod, Ensure: func(ctx context.Context) error {
		err := s.sweep(ctx)
		s.outcome.Store(&err)
		return err
	}}
	for _, r := range bothRegistries(s.client) {
		if _, err := r.list(ctx); !apierrors.IsForbidden(err) {
			config.Watch = append(config.Watch, r.watchSome(selector))
		}
	}
	_, err = startKeeper(ctx, c, config)
	return err
}

// health differs from a keeper's in that it is nil before the first sweep. A start does not
// wait for one, as a leftover that cannot be removed must not keep a replica from serving.
func (s *sweeper) health() error { return ptr.Deref(s.outcome.Load(), nil) }

// candidate is a configuration that points at this server, but at nothing in this process.
type candidate struct {
	registry registry
	live     *configuration
}

// sweep reads the Leases after the configurations. A replica that joins in between then
// either shows, or has moved the version that the removal names.
func (s *sweeper) sweep(ctx context.Context) error {
	before := s.unwanted
	s.unwanted = map[types.UID]time.Time{}
	candidates, err := s.candidates(ctx)
	if len(candidates) == 0 || err != nil {
		return err
	}
	leases, err := s.replicas.live(ctx)
	if err != nil {
		return err
	}
	wanted := sets.New[string]()
	for _, lease := range leases {
		wanted.Insert(lease.Labels[replicaLabel])
	}
	var errs []error
	for _, c := range candidates {
		if wanted.Has(replicasOf(c.live.Name, c.registry.validating)) {
			continue
		}
		s.unwanted[c.live.UID] = cmp.Or(before[c.live.UID], time.Now())
		if time.Since(s.unwanted[c.live.UID]) >= s.grace {
			logr.FromContextOrDiscard(ctx).Info("removing a webhook that no replica wants", "webhook", c.live.Name)
			errs = append(errs, c.registry.remove(ctx, c.live))
		}
	}
	return errors.Join(errs...)
}

// candidates passes over a kind that the account may not list, and so has not registered.
func (s *sweeper) candidates(ctx context.Context) (found []candidate, _ error) {
	for _, r := range bothRegistries(s.client) {
		list, err := r.list(ctx)
		if apierrors.IsForbidden(err) {
			continue
		}
		if err != nil {
			return nil, err
		}
		items, err := object.Items(list)
		if err != nil {
			return nil, err
		}
		for _, item := range items {
			live, err := asConfiguration(item)
			if err != nil {
				return nil, err
			}
			if installedIn(live) == s.namespace && s.isUnserved(ownEntry(live).ClientConfig) {
				found = append(found, candidate{r, live})
			}
		}
	}
	return found, nil
}

func (s *sweeper) isUnserved(client registrationv1.WebhookClientConfig) bool {
	var path string
	if client.Service != nil {
		path = ptr.Deref(client.Service.Path, "")
	} else if address, err := url.Parse(ptr.Deref(client.URL, "")); err == nil {
		path = address.Path
	}
	return serverOf(client) == s.server && (s.mux == nil || !s.mux.hasMounted(path))
}
