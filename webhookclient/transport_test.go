package webhookclient_test

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	corelisters "k8s.io/client-go/listers/core/v1"
	discoverylisters "k8s.io/client-go/listers/discovery/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/cert"

	"github.com/kubekeep/kubekeep/internal/test/hooktest"
	"github.com/kubekeep/kubekeep/webhookclient"
)

func TestCallsSpreadOverReadyEndpoints(t *testing.T) {
	store := func() cache.Indexer {
		return cache.NewIndexer(cache.MetaNamespaceKeyFunc, cache.Indexers{cache.NamespaceIndex: cache.MetaNamespaceIndexFunc})
	}
	services := store()
	slices := store()
	ca := hooktest.NewCA()
	require.NoError(t, services.Add(&corev1.Service{
		Namespace: "shop",
		Name:      "hook",
		Spec:      corev1.ServiceSpec{Ports: []corev1.ServicePort{{Name: "metrics", Port: 80}, {Name: "https", Port: 443}}},
	}))
	var calls [3]atomic.Int32
	var endpoints []*discoveryv1.EndpointSlice
	var c config
	for i := range calls {
		s := hooktest.Start(ca, func(w http.ResponseWriter, r *http.Request) {
			calls[i].Add(1)
			assert.Equal(t, hooktest.ServiceHost+":443", r.Host)
			hooktest.Allow(w, r)
		})
		t.Cleanup(s.Close)
		c = byService(s)
		endpoints = append(endpoints, &discoveryv1.EndpointSlice{
			Namespace: "shop",
			Name:      fmt.Sprint(i),
			Labels:    map[string]string{discoveryv1.LabelServiceName: "hook"},
			Endpoints: []discoveryv1.Endpoint{{Addresses: []string{"127.0.0.1"}}},
			Ports: []discoveryv1.EndpointPort{
				{Name: new("metrics"), Port: new(int32(1))}, {Name: new("https"), Port: new(int32(s.Listener.Addr().(*net.TCPAddr).Port))},
			},
		})
		require.NoError(t, slices.Add(endpoints[i]))
	}
	m := newManager(t, webhookclient.WithServiceResolver(
		webhookclient.NewEndpointSliceResolver(corelisters.NewServiceLister(services), discoverylisters.NewEndpointSliceLister(slices))))
	used := func() (used [3]bool) {
		for range 50 {
			require.NoError(t, errors.Join(admit(t, m, c), post(t, m, c)))
		}
		for i := range calls {
			used[i] = calls[i].Swap(0) > 0
		}
		return used
	}
	require.Equal(t, [3]bool{true, true, true}, used())
	require.NoError(t, slices.Delete(endpoints[1]))
	require.Equal(t, [3]bool{true, false, true}, used())
	endpoints[0].Endpoints[0].Conditions.Ready = new(false)
	endpoints[2].Endpoints = nil
	require.ErrorContains(t, admit(t, m, c), "no ready endpoint")
}

// net/http reads the environment once, so this runs in a process of its own.
func TestAServiceIsDialledDirectlyThroughTheCustomDialer(t *testing.T) {
	const proxy = "127.0.0.1:1"
	if os.Getenv("HTTPS_PROXY") != proxy {
		command := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
		command.Env = append(os.Environ(), "HTTPS_PROXY="+proxy, "NO_PROXY=", "no_proxy=")
		out, err := command.CombinedOutput()
		require.NoError(t, err, "%s", out)
		return
	}
	s, _ := serve(t, hooktest.Allow)
	dialled := make(chan string, 1)
	m := newManager(t, credentials(&rest.Config{Dial: func(ctx context.Context, network, address string) (net.Conn, error) {
		dialled <- address
		return new(net.Dialer).DialContext(ctx, network, s.Listener.Addr().String())
	}}))
	require.NoError(t, admit(t, m, byService(s)))
	require.Equal(t, "hook.shop.svc:443", <-dialled)
	require.Error(t, admit(t, m, config{URL: "https://hook.example.test"}))
	require.Equal(t, proxy, <-dialled)
}

func TestACustomDialerThatHangsIsGivenUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		gaveUp := make(chan time.Time)
		m := newManager(t, credentials(&rest.Config{Timeout: time.Minute, Dial: func(ctx context.Context, _, _ string) (net.Conn, error) {
			<-ctx.Done()
			gaveUp <- time.Now()
			return nil, ctx.Err()
		}}))
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		began := time.Now()
		_, err := m.Admit(ctx, config{URL: "https://127.0.0.1:1"}, request())
		require.ErrorIs(t, err, context.DeadlineExceeded)
		require.Equal(t, time.Minute, (<-gaveUp).Sub(began))
	})
}

func TestAServiceIsVerifiedByItsName(t *testing.T) {
	s, _ := serve(t, hooktest.Allow)
	other := byService(s)
	other.Service.Name = "other"
	var events tally
	require.ErrorContains(t, admit(t, newManager(t, webhookclient.WithServiceResolver(s), events.option()), other), "not other.shop.svc")
	require.Equal(t, 1, events.of("calltls"))
}

func TestNoRedirectAndNoRetry(t *testing.T) {
	bothWays(t, func(t *testing.T, call caller) {
		elsewhere, _ := serve(t, hooktest.Allow)
		for _, code := range []int{http.StatusSwitchingProtocols, http.StatusTemporaryRedirect, http.StatusFound, http.StatusTooManyRequests, http.StatusServiceUnavailable} {
			var calls atomic.Int32
			_, c := serve(t, func(w http.ResponseWriter, _ *http.Request) {
				calls.Add(1)
				w.Header().Set("Location", elsewhere.URL)
				w.Header().Set("Retry-After", "0")
				w.WriteHeader(code)
			})
			var events tally
			require.Error(t, call(t, newManager(t, events.option(), credentials(&rest.Config{BearerToken: "t"})), c))
			require.Equal(t, [3]int{1, 1, 0}, [3]int{int(calls.Load()), events.of("callstatus"), elsewhere.Accepted()})
		}
	})
}

func TestAnEndlessOrSlowReplyEnds(t *testing.T) {
	bothWays(t, func(t *testing.T, call caller) {
		_, endless := serve(t, func(w http.ResponseWriter, _ *http.Request) {
			for err := error(nil); err == nil; {
				_, err = w.Write(make([]byte, 4096))
			}
		})
		var events tally
		require.ErrorIs(t, call(t, newManager(t, events.option()), endless), webhookclient.ErrResponseTooLarge)
		_, small := serve(t, hooktest.Allow)
		require.ErrorIs(t, call(t, newManager(t, webhookclient.WithMaxResponseBytes(10)), small), webhookclient.ErrResponseTooLarge)

		_, slow := serve(t, func(w http.ResponseWriter, r *http.Request) {
			hooktest.Allow(w, r)
			w.(http.Flusher).Flush()
			<-r.Context().Done()
		})
		err := call(t, newManager(t, events.option(), credentials(&rest.Config{Timeout: 50 * time.Millisecond})), slow)
		require.ErrorIs(t, err, context.DeadlineExceeded)
		require.Equal(t, [2]int{1, 1}, [2]int{events.of("calltoo-large"), events.of("calltimeout")})
	})
}

// endsOnHangUp is a webhook that ends its reply cleanly once the caller gives up.
type endsOnHangUp struct{}

func (endsOnHangUp) RoundTrip(r *http.Request) (*http.Response, error) {
	<-r.Context().Done()
	return &http.Response{StatusCode: http.StatusOK, Body: io.NopCloser(strings.NewReader(`{"response": {}}`))}, nil
}

func TestAReplyThatTheDeadlineEndedIsNotTakenForWhole(t *testing.T) {
	bothWays(t, func(t *testing.T, call caller) {
		synctest.Test(t, func(t *testing.T) {
			m := newManager(t, credentials(&rest.Config{WrapTransport: func(http.RoundTripper) http.RoundTripper { return endsOnHangUp{} }}))
			require.ErrorIs(t, call(t, m, config{URL: "https://127.0.0.1:1"}), context.DeadlineExceeded)
		})
	})
}

func write(t *testing.T, dir, name string, data []byte) string {
	t.Helper()
	require.NoError(t, os.WriteFile(filepath.Join(dir, name), data, 0o600))
	return filepath.Join(dir, name)
}

func TestTheResolversCAIsTrustedBesideTheBundle(t *testing.T) {
	theirs, byResolver := serve(t, hooktest.Allow)
	_, byBundle := serve(t, hooktest.Allow)
	byResolver.CABundle = byBundle.CABundle
	roomy := append(make([]byte, 0, 8192), theirs.CA.Cert...)
	for _, given := range []rest.TLSClientConfig{{CAData: roomy}, {CAFile: write(t, t.TempDir(), "ca", theirs.CA.Cert)}} {
		shared := &rest.Config{TLSClientConfig: given}
		m := newManager(t, credentials(shared))
		require.NoError(t, errors.Join(admit(t, m, byResolver), admit(t, m, byBundle)))
		require.Equal(t, &rest.Config{TLSClientConfig: given}, shared)
		require.Zero(t, roomy[:cap(roomy)][len(roomy)])
	}
}

func TestMutualTLSFromAKubeconfig(t *testing.T) {
	ca := hooktest.NewCA()
	dir := t.TempDir()
	identity, err := ca.Issue(x509.ExtKeyUsageClientAuth, "caller")
	require.NoError(t, err)
	roots, err := cert.NewPoolFromBytes(ca.Cert)
	require.NoError(t, err)
	s := hooktest.Start(ca, hooktest.Allow, func(s *httptest.Server) {
		s.TLS.ClientAuth = tls.RequireAndVerifyClientCert
		s.TLS.ClientCAs = roots
	})
	defer s.Close()
	write(t, dir, "cert", identity.Cert)
	write(t, dir, "key", identity.Key)
	resolver, err := webhookclient.NewDefaultAuthenticationInfoResolver(write(t, dir, "config",
		[]byte("{apiVersion: v1, kind: Config, users: [{name: '*.shop.svc', user: {client-certificate: cert, client-key: key}}]}")))
	require.NoError(t, err)
	bothWays(t, func(t *testing.T, call caller) {
		require.Error(t, call(t, newManager(t, webhookclient.WithServiceResolver(s)), byService(s)))
		require.NoError(t, call(t, newManager(t, webhookclient.WithServiceResolver(s), webhookclient.WithAuthenticationInfoResolver(resolver)), byService(s)))
	})
}

func TestKubeconfigLookupOrder(t *testing.T) {
	order := []string{"hook.shop.svc:443", "*.shop.svc:443", "*.svc:443", "hook.shop.svc", "*.shop.svc", "*.svc", "*", ""}
	for i, want := range order {
		file := "apiVersion: v1\nkind: Config\ncurrent-context: c\ncontexts: [{name: c, context: {user: admin}}]\nusers:\n- {name: admin, user: {token: admin}}\n"
		for _, name := range order[i : len(order)-1] {
			file += fmt.Sprintf("- {name: %q, user: {token: %[1]q}}\n", name)
		}
		resolver, err := webhookclient.NewDefaultAuthenticationInfoResolver(write(t, t.TempDir(), "config", []byte(file)))
		require.NoError(t, err)
		got, err := resolver.ClientConfigForService("hook", "shop", 443)
		require.NoError(t, err)
		require.Equal(t, want, got.BearerToken)
		got, err = resolver.ClientConfigFor("hook.shop.svc:8443")
		require.NoError(t, err)
		require.Contains(t, []string{"*", ""}, got.BearerToken)
	}
}

func TestThePathIsSentAsGiven(t *testing.T) {
	bothWays(t, func(t *testing.T, call caller) {
		seen := make(chan string, 1)
		s, c := serve(t, func(w http.ResponseWriter, r *http.Request) {
			seen <- r.Host + r.RequestURI
			hooktest.Allow(w, r)
		})
		// The dialer stands in for IPv6, which a test machine may lack.
		m := newManager(t, credentials(&rest.Config{Dial: func(ctx context.Context, network, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, network, s.Listener.Addr().String())
		}}))
		for _, path := range []string{"/", "/a%2Fb", "/a/", "/a//b/../c"} {
			for _, host := range []string{"[::1]", "[::1]:8443"} {
				c.URL = "https://" + host + path
				require.NoError(t, call(t, m, c))
				require.Equal(t, host+path+"?timeout=30s", <-seen)
			}
		}
		for path, want := range map[string]string{"": "/", "a/": "/a/", "/a%2Fb": "/a%2Fb", "/a?b#c": "/a%3Fb%23c", "/100%": "/100%25"} {
			c = byService(s)
			c.Service.Path = path
			require.NoError(t, call(t, m, c))
			require.Equal(t, "hook.shop.svc:443"+want+"?timeout=30s", <-seen)
		}
	})
}

func TestTheAddressFilterSeesResolvedAddresses(t *testing.T) {
	s, c := serve(t, hooktest.Allow)
	c.URL = fmt.Sprint("https://localhost:", s.Listener.Addr().(*net.TCPAddr).Port)
	refused := errors.New("not that one")
	allow := false
	var events tally
	m := newManager(t, events.option(), webhookclient.WithAddressFilter(func(address netip.AddrPort) error {
		if allow && address.String() == s.Listener.Addr().String() {
			return nil
		}
		return refused
	}))
	require.ErrorIs(t, admit(t, m, c), refused)
	require.Equal(t, [2]int{0, 1}, [2]int{s.Accepted(), events.of("callblocked")})
	allow = true
	require.NoError(t, admit(t, m, c))
}

func TestPlainHTTPWorksOnLoopback(t *testing.T) {
	s := httptest.NewServer(http.HandlerFunc(hooktest.Allow))
	defer s.Close()
	require.NoError(t, admit(t, newManager(t), config{URL: s.URL}))
}

func TestBurstsKeepTheirConnectionsAndResumeTLS(t *testing.T) {
	const burst = 128
	arrived := make(chan struct{})
	release := make(chan struct{})
	var resumed atomic.Bool
	s, c := serve(t, func(w http.ResponseWriter, r *http.Request) {
		arrived <- struct{}{}
		<-release
		resumed.CompareAndSwap(false, r.TLS.DidResume)
		hooktest.Allow(w, r)
	})
	m := newManager(t)
	for _, size := range []int{1, burst, burst} {
		var callers sync.WaitGroup
		for range size {
			callers.Go(func() { assert.NoError(t, admit(t, m, c)) })
			<-arrived
		}
		for range size {
			release <- struct{}{}
		}
		callers.Wait()
	}
	require.Equal(t, burst, s.Accepted())
	require.True(t, resumed.Load())
}
