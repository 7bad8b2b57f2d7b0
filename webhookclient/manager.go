// Package webhookclient calls Kubernetes-style webhooks through cached REST
// clients. Its type names follow k8s.io/apiserver/pkg/util/webhook.
//
// A [ClientManager] owns every connection that its clients open. It closes the
// idle ones when a client leaves the cache, and calls under way finish. Each
// call has a deadline and a reply size limit, follows no redirect, and is never
// sent twice.
package webhookclient

import (
	"fmt"
	"hash/maphash"
	"sync"
	"sync/atomic"

	"github.com/hashicorp/golang-lru/v2/simplelru"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"
)

// ClientManager builds and caches webhook clients. It is safe for concurrent use.
type ClientManager struct {
	settings   settings
	negotiator runtime.ClientNegotiator
	seed       maphash.Seed
	// invalidations counts the calls of Invalidate, for pools that have left the cache.
	invalidations atomic.Int64

	mu     sync.Mutex
	hooks  *simplelru.LRU[cacheKey, *hook]
	pools  map[destination]*pool
	closed bool
	// evicted holds hooks that have left the cache, until the lock is released.
	evicted []*hook
}

// cacheKey is a hash of an address and a CA bundle. A copy of the bundle would allocate on
// every hit, and a short key keeps the lock short.
type cacheKey uint64

// NewClientManager returns a manager whose REST clients encode the types that
// addToScheme registers, as JSON in one of groupVersions. A manager used only
// for [ClientManager.Admit] and [ClientManager.Convert] needs neither.
func NewClientManager(groupVersions []schema.GroupVersion, addToScheme func(*runtime.Scheme) error, opts ...Option) (*ClientManager, error) {
	s, err := newSettings(opts)
	if err != nil {
		return nil, fmt.Errorf("new webhook client manager: %w", err)
	}
	negotiator, err := newNegotiator(groupVersions, addToScheme)
	if err != nil {
		return nil, fmt.Errorf("new webhook client manager: %w", err)
	}
	m := &ClientManager{settings: s, negotiator: negotiator, seed: maphash.MakeSeed(), pools: map[destination]*pool{}}
	m.hooks, err = simplelru.NewLRU(s.cacheSize, func(_ cacheKey, h *hook) {
		m.evicted = append(m.evicted, h)
	})
	return m, err
}

// HookClient returns the REST client for config; POST to it with no further
// path. It does not block: credentials are resolved by the first call, within
// that call's deadline. The client still works once it has left the cache, but
// then keeps no connection, so ask again for each call. An error is an
// [*ErrCallingWebhook].
func (m *ClientManager) HookClient(config ClientConfig) (*rest.RESTClient, error) {
	h, err := m.hookFor(&config)
	if err != nil {
		return nil, callError(config.Name, err)
	}
	return h.client, nil
}

func (m *ClientManager) hookFor(config *ClientConfig) (*hook, error) {
	h, kind, err := m.getOrAdd(config)
	if err != nil {
		return nil, err
	}
	m.settings.observe(Event{Kind: kind, Webhook: config.Name, Host: h.pool.destination.host})
	return h, nil
}

func (m *ClientManager) getOrAdd(config *ClientConfig) (*hook, EventKind, error) {
	at := config.address()
	key := cacheKey(maphash.Comparable(m.seed, at) ^ maphash.Bytes(m.seed, config.CABundle))
	m.mu.Lock()
	h, found := m.hooks.Get(key)
	m.mu.Unlock()
	if found && h.isFor(at, config.CABundle) {
		return h, EventHit, nil
	}

	m.mu.Lock()
	defer m.unlock()
	h, found = m.hooks.Get(key) // another caller may have added it
	if found && h.isFor(at, config.CABundle) {
		return h, EventHit, nil
	}
	h, err := m.add(key, at, config.CABundle)
	return h, EventMiss, err
}

// add builds a hook and caches it. The caller holds the lock.
func (m *ClientManager) add(key cacheKey, at address, caBundle []byte) (*hook, error) {
	if m.closed {
		return nil, ErrClosed
	}
	target, to, err := at.parse(caBundle)
	if err != nil {
		return nil, err
	}
	p := m.pools[to]
	if p == nil {
		p, err = newPool(to, &m.settings, &m.invalidations)
		if err != nil {
			return nil, err
		}
	}
	h, err := newHook(at, target, p, m.negotiator)
	if err != nil {
		return nil, err
	}
	p.hooks++
	m.pools[to] = p
	m.hooks.Remove(key) // another hook with the same hash
	m.hooks.Add(key, h)
	return h, nil
}

// unlock releases the lock. Only then does it close the pools that evicted hooks
// leave unused and tell the observer, since either may take time.
func (m *ClientManager) unlock() {
	evicted := m.evicted
	m.evicted = nil
	var unused []*pool
	for _, h := range evicted {
		h.pool.hooks--
		if h.pool.hooks == 0 {
			delete(m.pools, h.pool.destination)
			unused = append(unused, h.pool)
		}
	}
	m.mu.Unlock()
	for _, p := range unused {
		p.close()
	}
	for _, h := range evicted {
		m.settings.observe(Event{Kind: EventEviction, Host: h.pool.destination.host})
	}
}

// Invalidate drops config's client and all that share its connections, so that
// the next call asks for credentials again. That includes a call through a
// client that the caller has kept.
func (m *ClientManager) Invalidate(config ClientConfig) {
	_, to, err := config.address().parse(config.CABundle)
	if err != nil {
		return // it cannot have been cached
	}
	m.mu.Lock()
	defer m.unlock()
	m.invalidations.Add(1)
	for _, key := range m.hooks.Keys() {
		h, _ := m.hooks.Peek(key)
		if h.pool.destination == to {
			m.hooks.Remove(key)
		}
	}
}

// Close drops every client and closes the idle connections. Calls under way
// finish. HookClient, Admit and Convert then give [ErrClosed].
func (m *ClientManager) Close() {
	m.mu.Lock()
	defer m.unlock()
	m.closed = true
	m.hooks.Purge()
}
