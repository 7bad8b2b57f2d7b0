package webhookclient_test

import (
	"errors"
	"fmt"
	"net/http"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
	admissionv1 "k8s.io/api/admission/v1"
	registrationv1 "k8s.io/api/admissionregistration/v1"
	apiruntime "k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"

	"github.com/kubekeep/kubekeep/internal/test/hooktest"
	"github.com/kubekeep/kubekeep/webhookclient"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

type config = webhookclient.ClientConfig

func newManager(t *testing.T, opts ...webhookclient.Option) *webhookclient.ClientManager {
	t.Helper()
	m, err := webhookclient.NewClientManager([]schema.GroupVersion{admissionv1.SchemeGroupVersion}, admissionv1.AddToScheme, opts...)
	require.NoError(t, err)
	t.Cleanup(m.Close)
	return m
}

func serve(t *testing.T, handler http.HandlerFunc) (*hooktest.Server, config) {
	s := hooktest.Start(hooktest.NewCA(), handler)
	t.Cleanup(s.Close)
	return s, config{Name: "hook", URL: s.URL, CABundle: s.CA.Cert}
}

func byService(s *hooktest.Server) config {
	return config{Name: "hook", CABundle: s.CA.Cert, Service: &webhookclient.ClientConfigService{Name: "hook", Namespace: "shop"}}
}

func credentials(config *rest.Config) webhookclient.Option {
	return resolver(func(string) (*rest.Config, error) { return config, nil })
}

func request() *admissionv1.AdmissionRequest {
	return &admissionv1.AdmissionRequest{UID: hooktest.UID, Object: apiruntime.RawExtension{Raw: []byte(`{"a": 1}`)}}
}

func admit(t *testing.T, m *webhookclient.ClientManager, c config) error {
	_, err := m.Admit(t.Context(), c, request())
	return err
}

func post(t *testing.T, m *webhookclient.ClientManager, c config) error {
	client, err := m.HookClient(c)
	if err != nil {
		return err
	}
	return client.Post().Body(&admissionv1.AdmissionReview{Request: request()}).Do(t.Context()).Into(&admissionv1.AdmissionReview{})
}

type caller func(*testing.T, *webhookclient.ClientManager, config) error

// bothWays runs a test through Admit and through a REST client.
func bothWays(t *testing.T, test func(*testing.T, caller)) {
	t.Run("Admit", func(t *testing.T) { test(t, admit) })
	t.Run("HookClient", func(t *testing.T) { test(t, post) })
}

func client(t *testing.T, m *webhookclient.ClientManager, c config) *rest.RESTClient {
	t.Helper()
	rc, err := m.HookClient(c)
	require.NoError(t, err)
	return rc
}

// tally counts events by kind and outcome.
type tally struct{ counts sync.Map }

func (c *tally) option() webhookclient.Option {
	return webhookclient.WithObserver(func(e webhookclient.Event) { c.counter(string(e.Kind) + string(e.Outcome)).Add(1) })
}

func (c *tally) counter(key string) *atomic.Int64 {
	counter, _ := c.counts.LoadOrStore(key, &atomic.Int64{})
	return counter.(*atomic.Int64)
}

func (c *tally) of(key string) int { return int(c.counter(key).Load()) }

func TestWhatMakesAnotherClient(t *testing.T) {
	s, _ := serve(t, hooktest.Reply(`"uid":"other"`))
	m := newManager(t, webhookclient.WithServiceResolver(s))
	first := byService(s)
	second := byService(s)
	second.Name = "second"
	second.Service.Port = 443
	require.Same(t, client(t, m, first), client(t, m, second))
	require.ErrorContains(t, admit(t, m, second), `webhook "second"`)
	require.Nil(t, client(t, m, first).GetRateLimiter())

	second.CABundle = hooktest.NewCA().Cert
	other := client(t, m, second)
	require.NotSame(t, other, client(t, m, first))
	require.Same(t, other, client(t, m, second), "both stay cached")
	require.ErrorContains(t, post(t, m, second), "certificate")
}

func TestAHitDoesNotAllocate(t *testing.T) {
	s, byURL := serve(t, hooktest.Allow)
	m := newManager(t, webhookclient.WithObserver(func(webhookclient.Event) {}))
	for _, c := range []config{byURL, byService(s)} {
		client(t, m, c)
		require.Zero(t, testing.AllocsPerRun(100, func() { _, _ = m.HookClient(c) }))
	}
}

func TestEveryHitCountsAsAUse(t *testing.T) {
	const size = 200
	m := newManager(t, webhookclient.WithCacheSize(size))
	at := func(i int) *rest.RESTClient { return client(t, m, config{URL: fmt.Sprint("https://127.0.0.1:1/", i)}) }
	used := at(0)
	at(0)
	at(1)
	at(0)
	for i := range size - 1 {
		at(2 + i)
	}
	require.Same(t, used, at(0))
}

func TestTheLeastRecentlyUsedClientIsEvicted(t *testing.T) {
	for _, size := range []int{2, 200} {
		m := newManager(t, webhookclient.WithCacheSize(size))
		at := func(i int) *rest.RESTClient { return client(t, m, config{URL: fmt.Sprint("https://127.0.0.1:1/", i)}) }
		used := at(0)
		unused := at(1)
		for i := range size {
			require.Same(t, used, at(0))
			at(2 + i)
		}
		require.NotSame(t, unused, at(1))
	}
}

func TestManyPathsShareOneConnection(t *testing.T) {
	bothWays(t, func(t *testing.T, call caller) {
		s, c := serve(t, hooktest.Allow)
		m := newManager(t, webhookclient.WithCacheSize(5))
		for i := range 20 {
			c.URL = fmt.Sprint(s.URL, "/", i)
			require.NoError(t, call(t, m, c))
		}
		require.Equal(t, 1, s.Accepted())
	})
}

func TestConcurrentFirstCallsBuildOneClient(t *testing.T) {
	var events tally
	var asked atomic.Int32
	_, c := serve(t, hooktest.Allow)
	m := newManager(t, events.option(), webhookclient.WithAuthenticationInfoResolverWrapper(
		func(inner webhookclient.AuthenticationInfoResolver) webhookclient.AuthenticationInfoResolver {
			return webhookclient.AuthenticationInfoResolverFunc(func(host string) (*rest.Config, error) {
				asked.Add(1)
				runtime.Gosched()
				return inner.ClientConfigFor(host)
			})
		}))
	var callers sync.WaitGroup
	for range 100 {
		callers.Go(func() { assert.NoError(t, post(t, m, c)) })
	}
	callers.Wait()
	require.Equal(t, [3]int{1, 1, 99}, [3]int{int(asked.Load()), events.of("miss"), events.of("hit")})
}

func TestDroppingAClientClosesIdleSocketsAndLetsCallsFinish(t *testing.T) {
	for name, drop := range map[string]func(*webhookclient.ClientManager, config){
		"eviction":   func(m *webhookclient.ClientManager, _ config) { client(t, m, config{URL: "https://127.0.0.1:1"}) },
		"Invalidate": (*webhookclient.ClientManager).Invalidate,
		"Close":      func(m *webhookclient.ClientManager, _ config) { m.Close() },
	} {
		t.Run(name, func(t *testing.T) {
			var calls atomic.Int32
			arrived := make(chan struct{})
			release := make(chan struct{})
			s, c := serve(t, func(w http.ResponseWriter, r *http.Request) {
				if calls.Add(1) == 1 {
					close(arrived)
					<-release
				}
				hooktest.Allow(w, r)
			})
			var events tally
			m := newManager(t, webhookclient.WithCacheSize(1), events.option())
			held := client(t, m, c)
			slow := make(chan error)
			go func() { slow <- admit(t, m, c) }()
			<-arrived
			require.NoError(t, admit(t, m, c))
			drop(m, c)
			s.AwaitOpen(1)
			require.NoError(t, held.Post().Do(t.Context()).Error())
			close(release)
			require.NoError(t, <-slow)
			s.AwaitOpen(0)
			require.Equal(t, 1, events.of("eviction"))
			require.Equal(t, name == "Close", errors.Is(admit(t, m, c), webhookclient.ErrClosed))
		})
	}
}

func TestAnInvalidateDuringABuildIsNotLost(t *testing.T) {
	_, c := serve(t, func(w http.ResponseWriter, r *http.Request) {
		assert.Equal(t, "Bearer 2", r.Header.Get("Authorization"))
		hooktest.Allow(w, r)
	})
	var m *webhookclient.ClientManager
	token := 0
	m = newManager(t, webhookclient.WithAuthenticationInfoResolver(webhookclient.AuthenticationInfoResolverFunc(func(string) (*rest.Config, error) {
		token++
		if token == 1 {
			m.Invalidate(c)
		}
		return &rest.Config{BearerToken: fmt.Sprint(token)}, nil
	})))
	require.NoError(t, admit(t, m, c))
}

func TestTenThousandConfigsStayFlat(t *testing.T) {
	s, _ := serve(t, hooktest.Allow)
	m := newManager(t, webhookclient.WithServiceResolver(s), credentials(&rest.Config{ServerName: hooktest.ServiceHost}))
	heapAfter := func(from, to int) uint64 {
		for i := from; i < to; i++ {
			c := byService(s)
			c.Service.Name = fmt.Sprint("hook", i)
			if i%10 == 0 {
				require.NoError(t, admit(t, m, c))
			}
			client(t, m, c)
		}
		s.AwaitOpen(20)
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return stats.HeapAlloc
	}
	early := heapAfter(0, 1000)
	require.Less(t, heapAfter(1000, 10_000), early+2<<20)
	require.Less(t, runtime.NumGoroutine(), 100)
}

func TestABadConfigIsNamed(t *testing.T) {
	m := newManager(t)
	for want, c := range map[string]config{
		"neither a URL nor a Service": {},
		"unparsable URL: invalid":     {URL: "https://a b"},
		"unparsable URL":              {URL: "https://user:hunter2/@a"},
		"must start with https://":    {URL: "example.test/hook"},
		"only to a loopback address":  {URL: "http://example.test"},
		"user or a password":          {URL: "https://user:hunter2@example.test"},
		"query or a fragment":         {URL: "https://example.test?token=hunter2"},
		"CA bundle":                   {URL: "https://example.test", CABundle: []byte("junk")},
		"invalid Service name":        {Service: &webhookclient.ClientConfigService{Name: "evil.test/", Namespace: "a"}},
		"invalid Service port":        {Service: &webhookclient.ClientConfigService{Name: "a", Namespace: "a", Port: -1}},
	} {
		c.Name = "mine"
		_, err := m.HookClient(c)
		failure, ok := errors.AsType[*webhookclient.ErrCallingWebhook](err)
		require.True(t, ok, want)
		require.Equal(t, "mine", failure.WebhookName)
		require.ErrorContains(t, err, want)
		require.NotContains(t, err.Error(), "hunter2")
	}
}

func TestNewClientManagerValidates(t *testing.T) {
	for want, option := range map[string]webhookclient.Option{
		"cache size": webhookclient.WithCacheSize(0), "size limit": webhookclient.WithMaxResponseBytes(0),
		"ServiceResolver": webhookclient.WithServiceResolver(nil), "AuthenticationInfoResolver": webhookclient.WithAuthenticationInfoResolver(nil),
	} {
		_, err := webhookclient.NewClientManager(nil, nil, option)
		require.ErrorContains(t, err, want)
	}
	_, err := webhookclient.NewClientManager([]schema.GroupVersion{admissionv1.SchemeGroupVersion}, nil)
	require.ErrorContains(t, err, "registers nothing in admission.k8s.io/v1")
}

func TestConfigFor(t *testing.T) {
	require.Equal(t, config{Name: "a", URL: "https://a", CABundle: []byte("ca")},
		webhookclient.ConfigFor("a", registrationv1.WebhookClientConfig{URL: new("https://a"), CABundle: []byte("ca")}))
	require.Equal(t, &webhookclient.ClientConfigService{Name: "s", Namespace: "n", Path: "/p", Port: 443},
		webhookclient.ConfigFor("a", registrationv1.WebhookClientConfig{Service: &registrationv1.ServiceReference{Name: "s", Namespace: "n", Path: new("/p")}}).Service)
}
