package e2e_test

import (
	"context"
	"io"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/kubekeep/kubekeep/internal/test/contract"
)

// wiresKey marks the context of a Cluster's Watch, to tell its watches from those of a wait.
type wiresKey struct{}

// wires carries the watches of one Cluster, and can hold them back or cut them.
type wires struct {
	lag  sync.RWMutex
	held bool
	// uncut ends when the watches are cut, and refuse then answers each new one.
	uncut  context.Context
	cut    context.CancelFunc
	refuse atomic.Pointer[refusal]
}

type refusal func(*http.Request, http.RoundTripper) (*http.Response, error)

func noConnection(*http.Request, http.RoundTripper) (*http.Response, error) {
	return nil, io.ErrClosedPipe
}

// asNobody has the server itself forbid the request.
func asNobody(r *http.Request, next http.RoundTripper) (*http.Response, error) {
	r = r.Clone(r.Context())
	r.Header.Set("Impersonate-User", "nobody")
	return next.RoundTrip(r)
}

func (w *wires) carry(r *http.Request, next http.RoundTripper) (*http.Response, error) {
	if r.Context().Value(wiresKey{}) == nil || !r.URL.Query().Has("watch") {
		return next.RoundTrip(r)
	}
	if refuse := w.refuse.Load(); refuse != nil {
		return (*refuse)(r, next)
	}
	response, err := next.RoundTrip(r)
	if err == nil {
		body := response.Body
		context.AfterFunc(w.uncut, func() { _ = body.Close() })
		response.Body = laggingBody{body, &w.lag}
	}
	return response, err
}

func (w *wires) hold(held bool) {
	switch {
	case held == w.held:
	case held:
		w.lag.Lock()
	default:
		w.lag.Unlock()
	}
	w.held = held
}

func (w *wires) cutFor(refuse refusal) {
	w.refuse.Store(&refuse)
	w.cut()
}

func wiredBackend(t *testing.T) (contract.Backend, *wires) {
	w := &wires{}
	w.uncut, w.cut = context.WithCancel(t.Context())
	t.Cleanup(func() { w.hold(false) })
	seen := &traffic{}
	config := plane.Through(func(r *http.Request, next http.RoundTripper) (*http.Response, error) {
		seen.note(r)
		return w.carry(r, next)
	})
	b := newBackend(t)
	b.Bundles = connect(t, config).Watch(context.WithValue(t.Context(), wiresKey{}, true))
	b.TakeWrites = seen.takeWrites
	return b, w
}

// Each test gets one of the faults. On ensuretest, each gets them all.
func TestBundleContractThroughBadWatches(t *testing.T) {
	turn := 0
	contract.Run(t, func(t *testing.T) contract.Backend {
		b, w := wiredBackend(t)
		turn++
		switch turn % 3 {
		case 0:
			t.Log("the watch breaks")
			return b.LosingItsWatch(func() { w.cutFor(noConnection) })
		case 1:
			t.Log("the watch is forbidden")
			return b.LosingItsWatch(func() { w.cutFor(asNobody) })
		}
		t.Log("the watch lags")
		return b.WithALaggingWatch(w.hold)
	}, contract.Bundles()...)
}
