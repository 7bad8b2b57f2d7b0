package webhookclient

import (
	"errors"
	"net/netip"
	"time"
)

// Option configures a [ClientManager].
type Option func(*settings)

type settings struct {
	services    ServiceResolver
	credentials AuthenticationInfoResolver
	wrappers    []AuthenticationInfoResolverWrapper
	cacheSize   int
	maxResponse int64
	filter      func(netip.AddrPort) error
	observer    func(Event)
}

func newSettings(opts []Option) (settings, error) {
	s := settings{
		services:    NewDefaultServiceResolver(),
		credentials: AuthenticationInfoResolverFunc(anonymous),
		cacheSize:   200,
		maxResponse: 16 << 20,
	}
	for _, opt := range opts {
		opt(&s)
	}
	for _, wrap := range s.wrappers {
		if wrap != nil && s.credentials != nil {
			s.credentials = wrap(s.credentials)
		}
	}
	switch {
	case s.services == nil:
		return s, errors.New("the ServiceResolver is nil")
	case s.credentials == nil:
		return s, errors.New("the AuthenticationInfoResolver is nil")
	case s.cacheSize < 1:
		return s, errors.New("the cache size is less than 1")
	case s.maxResponse < 1:
		return s, errors.New("the reply size limit is less than 1")
	}
	return s, nil
}

// WithServiceResolver says how to reach Services. The default is cluster DNS.
func WithServiceResolver(r ServiceResolver) Option { return func(s *settings) { s.services = r } }

// WithAuthenticationInfoResolver gives credentials. The default is none.
func WithAuthenticationInfoResolver(r AuthenticationInfoResolver) Option {
	return func(s *settings) { s.credentials = r }
}

// WithAuthenticationInfoResolverWrapper decorates the credential resolver,
// whichever order the options come in. Later wrappers go outside earlier ones.
func WithAuthenticationInfoResolverWrapper(w AuthenticationInfoResolverWrapper) Option {
	return func(s *settings) { s.wrappers = append(s.wrappers, w) }
}

// WithCacheSize sets how many clients are kept. The default is 200.
func WithCacheSize(n int) Option { return func(s *settings) { s.cacheSize = n } }

// WithMaxResponseBytes limits a reply's size, once decompressed. It also limits a
// patched object, and the sum of what a patch copies. The default is 16 MiB.
func WithMaxResponseBytes(n int64) Option { return func(s *settings) { s.maxResponse = n } }

// WithAddressFilter checks each address after name resolution and before it is
// dialled; an error refuses it. It also turns off the environment's proxy, which
// would hide the address.
func WithAddressFilter(filter func(netip.AddrPort) error) Option {
	return func(s *settings) { s.filter = filter }
}

// WithObserver reports each [Event]. observe is called concurrently, by the
// goroutine that caused the event, so it must be quick.
func WithObserver(observe func(Event)) Option { return func(s *settings) { s.observer = observe } }

// EventKind says what an [Event] reports.
type EventKind string

// The kinds of [Event].
const (
	// EventHit is a client found in the cache.
	EventHit EventKind = "hit"
	// EventMiss is a client built for the cache.
	EventMiss EventKind = "miss"
	// EventEviction is a client dropped for room, by Invalidate or by Close.
	EventEviction EventKind = "eviction"
	// EventCall is a finished request.
	EventCall EventKind = "call"
)

// Event is something that happened in a [ClientManager].
type Event struct {
	Kind EventKind
	// Webhook is the config's Name. It is empty for an eviction and for a call
	// through a REST client, which many names may share.
	Webhook string
	// Host is the URL's or the Service's host and port.
	Host string
	// Latency and Outcome are set for a call.
	Latency time.Duration
	Outcome Outcome
}

func (s *settings) observe(event Event) {
	if s.observer != nil {
		s.observer(event)
	}
}
