package bundle_test

import (
	"context"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	clienttesting "k8s.io/client-go/testing"

	"github.com/kubekeep/kubekeep/ensure"
	"github.com/kubekeep/kubekeep/ensure/bundle"
	"github.com/kubekeep/kubekeep/ensure/ensuretest"
	"github.com/kubekeep/kubekeep/internal/test/contract"
)

func (w *workers) uninstall(crashAt int) (survived bool) {
	return w.run(crashAt, func(ctx context.Context, cluster *bundle.Cluster) error {
		_, err := bundle.Delete(ctx, cluster, simulatedID, bundle.Concurrency(1))
		return err
	})
}

// startOver forgets the work and the writes so far.
func (w *workers) startOver() {
	w.log = nil
	w.cluster.ClearWrites()
}

// deleted returns the names of what has been deleted, in order.
func (w *workers) deleted() (names []string) {
	for _, write := range w.cluster.Writes() {
		if write.Verb == "delete" {
			names = append(names, write.Name)
		}
	}
	return names
}

// reinstall is the work of an install over what is left: every Job, and the workload if it went.
func (w *workers) reinstall() []string {
	if slices.Contains(w.deleted(), "operator") {
		return oneAfterAnother("setup", "migrate", "operator", "fill", "seed")
	}
	return oneAfterAnother("setup", "migrate", "fill", "seed")
}

func TestOneMoreDeleteFinishesAfterACrashAtAnyRequest(t *testing.T) {
	atEveryRequest(t, 10, func(w *workers, crashAt int) (survived bool) {
		w.install("1", neverCrash)
		w.startOver()
		survived = w.uninstall(crashAt)
		w.uninstall(neverCrash)
		assert.Equal(w.t, []string{"seed", "operator", "only-1", "migrate", "kubekeep.app"}, w.deleted(), "a crash at request %d", crashAt)
		assert.Empty(w.t, w.log)
		return survived
	})
}

func TestAnEnsureIsAnInstallAfterADeleteThatCrashedAtAnyRequest(t *testing.T) {
	atEveryRequest(t, 10, func(w *workers, crashAt int) (survived bool) {
		w.install("1", neverCrash)
		w.startOver()
		survived = w.uninstall(crashAt)
		var want []string
		if len(w.cluster.Writes()) > 0 {
			want = w.reinstall()
		}
		w.install("1", neverCrash)
		assert.Equal(w.t, want, w.log, "a crash at request %d", crashAt)
		w.assertSettled("1", crashAt)
		return survived
	})
}

// stopAfterDeleting makes a Delete that gives up once it has deleted this member.
func (w *workers) stopAfterDeleting(name string) {
	ctx, cancel := context.WithCancel(w.t.Context())
	defer cancel()
	_, err := bundle.Delete(ctx, w.cluster.Bundles, simulatedID, bundle.Concurrency(1), contract.After(name, cancel))
	require.ErrorIs(w.t, err, context.Canceled)
}

func TestAnInstallOverAnUnfinishedDeleteSurvivesACrashAtAnyRequest(t *testing.T) {
	atEveryRequest(t, 30, func(w *workers, crashAt int) (survived bool) {
		w.install("1", neverCrash)
		w.startOver()
		w.stopAfterDeleting("operator")
		want := w.reinstall()
		survived = w.install("1", crashAt)
		w.install("1", neverCrash)
		assert.Equal(w.t, want, w.log, "a crash at request %d", crashAt)
		w.assertSettled("1", crashAt)
		return survived
	})
}

func TestAnEnsureIsAnInstallAfterACleanupThatCrashedAtAnyRequest(t *testing.T) {
	atEveryRequest(t, 10, func(w *workers, crashAt int) (survived bool) {
		// The cleanup runs in the process of its call, whose requests must not count.
		requests := 0
		cleaning := false
		crashes := func() bool {
			if cleaning {
				requests++
			}
			return requests > crashAt
		}
		process := intercepted(w.cluster, func(_ context.Context, _ *request, send func() error) error {
			if crashes() {
				return assert.AnError
			}
			defer w.step()
			return send()
		})
		cleanup, err := ensureInOrder(w.t.Context(), process, orderedRelease("1"))
		require.NoError(w.t, err)
		w.startOver()
		cleaning = true
		survived = cleanup() == nil
		if len(w.deleted()) > 0 {
			want := w.reinstall()
			w.install("1", neverCrash)
			assert.Equal(w.t, want, w.log, "a crash after request %d", crashAt)
			w.assertSettled("1", crashAt)
		}
		return survived
	})
}

func TestAJobRunsAgainAfterAPruneThatCrashedAtAnyRequest(t *testing.T) {
	small := contract.Objects{contract.Secret("base")}
	large := append(slices.Clone(small), operatorAt("app:1"), contract.ExpiringJob("fill", "app:1"))
	atEveryRequest(t, 5, func(w *workers, crashAt int) (survived bool) {
		w.ensure(large, neverCrash)
		w.startOver()
		survived = w.ensure(small, crashAt)
		if slices.Contains(w.deleted(), "operator") {
			w.ensure(large, neverCrash)
			assert.Equal(w.t, oneAfterAnother("operator", "fill"), w.log, "a crash at request %d", crashAt)
		}
		return survived
	})
}

func TestAJobRunsAgainAfterARollbackThatCrashedOnceItHadDeletedIt(t *testing.T) {
	c := ensuretest.New()
	b := backend(c)
	b.Install(t, contract.Objects{contract.Secret("base")}, contract.Summary(1, 0, 0, 0))
	objects := contract.Objects{contract.ExpiringJob("migrate", "job:1")}
	ctx, giveUp := context.WithCancel(t.Context())
	defer giveUp()
	dead := false
	b.Bundles = intercepted(c, func(_ context.Context, r *request, send func() error) error {
		if dead {
			return assert.AnError
		}
		dead = r.verb == "delete"
		if r.verb == "get" && r.name == "migrate" && len(c.Writes()) > 1 { // the wait has begun
			giveUp()
		}
		return send()
	})
	c.ClearWrites()
	_, _, err := bundle.Ensure(ctx, b.Bundles, b.ID(), objects, bundle.WaitReady(), bundle.RollbackOnError(), bundle.Concurrency(1))
	require.ErrorIs(t, err, context.Canceled)
	b.Gone(t, objects...)
	report := b.Replica().Install(t, objects, contract.Summary(1, 0, 0, 0), bundle.DryRun())
	require.Equal(t, ensure.Created, report.Changes[0].Action)
}

func TestADeleteThatIsRefusedForgetsNoRun(t *testing.T) {
	c := ensuretest.New()
	b := backend(c)
	opts := []bundle.Option{contract.InWaves("fill"), finishingWork(t, b)}
	b.Install(t, orderedRelease("1"), contract.Summary(6, 0, 0, 0), opts...)
	c.Client.PrependReactor("delete", "*", func(action clienttesting.Action) (bool, runtime.Object, error) {
		return true, nil, apierrors.NewForbidden(action.GetResource().GroupResource(), "", assert.AnError)
	})
	_, err := bundle.Delete(t.Context(), b.Bundles, b.ID())
	require.True(t, apierrors.IsForbidden(err), err)
	c.ClearWrites()
	b.Install(t, orderedRelease("1"), contract.Summary(0, 0, 6, 0), opts...)
	require.Empty(t, c.Writes())
}

// refusingDeleteOf returns a Cluster that may not delete the objects of this name.
func refusingDeleteOf(c *ensuretest.Cluster, name string) *bundle.Cluster {
	return intercepted(c, func(_ context.Context, r *request, send func() error) error {
		if r.verb == "delete" && r.name == name {
			return apierrors.NewForbidden(schema.GroupResource{Resource: r.resource}, name, assert.AnError)
		}
		return send()
	})
}

func TestAnUnfinishedRollbackOfAnAdoptionStartsNoInstall(t *testing.T) {
	c := ensuretest.New(contract.In("shop", contract.ConfigMap("app")))
	b := backend(c)
	objects := contract.Objects{
		contract.ConfigMap("app"), contract.Secret("new"),
		contract.Hook("pre-install", contract.Job("setup", "job:1")), contract.Hook("pre-upgrade", contract.Job("backup", "job:1")),
	}
	_, _, err := bundle.Ensure(t.Context(), refusingDeleteOf(c, "new"), b.ID(), objects, bundle.Adopt(), bundle.RollbackOnError(), contract.FailingWait())
	require.ErrorContains(t, err, "roll back")

	_, err = b.TryInstall(t, objects, bundle.Adopt(), finishingWork(t, b))
	require.NoError(t, err)
	b.Gone(t, objects[2:]...)
}

func TestTheCleanupOfAnAdoptionLeavesTheApplicationInstalled(t *testing.T) {
	b := backend(ensuretest.New(contract.In("shop", contract.ConfigMap("app"))))
	objects := contract.Objects{contract.ConfigMap("app"), contract.Secret("new"), contract.Hook("pre-install", contract.Job("setup", "job:1"))}
	_, cleanup, err := bundle.Ensure(t.Context(), b.Bundles, b.ID(), objects, bundle.Adopt())
	require.NoError(t, err)
	require.NoError(t, cleanup())
	b.Gone(t, objects[1:]...)

	members, err := bundle.Get(t.Context(), b.Bundles, b.ID())
	require.NoError(t, err)
	require.Len(t, members, 1)
	_, err = b.TryInstall(t, objects, finishingWork(t, b))
	require.NoError(t, err)
	b.Gone(t, objects[2])
}

func TestARollbackKeepsTheLeftoversOfAnUnfinishedDeleteInMind(t *testing.T) {
	c := ensuretest.New()
	b := backend(c)
	objects := contract.Objects{
		contract.Hook("pre-install", contract.Job("a", "job:1")), contract.Hook("pre-install", contract.Job("b", "job:1")),
		contract.Account("stuck"), contract.ConfigMap("app"),
	}
	b.Install(t, objects, contract.Summary(4, 0, 0, 0), finishingWork(t, b))
	_, err := bundle.Delete(t.Context(), refusingDeleteOf(c, "stuck"), b.ID())
	require.True(t, apierrors.IsForbidden(err), err)
	_, _, err = bundle.Ensure(t.Context(), refusingDeleteOf(c, "b"), b.ID(), objects, bundle.RollbackOnError())
	require.ErrorContains(t, err, "finish an earlier delete")

	b.Install(t, objects, contract.Summary(3, 0, 1, 0), finishingWork(t, b))
}

func TestAJobThatADeleteCouldNotListRunsAgain(t *testing.T) {
	for _, events := range []string{"pre-install", "pre-install,pre-upgrade"} {
		t.Run(events, func(t *testing.T) {
			c := ensuretest.New()
			b := backend(c)
			objects := contract.Objects{contract.Hook(events, contract.Job("setup", "job:1")), contract.ConfigMap("app")}
			b.Install(t, objects, contract.Summary(2, 0, 0, 0), finishingWork(t, b))
			blind := intercepted(c, func(_ context.Context, r *request, send func() error) error {
				if r.resource == "jobs" {
					return assert.AnError
				}
				return send()
			})
			_, err := bundle.Delete(t.Context(), blind, b.ID())
			require.ErrorIs(t, err, assert.AnError)
			b.Gone(t, contract.ConfigMap("app"))

			b.Install(t, objects, contract.Summary(2, 0, 0, 0), finishingWork(t, b))
			c.ClearWrites()
			_, err = b.TryInstall(t, objects)
			require.NoError(t, err)
			require.Empty(t, c.Writes())
		})
	}
}

func TestALeftoverJobRunsAgainWhenALaterReleaseGivesIt(t *testing.T) {
	c := ensuretest.New()
	b := backend(c)
	without := contract.Objects{contract.ConfigMap("app")}
	with := append(slices.Clone(without), contract.Hook("pre-install,pre-upgrade", contract.Job("migrate", "job:1")))
	b.Install(t, with, contract.Summary(2, 0, 0, 0), finishingWork(t, b))
	_, err := bundle.Delete(t.Context(), refusingDeleteOf(c, "migrate"), b.ID())
	require.True(t, apierrors.IsForbidden(err), err)

	b.Install(t, without, contract.Summary(1, 0, 0, 0))
	c.ClearWrites()
	b.Install(t, without, contract.Summary(0, 0, 1, 0))
	require.Empty(t, c.Writes())
	b.Install(t, with, contract.Summary(1, 0, 1, 0), finishingWork(t, b))
	b.Install(t, with, contract.Summary(0, 0, 2, 0))
}
