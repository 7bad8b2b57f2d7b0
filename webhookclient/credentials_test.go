package webhookclient_test

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"k8s.io/client-go/rest"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/kubekeep/kubekeep/internal/test/hooktest"
	"github.com/kubekeep/kubekeep/webhookclient"
)

func resolver(f webhookclient.AuthenticationInfoResolverFunc) webhookclient.Option {
	return webhookclient.WithAuthenticationInfoResolver(f)
}

func TestAChangedClientCertificateIsPresented(t *testing.T) {
	bothWays(t, func(t *testing.T, call caller) {
		ca := hooktest.NewCA()
		presented := make(chan []string, 1)
		s := hooktest.Start(ca, func(w http.ResponseWriter, r *http.Request) {
			presented <- r.TLS.PeerCertificates[0].DNSNames
			hooktest.Allow(w, r)
		}, func(s *httptest.Server) { s.TLS.ClientAuth = tls.RequireAnyClientCert })
		defer s.Close()
		first, err := ca.Issue(x509.ExtKeyUsageClientAuth, "first")
		require.NoError(t, err)
		second, err := ca.Issue(x509.ExtKeyUsageClientAuth, "second")
		require.NoError(t, err)
		dir := t.TempDir()
		files := rest.TLSClientConfig{CertFile: write(t, dir, "cert", first.Cert), KeyFile: write(t, dir, "key", first.Key)}
		m := newManager(t, credentials(&rest.Config{TLSClientConfig: files}))
		expect := func(name string) {
			t.Helper()
			require.NoError(t, call(t, m, config{URL: s.URL, CABundle: ca.Cert}))
			require.Equal(t, []string{name}, <-presented)
		}
		expect("first")

		// The old pair serves until the new one is complete.
		write(t, dir, "cert", nil)
		expect("first")
		write(t, dir, "cert", second.Cert)
		expect("first")
		write(t, dir, "key", second.Key)
		expect("second")
		expect("second")
		require.Equal(t, 2, s.Accepted())
		s.AwaitOpen(1)
	})
}

func TestAChangedCAFileIsTrusted(t *testing.T) {
	s, _ := serve(t, hooktest.Allow)
	dir := t.TempDir()
	files := rest.TLSClientConfig{CAFile: write(t, dir, "ca", hooktest.NewCA().Cert)}
	m := newManager(t, credentials(&rest.Config{TLSClientConfig: files}))
	require.ErrorContains(t, admit(t, m, config{URL: s.URL}), "certificate")
	write(t, dir, "ca", s.CA.Cert)
	require.NoError(t, admit(t, m, config{URL: s.URL}))
}

func TestAChangedKubeconfigTokenIsPresentedAfterInvalidate(t *testing.T) {
	presented := make(chan string, 1)
	_, c := serve(t, func(w http.ResponseWriter, r *http.Request) {
		presented <- r.Header.Get("Authorization")
		hooktest.Allow(w, r)
	})
	dir := t.TempDir()
	writeToken := func(token string) string {
		return write(t, dir, "config", fmt.Appendf(nil, "{apiVersion: v1, kind: Config, users: [{name: '*', user: {token: %s}}]}", token))
	}
	file := writeToken("first")
	fromFile, err := webhookclient.NewDefaultAuthenticationInfoResolver(file)
	require.NoError(t, err)
	m := newManager(t, webhookclient.WithAuthenticationInfoResolver(fromFile))
	kept := client(t, m, c)
	expect := func(token string) {
		t.Helper()
		require.NoError(t, admit(t, m, c))
		require.Equal(t, "Bearer "+token, <-presented)
		require.NoError(t, kept.Post().Do(t.Context()).Error())
		require.Equal(t, "Bearer "+token, <-presented, "through a client that was kept")
	}
	expect("first")
	for _, token := range []string{"second", "third"} {
		writeToken(token)
		m.Invalidate(c)
		expect(token)
	}
	require.NoError(t, os.Remove(file))
	m.Invalidate(c)
	expect("third")
}

// slowPlugin is an auth provider that ignores the request's context, as exec plugins do.
type slowPlugin struct{}

func (slowPlugin) Login() error                                        { return nil }
func (p slowPlugin) WrapTransport(http.RoundTripper) http.RoundTripper { return p }
func (slowPlugin) RoundTrip(*http.Request) (*http.Response, error) {
	<-time.After(time.Minute)
	return nil, io.EOF
}

func init() {
	_ = rest.RegisterAuthProviderPlugin("slow", func(string, map[string]string, rest.AuthProviderConfigPersister) (rest.AuthProvider, error) {
		return slowPlugin{}, nil
	})
}

func TestSlowCredentialsDoNotHoldACallPastItsDeadline(t *testing.T) {
	c := config{URL: "https://127.0.0.1:1"}
	calls := map[string]func(context.Context, *webhookclient.ClientManager) error{
		"Admit": func(ctx context.Context, m *webhookclient.ClientManager) error {
			_, err := m.Admit(ctx, c, request())
			return err
		},
		"HookClient": func(ctx context.Context, m *webhookclient.ClientManager) error {
			client, err := m.HookClient(c)
			if err != nil {
				return err
			}
			return client.Post().Do(ctx).Error()
		},
	}
	sources := map[string]webhookclient.Option{
		"resolver": resolver(func(string) (*rest.Config, error) {
			<-time.After(time.Minute)
			return &rest.Config{}, nil
		}),
		"plugin": credentials(&rest.Config{AuthProvider: &clientcmdapi.AuthProviderConfig{Name: "slow"}}),
	}
	for callName, call := range calls {
		for sourceName, source := range sources {
			t.Run(callName+"/"+sourceName, func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					defer func() { <-time.After(time.Hour) }() // the fake clock lets the source finish
					var events tally
					m := newManager(t, source, events.option())
					ctx, cancel := context.WithTimeout(t.Context(), time.Second)
					defer cancel()
					began := time.Now()
					require.ErrorIs(t, call(ctx, m), context.DeadlineExceeded)
					require.Equal(t, time.Second, time.Since(began))
					require.Equal(t, 1, events.of("calltimeout"))
				})
			})
		}
	}
}

func TestAResolverThatFailedIsAskedAgain(t *testing.T) {
	bothWays(t, func(t *testing.T, call caller) {
		_, c := serve(t, hooktest.Allow)
		sealed := errors.New("the vault is sealed")
		var asked atomic.Int32
		var events tally
		m := newManager(t, events.option(), resolver(func(string) (*rest.Config, error) {
			switch asked.Add(1) {
			case 1:
				return nil, sealed
			case 2:
				panic("a bug")
			}
			return &rest.Config{}, nil
		}))
		require.ErrorIs(t, call(t, m, c), sealed)
		require.ErrorContains(t, call(t, m, c), "a bug")
		require.NoError(t, call(t, m, c))
		require.Equal(t, 2, events.of("callcredentials"))
	})
}
