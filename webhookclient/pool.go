package webhookclient

import (
	"context"
	"fmt"
	"sync/atomic"

	"golang.org/x/sync/singleflight"
	"k8s.io/client-go/util/cert"
)

// pool is what the hooks of one destination share. It makes their transport for
// the first call, and replaces it when the credentials change.
type pool struct {
	destination   destination
	settings      *settings
	invalidations *atomic.Int64

	current atomic.Pointer[transport]
	loading singleflight.Group
	// closed means that the pool has left the cache. It still serves calls.
	closed atomic.Bool
	// hooks counts the cached hooks that use the pool. The manager's lock guards it.
	hooks int
}

func newPool(to destination, s *settings, invalidations *atomic.Int64) (*pool, error) {
	if to.caBundle != "" {
		if _, err := cert.ParseCertsPEM([]byte(to.caBundle)); err != nil {
			return nil, fmt.Errorf("CA bundle: %w", err)
		}
	}
	return &pool{destination: to, settings: s, invalidations: invalidations}, nil
}

// acquire returns a transport with up-to-date credentials. Release it after the call.
func (p *pool) acquire(ctx context.Context) (*transport, error) {
	t := p.current.Load()
	if p.needsCredentials(t) {
		return p.awaitCredentials(ctx)
	}
	if !t.filesChanged() {
		return t, nil
	}
	reloaded, err := newTransport(p.destination, p.settings, t.credentials)
	if err != nil {
		// A certificate and its key are not written at once. The next call tries again.
		return t, nil
	}
	return p.replace(t, reloaded), nil
}

// release keeps a transport that is out of use from holding the connection of a late call.
func (p *pool) release(t *transport) {
	if p.closed.Load() || p.current.Load() != t {
		t.sockets.CloseIdleConnections()
	}
}

func (p *pool) needsCredentials(t *transport) bool {
	if t == nil {
		return true
	}
	// Invalidate cannot find a pool that has left the cache, so any call of it counts.
	return p.closed.Load() && t.credentials.invalidations != p.invalidations.Load()
}

// awaitCredentials asks the resolver on another goroutine, since it takes no
// context. If ctx ends first, the answer still serves later calls.
func (p *pool) awaitCredentials(ctx context.Context) (*transport, error) {
	ctx, cancel := context.WithTimeout(ctx, defaultTimeout)
	defer cancel()
	for {
		select {
		case <-ctx.Done():
			return nil, fmt.Errorf("resolve credentials: %w", ctx.Err())
		case result := <-p.loading.DoChan("", func() (any, error) { return nil, p.loadCredentials() }):
			if result.Err != nil {
				return nil, classify(OutcomeCredentials, fmt.Errorf("resolve credentials: %w", result.Err))
			}
		}
		// Invalidate may have been called while the resolver was at work.
		if t := p.current.Load(); !p.needsCredentials(t) {
			return t, nil
		}
	}
}

func (p *pool) loadCredentials() (err error) {
	defer recoverAsError(&err) // no caller could recover on this goroutine
	old := p.current.Load()
	if !p.needsCredentials(old) {
		return nil
	}
	resolved := credentials{invalidations: p.invalidations.Load()}
	resolved.config, err = restConfigFor(p.destination, p.settings.credentials)
	if err != nil {
		return err
	}
	t, err := newTransport(p.destination, p.settings, resolved)
	if err != nil {
		return err
	}
	p.replace(old, t)
	return nil
}

// replace returns the transport in use: next, unless another call replaced old first.
func (p *pool) replace(old, next *transport) *transport {
	p.current.CompareAndSwap(old, next)
	if old != nil {
		old.sockets.CloseIdleConnections()
	}
	return p.current.Load()
}

func (p *pool) close() {
	p.closed.Store(true)
	if t := p.current.Load(); t != nil {
		t.sockets.CloseIdleConnections()
	}
}
