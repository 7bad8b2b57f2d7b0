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
	"math/bits"
	"sync"
	"sync/atomic"

	"github.com/hashicorp/golang-lru/v2/simplelru"
	"golang.org/x/sync/singleflight"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/client-go/rest"
)

// ClientManager builds and caches webhook clients. It is safe for concurrent use.
type ClientManager struct {
	settings
	negotiator runtime.ClientNegotiator
	seed       maphash.Seed
	building   singleflight.Group
	// slots holds cached hooks by the hash of their identity, so that most hits
	// take no lock and need not hash the CA bundle. Its length is a power of two.
	slots []atomic.Pointer[hook]
	// promotions counts the moves to the front of hooks.
	promotions atomic.Int64

	mu     sync.Mutex
	hooks  *simplelru.LRU[uint64, *hook]
	pools  map[destination]*pool
	closed bool
	// invalidations tells a build that the credentials it fetched may be stale.
	invalidations int
	// evicted holds hooks that have left the cache, until the lock is released.
	evicted []*hook
}

// NewClientManager returns a manager whose REST clients encode the types that
// addToScheme registers, as JSON in one of groupVersions. A manager used only
// for [ClientManager.Admit] needs neither.
func NewClientManager(groupVersions []schema.GroupVersion, addToScheme func(*runtime.Scheme) error, opts ...Option) (*ClientManager, error) {
	s, err := newSettings(opts)
	scheme := runtime.NewScheme()
	if err == nil && addToScheme != nil {
		err = addToScheme(scheme)
	}
	for _, gv := range groupVersions {
		if err == nil && !scheme.IsVersionRegistered(gv) {
			err = fmt.Errorf("addToScheme registers nothing in %s", gv)
		}
	}
	if err != nil {
		return nil, fmt.Errorf("new webhook client manager: %w", err)
	}
	codec := serializer.NewCodecFactory(scheme).LegacyCodec(groupVersions...)
	m := &ClientManager{
		settings: s, seed: maphash.MakeSeed(), pools: map[destination]*pool{},
		slots:      make([]atomic.Pointer[hook], 16<<bits.Len(uint(min(s.cacheSize, 4096)))),
		negotiator: runtime.NewClientNegotiator(serializer.NegotiatedSerializerWrapper(runtime.SerializerInfo{Serializer: codec}), schema.GroupVersion{}),
	}
	m.hooks, err = simplelru.NewLRU(s.cacheSize, func(_ uint64, h *hook) {
		m.slot(&h.identity).CompareAndSwap(h, nil)
		m.evicted = append(m.evicted, h)
	})
	return m, err
}

// HookClient returns the REST client for config; POST to it with no further
// path. The client still works once it has left the cache, but then keeps no
// connection, so ask again for each call. An error is an [*ErrCallingWebhook].
func (m *ClientManager) HookClient(config ClientConfig) (*rest.RESTClient, error) {
	h, err := m.hookFor(&config)
	if err != nil {
		return nil, callError(config.Name, err)
	}
	return h.client, nil
}

func (m *ClientManager) slot(id *identity) *atomic.Pointer[hook] {
	return &m.slots[id.hash(m.seed)&uint64(len(m.slots)-1)]
}

func (m *ClientManager) key(id *identity, caBundle []byte) uint64 {
	return id.hash(m.seed) ^ maphash.Bytes(m.seed, caBundle)
}

func (m *ClientManager) cached(id *identity, caBundle []byte) *hook {
	slot := m.slot(id)
	// A hook in the newest quarter is far from eviction, and need not move.
	if h := slot.Load(); h.serves(id, caBundle) && m.promotions.Load()-h.promoted.Load() <= int64(m.cacheSize/4) {
		return h
	}
	key := m.key(id, caBundle)
	m.mu.Lock()
	defer m.mu.Unlock()
	h, _ := m.hooks.Get(key)
	if !h.serves(id, caBundle) {
		return nil
	}
	h.promoted.Store(m.promotions.Add(1))
	slot.Store(h)
	return h
}

func (m *ClientManager) hookFor(config *ClientConfig) (*hook, error) {
	id := config.identity()
	h, kind := m.cached(&id, config.CABundle), EventHit
	if h == nil {
		var err error
		if h, kind, err = m.buildOnce(id, config.CABundle); err != nil {
			return nil, err
		}
	}
	m.observe(Event{Kind: kind, Webhook: config.Name, Host: h.pool.host})
	return h, nil
}

func (m *ClientManager) buildOnce(id identity, caBundle []byte) (*hook, EventKind, error) {
	kind := EventHit
	built, err, _ := m.building.Do(fmt.Sprintf("%#v%s", id, caBundle), func() (any, error) {
		if h := m.cached(&id, caBundle); h != nil {
			return h, nil
		}
		kind = EventMiss
		return m.build(id, caBundle)
	})
	if err != nil {
		return nil, kind, err
	}
	return built.(*hook), kind, nil
}

func (m *ClientManager) build(id identity, caBundle []byte) (*hook, error) {
	target, to, err := id.locate(caBundle)
	if err != nil {
		return nil, err
	}
	m.mu.Lock()
	defer m.unlock()
	for !m.closed && m.pools[to] == nil {
		asked := m.invalidations
		fresh, err := m.connectUnlocked(to)
		if err != nil {
			return nil, err
		}
		if !m.closed && m.pools[to] == nil && asked == m.invalidations {
			m.pools[to] = fresh
		}
	}
	if m.closed {
		return nil, ErrClosed
	}
	h, err := newHook(target, m.pools[to], m.negotiator)
	if err != nil {
		return nil, err
	}
	h.pool.users++
	h.identity = id
	h.promoted.Store(m.promotions.Add(1))
	key := m.key(&id, caBundle)
	m.hooks.Remove(key) // another config with the same hash
	m.hooks.Add(key, h)
	return h, nil
}

// connectUnlocked lets go of the lock, as the resolver may be slow.
func (m *ClientManager) connectUnlocked(to destination) (*pool, error) {
	m.mu.Unlock()
	defer m.mu.Lock()
	return newPool(to, &m.settings)
}

// unlock releases the lock, and then the pools that evicted hooks leave unused.
func (m *ClientManager) unlock() {
	evicted, unused := m.evicted, []*pool(nil)
	for _, h := range evicted {
		if h.pool.users--; h.pool.users == 0 {
			delete(m.pools, h.pool.destination)
			unused = append(unused, h.pool)
		}
	}
	m.evicted = nil
	m.mu.Unlock()
	for _, p := range unused {
		p.retire()
	}
	for _, h := range evicted {
		m.observe(Event{Kind: EventEviction, Host: h.pool.host})
	}
}

// Invalidate drops config's client and all that share its connections, so that
// the next call asks for credentials again.
func (m *ClientManager) Invalidate(config ClientConfig) {
	_, to, err := config.identity().locate(config.CABundle)
	if err != nil {
		return // it cannot have been cached
	}
	m.mu.Lock()
	defer m.unlock()
	m.invalidations++
	for _, key := range m.hooks.Keys() {
		if h, _ := m.hooks.Peek(key); h.pool.destination == to {
			m.hooks.Remove(key)
		}
	}
}

// Close drops every client and closes the idle connections. Calls under way
// finish. HookClient and Admit then give [ErrClosed].
func (m *ClientManager) Close() {
	m.mu.Lock()
	defer m.unlock()
	m.closed = true
	m.hooks.Purge()
}
