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

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/leaderelection/resourcelock"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/kubekeep/kubekeep/ensure"
	"github.com/kubekeep/kubekeep/internal/test/contract"
	"github.com/kubekeep/kubekeep/lifecycle"
	"github.com/kubekeep/kubekeep/lifecycle/keeper"
	"github.com/kubekeep/kubekeep/lifecycle/leader"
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
	require.Equal(t, "stopping\nHTTP server stopped\nleft the election\npoller stopped\nkeeper stopped; the ConfigMap stays\n", string(rest))
}

func TestTogglingAnotherFieldOfAKeptObjectIsNoFight(t *testing.T) {
	b := newBackend(t)
	c := b.Client.CoreV1().ConfigMaps(b.Namespace)
	k, err := keeper.Start(t.Context(), keeper.Config{Name: "a", Watch: []keeper.Source{keeper.Object(c, "a")}, Ensure: func(ctx context.Context) error {
		_, _, err := ensure.Ensure(ctx, c, contract.Owner, contract.ConfigMap("a", "k", "v"))
		return err
	}})
	require.NoError(t, err)
	stopAtEnd(t, k)
	require.NoError(t, k.WaitReady(t.Context()))
	driftAndAwaitRepair := func() {
		contract.Edit(t, c, "a", func(cm *corev1.ConfigMap) { cm.Data["k"] = "drift" })
		until(t, func() bool { return contract.Read(t, c, "a").Data["k"] == "v" })
	}

	for i := range 40 {
		contract.Edit(t, c, "a", func(cm *corev1.ConfigMap) { cm.Data["theirs"] = fmt.Sprint(i % 2) })
	}
	driftAndAwaitRepair()
	require.NotErrorIs(t, k.Health(), keeper.ErrContested)

	for range 7 {
		driftAndAwaitRepair()
	}
	require.ErrorIs(t, k.Health(), keeper.ErrContested)
}

// These two are in docs/lifecycle.md, and here so that they compile.
var _, _ = addManager, addKeeper

func addManager(ctx context.Context, c *lifecycle.Catacomb, mgr manager.Manager) error {
	return c.Add(lifecycle.FromRunnable(ctx, "manager", mgr.Start))
}

func addKeeper(mgr manager.Manager, config keeper.Config) error {
	return mgr.Add(lifecycle.AsRunnable(func(ctx context.Context) (*keeper.Keeper, error) {
		return keeper.Start(ctx, config)
	}))
}

// whileLeading is the recipe in docs/lifecycle.md.
func whileLeading(c *lifecycle.Catacomb, lock resourcelock.Interface, work lifecycle.Runnable) error {
	return c.Go("election", func(ctx context.Context) error {
		return leader.Run(ctx, lock, work)
	})
}
