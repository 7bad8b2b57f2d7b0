package admission_test

import (
	"context"
	"errors"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	typedcoordinationv1 "k8s.io/client-go/kubernetes/typed/coordination/v1"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/kubekeep/kubekeep/internal/test/contract"
	"github.com/kubekeep/kubekeep/lifecycle"
	"github.com/kubekeep/kubekeep/lifecycle/admission"
)

// idleListener accepts nothing. A real one would keep synctest's clock from moving.
type idleListener struct {
	closed chan struct{}
	once   sync.Once
}

func (l *idleListener) Accept() (net.Conn, error) {
	<-l.closed
	return nil, net.ErrClosed
}

func (l *idleListener) Close() error {
	l.once.Do(func() { close(l.closed) })
	return nil
}

func (*idleListener) Addr() net.Addr { return &net.TCPAddr{} }

// closedHook is a webhook that fails closed, with only the fields that Serve needs.
func closedHook(name, resource string) admission.Config {
	return admission.Config{Name: name, Handler: admission.Handle(allow), Rules: contract.Rules("", resource)}
}

func serverConfig(client kubernetes.Interface, webhooks ...admission.Config) admission.ServerConfig {
	listener := &idleListener{closed: make(chan struct{})}
	return admission.ServerConfig{Client: client, Namespace: "shop", Service: "hook", Listener: listener, Webhooks: webhooks}
}

// process is the workers of one replica, in the order of their start.
type process []lifecycle.Worker

func (p process) stop() error {
	var errs []error
	for _, w := range slices.Backward(p) {
		errs = append(errs, stop(w))
	}
	return errors.Join(errs...)
}

// launcher starts a replica, which stops when the test ends.
type launcher func(client kubernetes.Interface, webhooks ...admission.Config) process

func withServe(t *testing.T, client kubernetes.Interface, webhooks []admission.Config) process {
	server, err := admission.Serve(t.Context(), serverConfig(client, webhooks...))
	require.NoError(t, err)
	return process{server}
}

func withStart(t *testing.T, client kubernetes.Interface, webhooks []admission.Config) process {
	certificates, err := admission.StartCertificates(t.Context(), admission.CertificateConfig{
		Client: client, Namespace: "shop", Secret: "hook-tls", Hosts: []string{host},
	})
	require.NoError(t, err)
	p := process{certificates}
	mux := &admission.ServeMux{}
	for _, config := range webhooks {
		config.Client = client
		config.Namespace = "shop"
		config.Service = "hook"
		config.Mux = mux
		config.Certificates = certificates
		w, err := admission.Start(t.Context(), config)
		require.NoError(t, err)
		p = append(p, w)
	}
	return p
}

// bothWays runs a test with Serve and with Start.
func bothWays(t *testing.T, test func(*testing.T, fixture, launcher)) {
	ways := map[string]func(*testing.T, kubernetes.Interface, []admission.Config) process{"Serve": withServe, "Start": withStart}
	for name, way := range ways {
		t.Run(name, func(t *testing.T) {
			bubble(t, func(t *testing.T, f fixture) {
				test(t, f, func(client kubernetes.Interface, webhooks ...admission.Config) process {
					p := way(t, client, webhooks)
					t.Cleanup(func() { _ = p.stop() }) // a test that cares stops it itself
					synctest.Wait()
					return p
				})
			})
		})
	}
}

// silenceable is a client whose requests for Secrets and Leases can be left without an answer.
type silenceable struct {
	kubernetes.Interface
	silent atomic.Bool
}

func (s *silenceable) answer(ctx context.Context) error {
	if s.silent.Load() {
		<-ctx.Done()
	}
	return ctx.Err()
}

func (s *silenceable) CoreV1() typedcorev1.CoreV1Interface {
	return silentCore{s.Interface.CoreV1(), s}
}

func (s *silenceable) CoordinationV1() typedcoordinationv1.CoordinationV1Interface {
	return silentCoordination{s.Interface.CoordinationV1(), s}
}

type silentCore struct {
	typedcorev1.CoreV1Interface
	server *silenceable
}

func (c silentCore) Secrets(namespace string) typedcorev1.SecretInterface {
	return silentSecrets{c.CoreV1Interface.Secrets(namespace), c.server}
}

type silentSecrets struct {
	typedcorev1.SecretInterface
	server *silenceable
}

func (s silentSecrets) Get(ctx context.Context, name string, opts metav1.GetOptions) (*corev1.Secret, error) {
	if err := s.server.answer(ctx); err != nil {
		return nil, err
	}
	return s.SecretInterface.Get(ctx, name, opts)
}

type silentCoordination struct {
	typedcoordinationv1.CoordinationV1Interface
	server *silenceable
}

func (c silentCoordination) Leases(namespace string) typedcoordinationv1.LeaseInterface {
	return silentLeases{c.CoordinationV1Interface.Leases(namespace), c.server}
}

type silentLeases struct {
	typedcoordinationv1.LeaseInterface
	server *silenceable
}

func (l silentLeases) Get(ctx context.Context, name string, opts metav1.GetOptions) (*coordinationv1.Lease, error) {
	if err := l.server.answer(ctx); err != nil {
		return nil, err
	}
	return l.LeaseInterface.Get(ctx, name, opts)
}

func (l silentLeases) Delete(ctx context.Context, name string, opts metav1.DeleteOptions) error {
	if err := l.server.answer(ctx); err != nil {
		return err
	}
	return l.LeaseInterface.Delete(ctx, name, opts)
}
