package e2e_test

import (
	"context"
	"net/http"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/leaderelection/resourcelock"

	"github.com/kubekeep/kubekeep/lifecycle"
	"github.com/kubekeep/kubekeep/lifecycle/leader"
)

func leaseLock(config *rest.Config, namespace, identity string) resourcelock.Interface {
	return &resourcelock.LeaseLock{
		Client:     kubernetes.NewForConfigOrDie(config).CoordinationV1(),
		LeaseMeta:  metav1.ObjectMeta{Namespace: namespace, Name: "leader"},
		LockConfig: resourcelock.ResourceLockConfig{Identity: identity},
	}
}

func announcingWork(name string, events chan<- string) lifecycle.Runnable {
	return func(ctx context.Context) error {
		events <- name + " starts"
		<-ctx.Done()
		events <- name + " stops"
		return nil
	}
}

func TestOnlyTheHolderOfALeaseWorks(t *testing.T) {
	namespace := newNamespace(t)
	events := make(chan string, 4)
	replica := func(name string) lifecycle.Worker {
		c, err := lifecycle.Invoke(t.Context(), lifecycle.Plan{Name: name, Work: func(ctx context.Context, _ *lifecycle.Catacomb) error {
			<-ctx.Done()
			return nil
		}})
		require.NoError(t, err)
		stopAtEnd(t, c)
		require.NoError(t, whileLeading(c, leaseLock(plane.Config, namespace, name), announcingWork(name, events)))
		return c
	}
	first := replica("a")
	require.Equal(t, "a starts", <-events)

	lock := leaseLock(plane.Config, namespace, "reader")
	leases := kubernetes.NewForConfigOrDie(plane.Config).CoordinationV1().Leases(namespace)
	require.NoError(t, leases.Delete(t.Context(), "leader", metav1.DeleteOptions{}))
	eventually(t, func() error {
		_, _, err := lock.Get(t.Context())
		return err
	})
	require.Empty(t, events, "a puts a deleted Lease back, and works on")

	replica("b")
	first.Kill()
	require.Equal(t, "a stops", <-events)
	require.Equal(t, "b starts", <-events)
}

// silenceable returns a config whose requests get no answer while silent is set.
func silenceable(silent *atomic.Bool) *rest.Config {
	return plane.Through(func(r *http.Request, next http.RoundTripper) (*http.Response, error) {
		if silent.Load() {
			<-r.Context().Done()
			return nil, r.Context().Err()
		}
		return next.RoundTrip(r)
	})
}

const shortLease = 4 * time.Second

func startCandidate(t *testing.T, lock resourcelock.Interface, work lifecycle.Runnable) lifecycle.Worker {
	candidate := lifecycle.FromRunnable(t.Context(), lock.Identity(), func(ctx context.Context) error {
		return leader.Run(ctx, lock, work, leader.LeaseDuration(shortLease), leader.RenewDeadline(shortLease/2), leader.RetryPeriod(shortLease/16))
	})
	stopAtEnd(t, candidate)
	return candidate
}

func TestALeaderWhoseRequestsGoUnansweredStopsBeforeTheNextStarts(t *testing.T) {
	namespace := newNamespace(t)
	events := make(chan string, 16)
	var partitioned atomic.Bool
	startCandidate(t, leaseLock(silenceable(&partitioned), namespace, "a"), announcingWork("a", events))
	require.Equal(t, "a starts", <-events)
	startCandidate(t, leaseLock(plane.Config, namespace, "b"), announcingWork("b", events))
	partitioned.Store(true)
	require.Equal(t, "a stops", <-events)
	require.Equal(t, "b starts", <-events)
}

func TestALeaderKeepsTheLeaseWhileItsWorkTakesLongerThanThatToStop(t *testing.T) {
	namespace := newNamespace(t)
	events := make(chan string, 16)
	stopping, finish := context.WithCancel(t.Context())
	defer finish()
	slow := startCandidate(t, leaseLock(plane.Config, namespace, "a"), func(context.Context) error {
		return announcingWork("a", events)(stopping)
	})
	require.Equal(t, "a starts", <-events)
	startCandidate(t, leaseLock(plane.Config, namespace, "b"), announcingWork("b", events))
	slow.Kill()

	outlasted := time.Now().Add(shortLease + time.Second)
	until(t, func() bool {
		record, _, err := leaseLock(plane.Config, namespace, "reader").Get(t.Context())
		require.NoError(t, err)
		require.Equal(t, "a", record.HolderIdentity)
		return record.RenewTime.After(outlasted)
	})
	finish()
	require.Equal(t, "a stops", <-events)
	require.Equal(t, "b starts", <-events)
}
