package e2e_test

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/leaderelection"
	"k8s.io/client-go/tools/leaderelection/resourcelock"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/kubekeep/kubekeep/ensure"
	"github.com/kubekeep/kubekeep/internal/test/contract"
	"github.com/kubekeep/kubekeep/lifecycle"
	"github.com/kubekeep/kubekeep/lifecycle/keeper"
)

var _ manager.Runnable = lifecycle.Runnable(nil)

func stopAtEnd(t *testing.T, w lifecycle.Worker) {
	t.Cleanup(func() {
		w.Kill()
		require.NoError(t, w.Wait())
	})
}

// restartServer returns once the new server lets requests through.
func restartServer(t *testing.T) {
	t.Helper()
	require.NoError(t, errors.Join(plane.StopServer(), plane.StartServer()))
	eventually(t, func() error { return admin.List(t.Context(), &corev1.ConfigMapList{}) })
}

func TestAKeptObjectComesBackAlsoAfterARestart(t *testing.T) {
	b := newBackend(t)
	c := b.Client.CoreV1().ConfigMaps(b.Namespace)
	k, err := keeper.Start(t.Context(), keeper.Config{Name: "a", Watch: []keeper.Source{keeper.Object(c, "a")}, Ensure: func(ctx context.Context) error {
		_, _, err := ensure.Ensure(ctx, c, contract.Owner, contract.ConfigMap("a", "k", "v"))
		return err
	}})
	require.NoError(t, err)
	stopAtEnd(t, k)
	require.NoError(t, k.WaitReady(t.Context()))
	repaired := func() error {
		live, err := ensure.Get(t.Context(), c, "a")
		if err == nil && live.Data["k"] != "v" {
			err = fmt.Errorf("still %v", live.Data)
		}
		return err
	}
	for restarted := range 2 {
		if restarted == 1 {
			restartServer(t)
		}
		contract.Edit(t, c, "a", func(cm *corev1.ConfigMap) { cm.Data["k"] = "drift" })
		eventually(t, repaired)
		require.NoError(t, ensure.Delete(t.Context(), c, "a"))
		eventually(t, repaired)
	}
}

func TestTheServiceExampleStopsInOrderOnSIGTERM(t *testing.T) {
	command := exec.CommandContext(t.Context(), buildExample(t, "service"), "-kubeconfig", plane.Kubeconfig, "-namespace", newNamespace(t))
	pipe, err := command.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, command.Start())
	out := bufio.NewReader(pipe)
	for line := ""; !strings.HasPrefix(line, "ready;"); {
		line, err = out.ReadString('\n')
		require.NoError(t, err)
	}
	require.NoError(t, command.Process.Signal(syscall.SIGTERM))
	rest, err := io.ReadAll(out)
	require.NoError(t, err)
	require.NoError(t, command.Wait())
	require.Equal(t, "stopping\nHTTP server stopped\npoller stopped\nkeeper stopped; the ConfigMap stays\n", string(rest))
}

// whileLeading is the recipe in docs/lifecycle.md.
func whileLeading(ctx context.Context, lock resourcelock.Interface, work lifecycle.Runnable) error {
	leading := make(chan context.Context, 1)
	elector, err := leaderelection.NewLeaderElector(leaderelection.LeaderElectionConfig{
		Lock: lock, ReleaseOnCancel: true,
		LeaseDuration: 15 * time.Second, RenewDeadline: 10 * time.Second, RetryPeriod: 2 * time.Second,
		Callbacks: leaderelection.LeaderCallbacks{
			OnStartedLeading: func(term context.Context) { leading <- term },
			OnStoppedLeading: func() {},
		},
	})
	if err != nil {
		return err
	}
	c, err := lifecycle.Invoke(ctx, lifecycle.Plan{Name: "leader", Work: func(ctx context.Context, c *lifecycle.Catacomb) error {
		// A child stops after Work, so the Lease is released only once work has ended.
		err := c.Go("election", func(ctx context.Context) error { elector.Run(ctx); return nil })
		if err != nil {
			return err
		}
		select {
		case term := <-leading:
			defer context.AfterFunc(term, func() { c.Fail(errors.New("lost the Lease")) })()
			return work(ctx)
		case <-ctx.Done():
			return nil
		}
	}})
	if err != nil {
		return err
	}
	return c.Wait()
}

func TestOnlyTheHolderOfALeaseWorks(t *testing.T) {
	b := newBackend(t)
	events := make(chan string, 4)
	replica := func(name string) lifecycle.Worker {
		lock := &resourcelock.LeaseLock{
			LeaseMeta: metav1.ObjectMeta{Namespace: b.Namespace, Name: "leader"}, Client: b.Client.CoordinationV1(),
			LockConfig: resourcelock.ResourceLockConfig{Identity: name},
		}
		w := lifecycle.FromRunnable(t.Context(), name, func(ctx context.Context) error {
			return whileLeading(ctx, lock, func(ctx context.Context) error {
				events <- name + " starts"
				<-ctx.Done()
				events <- name + " stops"
				return nil
			})
		})
		stopAtEnd(t, w)
		return w
	}
	first := replica("a")
	require.Equal(t, "a starts", <-events)
	replica("b")
	first.Kill()
	require.Equal(t, "a stops", <-events)
	require.Equal(t, "b starts", <-events)
}
