package admission_test

import (
	"errors"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	registrationv1 "k8s.io/api/admissionregistration/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	clienttesting "k8s.io/client-go/testing"

	"github.com/kubekeep/kubekeep/ensure"
	"github.com/kubekeep/kubekeep/internal/test/contract"
	"github.com/kubekeep/kubekeep/lifecycle/admission"
)

// answerProbes has a replica answer each probe while the result is true.
func (f fixture) answerProbes() *atomic.Bool {
	var reachable atomic.Bool
	f.Client.PrependReactor("create", "leases", func(a clienttesting.Action) (bool, runtime.Object, error) {
		isProbe := a.(clienttesting.CreateAction).GetObject().(ensure.Object).GetGenerateName() == "probe-"
		return isProbe && reachable.Load(), nil, errors.New("denied: the kubekeep probe has arrived")
	})
	return &reachable
}

func (f fixture) requireEntries(t *testing.T, name string, want ...string) {
	t.Helper()
	var got []string
	for _, entry := range contract.Read(t, f.hooks, name).Webhooks {
		got = append(got, entry.Name)
	}
	require.Equal(t, want, got)
}

func (f fixture) requirePending(t *testing.T, name string) {
	t.Helper()
	f.requireEntries(t, name, name+".probe.admission.kubekeep")
}

func (f fixture) requireRegistered(t *testing.T, name string) {
	t.Helper()
	f.requireEntries(t, name, name+".admission.kubekeep")
}

func TestAnAddedWebhookIsRegisteredOnceItIsReachable(t *testing.T) {
	bothWays(t, func(t *testing.T, f fixture, launch launcher) {
		reachable := f.answerProbes()
		launch(f.Client, closedHook("hook", "configmaps"))
		for range 2 {
			launch(f.Client, closedHook("added", "secrets"), closedHook("hook", "configmaps"))
		}
		<-time.After(2 * time.Minute)
		f.requirePending(t, "added")
		reachable.Store(true)
		<-time.After(2 * time.Second)
		f.requireRegistered(t, "added")

		reachable.Store(false)
		require.NoError(t, ensure.Delete(t.Context(), f.hooks, "added"))
		synctest.Wait()
		f.requireRegistered(t, "added")
	})
}

func TestAWebhookThatNoReplicaLacksIsRegisteredAtOnce(t *testing.T) {
	bothWays(t, func(t *testing.T, f fixture, launch launcher) {
		neighbour := f.config()
		neighbour.Name = "neighbour"
		neighbour.Service = "neighbour"
		start(t, neighbour)
		launch(f.Client, closedHook("hook", "configmaps"), closedHook("second", "secrets"))
		f.requireRegistered(t, "hook")
		f.requireRegistered(t, "second")
	})
}

func TestARenamedWebhookStaysUntilItsNewNameIsRegistered(t *testing.T) {
	for name, change := range map[string]func(*admission.Config){
		"fail-closed":      func(*admission.Config) {},
		"fail-open":        func(c *admission.Config) { c.FailurePolicy = registrationv1.Ignore },
		"UnregisterOnStop": func(c *admission.Config) { c.UnregisterOnStop = true },
		"the same Path":    func(c *admission.Config) { c.Path = "/review" },
	} {
		t.Run(name, func(t *testing.T) {
			bothWays(t, func(t *testing.T, f fixture, launch launcher) {
				release := func(name string) process {
					config := closedHook(name, "configmaps")
					change(&config)
					return launch(f.Client, config)
				}
				older := release("old")
				release("new")
				<-time.After(time.Minute + time.Second)
				require.NoError(t, older.stop())
				f.requirePending(t, "new")
				f.requireRegistered(t, "old")
				<-time.After(15 * time.Second) // no probe arrives, but no replica lacks it now
				f.requireRegistered(t, "new")
				contract.Absent(t, f.hooks, "old")
			})
		})
	}
}

func TestAPendingWebhookGoesWithItsLastReplica(t *testing.T) {
	bothWays(t, func(t *testing.T, f fixture, launch launcher) {
		launch(f.Client, closedHook("hook", "configmaps"))
		newer := launch(f.Client, closedHook("added", "secrets"))
		f.requirePending(t, "added")
		require.NoError(t, newer.stop())
		contract.Absent(t, f.hooks, "added")
	})
}

func TestAPendingWebhookFollowsARotation(t *testing.T) {
	bothWays(t, func(t *testing.T, f fixture, launch launcher) {
		older := withServe(t, f.Client, []admission.Config{closedHook("hook", "configmaps")})[0].(*admission.Server)
		stopAtEnd(t, older)
		launch(f.Client, closedHook("added", "secrets"))
		require.NoError(t, older.Certificates().Rotate(t.Context()))
		<-time.After(time.Minute)
		f.requirePending(t, "added")
		require.Equal(t, older.Certificates().CABundle(), contract.Read(t, f.hooks, "added").Webhooks[0].ClientConfig.CABundle)
	})
}

func TestADroppedWebhookGoesAsItsLastReplicaLeaves(t *testing.T) {
	bothWays(t, func(t *testing.T, f fixture, launch launcher) {
		older := launch(f.Client, closedHook("hook", "configmaps"), closedHook("dropped", "secrets"))
		launch(f.Client, closedHook("hook", "configmaps"))
		<-time.After(31 * time.Second)
		older[len(older)-1].Kill()
		synctest.Wait()
		contract.Absent(t, f.hooks, "dropped")
	})
}

func TestStartRemovesNothingThatItMayBeAboutToStart(t *testing.T) {
	bubble(t, func(t *testing.T, f fixture) {
		require.NoError(t, withStart(t, f.Client, []admission.Config{closedHook("third", "secrets")}).stop())
		config := f.config()
		for _, config.Name = range []string{"first", "second"} {
			start(t, config)
			<-time.After(29 * time.Second)
			f.requireRegistered(t, "third")
		}
	})
}

func TestTheFirstWebhookOfAServerIsPendingToo(t *testing.T) {
	bothWays(t, func(t *testing.T, f fixture, launch launcher) {
		older := withServe(t, f.Client, nil)
		stopAtEnd(t, older[0])
		launch(f.Client, closedHook("added", "secrets"))
		<-time.After(2 * time.Minute)
		f.requirePending(t, "added")
		require.NoError(t, older.stop())
		require.Len(t, f.leases(t), 1)
		<-time.After(15 * time.Second)
		f.requireRegistered(t, "added")
	})
}

func TestAStopSucceedsIfAnotherReplicaHasJustRemovedTheWebhook(t *testing.T) {
	bothWays(t, func(t *testing.T, f fixture, launch launcher) {
		p := launch(f.Client, closedHook("hook", "configmaps"))
		f.Client.PrependReactor("patch", "mutatingwebhookconfigurations", func(a clienttesting.Action) (bool, runtime.Object, error) {
			return true, nil, apierrors.NewNotFound(a.GetResource().GroupResource(), "hook")
		})
		require.NoError(t, p.stop())
	})
}
