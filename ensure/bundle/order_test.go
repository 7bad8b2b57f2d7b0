package bundle_test

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/kubekeep/kubekeep/ensure"
	"github.com/kubekeep/kubekeep/ensure/bundle"
	"github.com/kubekeep/kubekeep/ensure/ensuretest"
	"github.com/kubekeep/kubekeep/internal/test/contract"
)

// finishingWork stands in for the controllers: what a call writes is ready at once.
func finishingWork(t *testing.T, b contract.Backend) bundle.Option {
	return bundle.Progress(func(c bundle.Change) {
		if c.Action == ensure.Created || c.Action == ensure.Updated || c.Action == ensure.Recreated {
			require.NoError(t, b.MarkReady(c.Object()))
		}
	})
}

func TestAnIdleCallWithWavesAndHooksMakesNoRequest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		opts := []bundle.Option{contract.InWaves("fill"), bundle.Prune(), bundle.WaitReady(), finishingWork(t, r.Backend)}
		r.install(orderedRelease("1"), contract.Summary(6, 0, 0, 0), opts...)
		require.Zero(t, r.install(orderedRelease("1"), contract.Summary(0, 0, 6, 0), opts...), "after the install")

		r.install(orderedRelease("2"), contract.Summary(3, 3, 0, 1), opts...)
		for _, name := range []string{"setup", "backup", "fill"} {
			r.Expire(t, name)
		}
		require.Zero(t, r.install(orderedRelease("2"), contract.Summary(0, 0, 5, 0), opts...), "after the upgrade and the expiry")
	})
}

func TestAnIdleCallWithHooksOfOneNameMakesNoRequest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		opts := []bundle.Option{bundle.Prune(), bundle.WaitReady(), finishingWork(t, r.Backend)}
		r.install(releaseWithNamesakes("1"), contract.Summary(3, 0, 0, 0), opts...)
		require.Zero(t, r.install(releaseWithNamesakes("1"), contract.Summary(0, 0, 3, 0), opts...), "after the install")
		r.install(releaseWithNamesakes("2"), contract.Summary(0, 2, 1, 0), opts...)
		require.Zero(t, r.install(releaseWithNamesakes("2"), contract.Summary(0, 0, 3, 0), opts...), "after the upgrade")
	})
}

func TestALaggingWatchDoesNotPassARunningJobOffAsExpired(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		r.install(contract.Objects{contract.Job("other", "job:1")}, contract.Summary(1, 0, 0, 0))
		r.set("jobs", lagging)
		synctest.Wait()
		objects := contract.Objects{contract.ExpiringJob("migrate", "job:1")}
		r.install(objects, contract.Summary(1, 0, 0, 0))
		report := r.Install(t, objects, contract.Summary(0, 0, 1, 0))
		require.Equal(t, "Pending", report.Condition("Ready", 1).Reason)
	})
}

func TestAJobThatCannotBeReadFailsAloneAndHoldsBackLaterWaves(t *testing.T) {
	for name, job := range map[string]ensure.Object{
		"with a TTL": contract.ExpiringJob("migrate", "job:1"),
		"a hook":     contract.Hook("pre-install,pre-upgrade", contract.Job("migrate", "job:1")),
	} {
		t.Run(name, func(t *testing.T) {
			c := ensuretest.New()
			b := backend(c)
			b.Install(t, contract.Objects{job}, contract.Summary(1, 0, 0, 0))
			b.Bundles = intercepted(c, func(_ context.Context, r *request, send func() error) error {
				if r.resource == "jobs" {
					return apierrors.NewServiceUnavailable("down")
				}
				return send()
			})
			peer := contract.ConfigMap("peer")
			peer.SetAnnotations(job.GetAnnotations())
			_, err := b.TryInstall(t, contract.Objects{job, peer, contract.Secret("later")}, contract.InWaves("later"))
			require.True(t, apierrors.IsServiceUnavailable(err), err)
			b.Live(t, peer)
			b.Gone(t, contract.Secret("later"))
		})
	}
}

// mapperWithOutage cannot look up the kind Mouse.
type mapperWithOutage struct{ meta.RESTMapper }

var errDiscovery = errors.New("discovery is down")

func (m mapperWithOutage) RESTMapping(gk schema.GroupKind, versions ...string) (*meta.RESTMapping, error) {
	if gk.Kind == "Mouse" {
		return nil, errDiscovery
	}
	return m.RESTMapper.RESTMapping(gk, versions...)
}

func TestAWaveWhoseOnlyKindIsDownHoldsBackTheNext(t *testing.T) {
	c := ensuretest.New()
	b := backend(c)
	b.Bundles = bundle.NewCluster(c.Dynamic, mapperWithOutage{c.Mapper})
	_, err := b.TryInstall(t, contract.Objects{contract.ConfigMap("a"), b.Mouse(t, "v1", "m"), contract.Secret("later")}, contract.InWaves("m", "later"))
	require.ErrorIs(t, err, errDiscovery)
	b.Live(t, contract.ConfigMap("a"))
	b.Gone(t, contract.Secret("later"))
}

func TestALateKindDoesNotHoldUpACallForEver(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := ensuretest.New()
		b := backend(c)
		comes := contract.Hook("post-upgrade", contract.Parse(t, "{apiVersion: example.com/v1, kind: Monitor, metadata: {name: comes}}"))
		never := contract.Hook("post-upgrade", b.Mouse(t, "v1", "never"))
		operator := contract.After("a", func() { c.AddKind(comes.GroupVersionKind(), meta.RESTScopeNamespace) })
		_, err := b.TryInstall(t, contract.Objects{contract.ConfigMap("a"), comes, never}, operator, bundle.RollbackOnError())
		require.True(t, meta.IsNoMatchError(err), err)
		require.ErrorContains(t, err, "stopped waiting")
		b.Gone(t, contract.ConfigMap("a"), contract.ConfigMap("kubekeep.app"))
	})
}

func TestACallThatWaitsForALateKindCanBeSuperseded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := ensuretest.New()
		b := backend(c)
		mouse := b.Mouse(t, "v1", "m")
		first := make(chan error)
		go func() {
			_, err := b.TryInstall(t, contract.Objects{contract.ConfigMap("a"), mouse}, contract.InWaves("m"))
			first <- err
		}()
		synctest.Wait()
		b.Replica().Install(t, contract.Objects{contract.ConfigMap("a")}, contract.Summary(0, 0, 1, 0), bundle.Prune())
		_, err := b.Resource(t, b.MiceCRD(t, "v1")).Create(t.Context(), b.MiceCRD(t, "v1"), metav1.CreateOptions{})
		require.NoError(t, err)
		require.ErrorIs(t, <-first, bundle.ErrSuperseded)
		b.Gone(t, mouse)
	})
}

func TestTwoReplicasThatWaitForALateKindBothSucceed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := ensuretest.New()
		b := backend(c)
		results := make(chan error)
		for range 2 {
			go func() {
				_, err := b.Replica().TryInstall(t, contract.Objects{contract.ConfigMap("a"), b.Mouse(t, "v1", "m")}, contract.InWaves("m"))
				results <- err
			}()
			synctest.Wait()
		}
		_, err := b.Resource(t, b.MiceCRD(t, "v1")).Create(t.Context(), b.MiceCRD(t, "v1"), metav1.CreateOptions{})
		require.NoError(t, err)
		require.NoError(t, errors.Join(<-results, <-results))
		require.ElementsMatch(t, []string{"ConfigMap a", "Mouse m"}, b.Members(t))
	})
}

func TestAMendWithNoClaimKeepsToTheWaves(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := ensuretest.New()
		b, webhook := withWebhook(t, c)
		objects := func(image string) contract.Objects {
			return contract.Objects{contract.Hook("pre-install,pre-upgrade", contract.Job("migrate", image)), operatorAt(image), webhook}
		}
		backend(c).Install(t, objects("broken"), contract.Summary(3, 0, 0, 0), finishingWork(t, b))
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		_, _, err := bundle.Ensure(ctx, b.Bundles, b.ID(), objects("fixed"))
		require.ErrorContains(t, err, "failed calling webhook")
		require.True(t, runsBrokenImage(t, c), "the migration has not finished")

		require.NoError(t, b.MarkReady(b.Live(t, contract.Job("migrate", ""))))
		b.Install(t, objects("fixed"), contract.Summary(0, 1, 2, 0))
	})
}

func TestADeleteFailsIfAKindCouldBeReadOnlyAfterAWave(t *testing.T) {
	c := ensuretest.New()
	b := backend(c)
	b.Install(t, contract.Objects{contract.ConfigMap("a"), contract.Secret("s"), contract.Account("last")}, contract.Summary(3, 0, 0, 0), contract.InWaves("s", "last"))
	var listed atomic.Bool
	b.Bundles = intercepted(c, func(_ context.Context, r *request, send func() error) error {
		if r.resource == "secrets" && !listed.Swap(true) {
			return apierrors.NewServiceUnavailable("down")
		}
		return send()
	})
	_, err := bundle.Delete(t.Context(), b.Bundles, b.ID())
	require.True(t, apierrors.IsServiceUnavailable(err), err)
	require.Equal(t, []string{"Secret s"}, b.Members(t))
	require.Equal(t, contract.Summary(0, 0, 0, 1), b.Uninstall(t).Summary())
}

func TestTheParentsRecordOfRunsKeepsItsFormat(t *testing.T) {
	b := backend(ensuretest.New())
	role := contract.Hook("pre-upgrade", contract.ClusterRole("a b"))
	objects := contract.Objects{
		contract.Hook("pre-install", contract.Job("setup", "job:1")), contract.Hook("pre-install", contract.Secret("s", "k", "v")), role, contract.ConfigMap("app"),
	}
	_, err := b.TryInstall(t, objects, contract.After("setup", func() { b.FailJob(t, "setup") }))
	require.ErrorIs(t, err, ensure.ErrFailed)
	parents := b.Client.CoreV1().ConfigMaps("shop")
	parent := contract.Read(t, parents, "kubekeep.app")
	require.Equal(t, "true", parent.Annotations["kubekeep/installing"])
	require.Regexp(t, `^ClusterRole.rbac.authorization.k8s.io /a%20b [\w-]{24}\nJob.batch shop/setup due\nSecret shop/s -\n$`, parent.Data["ran"])

	contract.Edit(t, parents, parent.Name, func(cm *corev1.ConfigMap) { cm.Data["ran"] = "Job.batch shop/setup\n" })
	_, err = b.Replica().TryInstall(t, objects)
	require.ErrorContains(t, err, "is damaged")
}
