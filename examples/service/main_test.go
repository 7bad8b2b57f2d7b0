package main

import (
	"context"
	"io"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubekeep/kubekeep/internal/demo"
	"github.com/kubekeep/kubekeep/lifecycle"
)

// console sends the signal once the service says that it is ready.
type console struct {
	strings.Builder
	signal func()
}

func (c *console) Write(p []byte) (int, error) {
	if strings.Contains(string(p), "ready; stop with") {
		c.signal()
	}
	return c.Builder.Write(p)
}

func TestItStopsInOrder(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	out := &console{signal: cancel}
	require.NoError(t, run(ctx, demo.InMemory(), out))
	require.Contains(t, out.String(), "restarts: 1, last error: upstream is not up yet")
	_, stop, _ := strings.Cut(out.String(), "SIGTERM\n")
	require.Equal(t, "stopping\nHTTP server stopped\nleft the election\npoller stopped\nkeeper stopped; the ConfigMap stays\n", stop)
}

func TestOnlyTheFirstReplicaWritesTheHeartbeat(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cluster := demo.InMemory()
		startReplica := func() (writer string) {
			c, err := lifecycle.Invoke(t.Context(), lifecycle.Plan{Name: "replica", Work: func(ctx context.Context, _ *lifecycle.Catacomb) error {
				<-ctx.Done()
				return nil
			}})
			require.NoError(t, err)
			t.Cleanup(func() { require.NoError(t, c.Wait()) })
			require.NoError(t, lead(c, cluster, io.Discard))
			synctest.Wait()
			heartbeat, err := cluster.Client.CoreV1().ConfigMaps(cluster.Namespace).Get(t.Context(), "example-service-heartbeat", metav1.GetOptions{})
			require.NoError(t, err)
			return heartbeat.Data["leader"]
		}
		first := startReplica()
		require.Equal(t, first, startReplica())
	})
}
