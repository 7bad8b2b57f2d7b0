package main

import (
	"context"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/kubekeep/kubekeep/internal/demo"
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
	require.Equal(t, "stopping\nHTTP server stopped\npoller stopped\nkeeper stopped; the ConfigMap stays\n", stop)
}
