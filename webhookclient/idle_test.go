package webhookclient_test

import (
	"context"
	"net"
	"net/http"
	"os"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/client-go/rest"

	"github.com/kubekeep/kubekeep/internal/test/hooktest"
)

// forgettableConn looks healthy until it is written to, like a connection whose
// peer went away without a FIN.
type forgettableConn struct {
	net.Conn
	forgotten func() bool
	// failure is what reading gives once a write has gone nowhere.
	failure error
	lost    atomic.Bool
}

func (c *forgettableConn) Write(data []byte) (int, error) {
	if !c.forgotten() {
		return c.Conn.Write(data)
	}
	c.lost.Store(true)
	_ = c.Close() // wakes the reader
	return len(data), nil
}

func (c *forgettableConn) Read(data []byte) (int, error) {
	n, err := c.Conn.Read(data)
	if c.lost.Load() {
		return 0, &net.OpError{Op: "read", Err: c.failure}
	}
	return n, err
}

func TestForgottenIdleConnectionsFailOneCallAtMost(t *testing.T) {
	const idle = 128
	for name, failure := range map[string]error{"reset": syscall.ECONNRESET, "silence": os.ErrDeadlineExceeded} {
		t.Run(name, func(t *testing.T) {
			bothWays(t, func(t *testing.T, call caller) {
				var restarted atomic.Bool
				var arrived sync.WaitGroup
				arrived.Add(idle)
				_, c := serve(t, func(w http.ResponseWriter, r *http.Request) {
					if !restarted.Load() {
						arrived.Done()
						arrived.Wait()
					}
					hooktest.Allow(w, r)
				})
				m := newManager(t, credentials(&rest.Config{Dial: func(ctx context.Context, network, address string) (net.Conn, error) {
					old := !restarted.Load()
					conn, err := new(net.Dialer).DialContext(ctx, network, address)
					if err != nil {
						return nil, err
					}
					forgotten := func() bool { return old && restarted.Load() }
					return &forgettableConn{Conn: conn, forgotten: forgotten, failure: failure}, nil
				}}))
				var callers sync.WaitGroup
				for range idle {
					callers.Go(func() { assert.NoError(t, call(t, m, c)) })
				}
				callers.Wait()

				restarted.Store(true)
				failed := 0
				for range idle {
					if call(t, m, c) != nil {
						failed++
					}
				}
				require.Equal(t, 1, failed)
			})
		})
	}
}

func TestACanceledCallLeavesIdleConnectionsOpen(t *testing.T) {
	arrived := make(chan struct{})
	s, c := serve(t, func(w http.ResponseWriter, r *http.Request) {
		hooktest.Allow(w, r)
		if r.URL.Path == "/slow" {
			close(arrived)
			<-r.Context().Done()
		}
	})
	m := newManager(t)
	require.NoError(t, admit(t, m, c)) // so that the slow call reuses a connection
	slow := client(t, m, config{URL: s.URL + "/slow", CABundle: c.CABundle})
	ctx, cancel := context.WithCancel(t.Context())
	ended := make(chan error)
	go func() { ended <- slow.Post().Do(ctx).Error() }()
	<-arrived
	require.NoError(t, admit(t, m, c))
	cancel()
	require.ErrorIs(t, <-ended, context.Canceled)
	require.NoError(t, admit(t, m, c))
	require.Equal(t, 2, s.Accepted())
}
