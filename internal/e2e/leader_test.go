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

func TestALeaderWhoseRequestsGoUnansweredStopsBeforeTheNextStarts(t *testing.T) {
	namespace := newNamespace(t)
	events := make(chan string, 16)
	replica := func(name string, config *rest.Config) {
		stopAtEnd(t, lifecycle.FromRunnable(t.Context(), name, func(ctx context.Context) error {
			return leader.Run(ctx, leaseLock(config, namespace, name), announcingWork(name, events),
				leader.LeaseDuration(4*time.Second), leader.RenewDeadline(2*time.Second), leader.RetryPeriod(250*time.Millisecond))
		}))
	}
	var partitioned atomic.Bool
	replica("a", plane.Through(func(r *http.Request, next http.RoundTripper) (*http.Response, error) {
		if partitioned.Load() {
			<-r.Context().Done()
			return nil, r.Context().Err()
		}
		return next.RoundTrip(r)
	}))
	require.Equal(t, "a starts", <-events)
	replica("b", plane.Config)
	partitioned.Store(true)
	require.Equal(t, "a stops", <-events)
	require.Equal(t, "b starts", <-events)
}
