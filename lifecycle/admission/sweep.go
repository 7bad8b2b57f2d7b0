package admission

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"github.com/go-logr/logr"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"github.com/kubekeep/kubekeep/internal/await"
	"github.com/kubekeep/kubekeep/labels"
	"github.com/kubekeep/kubekeep/lifecycle"
	"github.com/kubekeep/kubekeep/lifecycle/keeper"
)

// sweeper removes the webhooks that point at this replica's server and that no live
// replica wants, as after a rollback. Every call of one would fail.
type sweeper struct {
	install install
	// mux, if set, knows the webhooks that this process serves.
	mux *ServeMux

	// grace is how long this process may take to start its next webhook.
	grace time.Duration
	// unwanted holds since when no replica has wanted each webhook.
	unwanted map[types.UID]time.Time
	// lastSeen is what was registered at the last sweep.
	lastSeen policies
	// outcome is that of the last sweep after a start, and nil before the first.
	outcome atomic.Pointer[error]
}

// newSweeper needs of c only the client, the mux and where the server is.
func newSweeper(c Config) *sweeper {
	mux, _ := c.Mux.(*ServeMux)
	return &sweeper{install: newInstall(c), mux: mux}
}

// startAmongOthers is for a process that may be about to start another webhook, or have just
// stopped one. One sweeper of a ServeMux watches, and any other looks now and then.
func (s *sweeper) startAmongOthers(ctx context.Context, c *lifecycle.Catacomb) error {
	s.grace = 2 * renewPeriod
	if s.mux != nil && s.mux.watcher.CompareAndSwap(nil, s) {
		err := c.Defer(func() error {
			s.mux.watcher.Store(nil)
			return nil
		})
		if err != nil {
			return err
		}
		return s.start(ctx, c)
	}
	return c.Go("sweep", func(ctx context.Context) error {
		for await.Sleep(ctx, renewPeriod) == nil {
			if err := inOnePeriod(ctx, s.sweep); err != nil && ctx.Err() == nil {
				logr.FromContextOrDiscard(ctx).Error(err, "cannot look for webhooks that no replica wants")
			}
		}
		return nil
	})
}

// start sweeps as soon as a configuration changes, which a webhook's last replica sees to
// when it leaves.
func (s *sweeper) start(ctx context.Context, c *lifecycle.Catacomb) error {
	selector, err := labels.SelectorFor(labels.Set{namespaceLabel: s.install.namespace})
	if err != nil {
		return err
	}
	config := keeper.Config{Name: "sweep", Resync: renewPeriod, Ensure: func(ctx context.Context) error {
		err := s.sweep(ctx)
		s.outcome.Store(&err)
		return err
	}}
	for _, r := range bothRegistries(s.install.client) {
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

// sweep reads the Leases after the configurations. A replica that joins in between then
// either shows, or has moved the version that the removal names.
func (s *sweeper) sweep(ctx context.Context) error {
	before := s.unwanted
	s.unwanted = map[types.UID]time.Time{}
	webhooks, err := s.install.webhooks(ctx)
	if err != nil {
		return err
	}
	s.noteRemovals(webhooks)
	candidates := slices.DeleteFunc(slices.Clone(webhooks), s.isMounted)
	// A webhook that is pending here may be a candidate under a new name.
	waiting := slices.ContainsFunc(webhooks, func(r registered) bool { return r.isPending() && s.isMounted(r) })
	if len(candidates) == 0 || waiting {
		return nil
	}
	replicas, err := s.install.wantedBy(ctx)
	if err != nil {
		return err
	}
	var errs []error
	for _, c := range candidates {
		if len(replicas[c.id()]) > 0 {
			continue
		}
		s.unwanted[c.live.UID] = cmp.Or(before[c.live.UID], time.Now())
		if s.graceIsOver(s.unwanted[c.live.UID]) {
			logr.FromContextOrDiscard(ctx).Info("removing a webhook that no replica wants", "webhook", c.live.Name)
			errs = append(errs, c.registry.remove(ctx, c.live))
		}
	}
	return errors.Join(errs...)
}

func (s *sweeper) isMounted(r registered) bool { return s.mux != nil && s.mux.hasMounted(r.id()) }

// graceIsOver reports whether this process can no longer be about to start a webhook that
// has been unwanted since then. A ServeMux shows when it last started one.
func (s *sweeper) graceIsOver(since time.Time) bool {
	if s.mux != nil {
		since = s.mux.lastMounted()
	}
	return time.Since(since) >= s.grace
}

// noteRemovals tells the mux which calls can no longer find a replica.
func (s *sweeper) noteRemovals(webhooks []registered) {
	if s.mux == nil {
		return
	}
	now := policies{}
	for _, r := range webhooks {
		if entry := ownEntry(r.live); entry != nil {
			now[pathOf(entry.ClientConfig)] = policyOf(entry)
		}
	}
	s.mux.redirector.noteRemovals(s.lastSeen, now)
	s.lastSeen = now
}
