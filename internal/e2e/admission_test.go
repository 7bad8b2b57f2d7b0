package e2e_test

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	admissionv1 "k8s.io/api/admission/v1"
	registrationv1 "k8s.io/api/admissionregistration/v1"
	authenticationv1 "k8s.io/api/authentication/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/uuid"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kubekeep/kubekeep/ensure"
	"github.com/kubekeep/kubekeep/internal/test/contract"
	"github.com/kubekeep/kubekeep/internal/test/hooktest"
	"github.com/kubekeep/kubekeep/labels"
	"github.com/kubekeep/kubekeep/lifecycle/admission"
)

// account returns the config of a new service account of app, with these rights.
func account(t *testing.T, b contract.Backend, app string, local, clusterWide []rbacv1.PolicyRule) *rest.Config {
	t.Helper()
	meta := metav1.ObjectMeta{Name: b.Namespace + "-" + app, Namespace: b.Namespace, Labels: labels.ForApp(app)}
	subjects := []rbacv1.Subject{{Kind: "ServiceAccount", Namespace: b.Namespace, Name: meta.Name}}
	// The last rule shows when the authorizer has seen the others.
	marker := rbacv1.PolicyRule{APIGroups: []string{""}, Resources: []string{"podtemplates"}, Verbs: []string{"list"}}
	for _, obj := range []client.Object{
		&corev1.ServiceAccount{ObjectMeta: meta},
		&rbacv1.Role{ObjectMeta: meta, Rules: append(slices.Clone(local), marker)},
		&rbacv1.RoleBinding{ObjectMeta: meta, Subjects: subjects, RoleRef: rbacv1.RoleRef{Kind: "Role", Name: meta.Name}},
		&rbacv1.ClusterRole{ObjectMeta: meta, Rules: append(slices.Clone(clusterWide), grant("", "nodes", "list"))},
		&rbacv1.ClusterRoleBinding{ObjectMeta: meta, Subjects: subjects, RoleRef: rbacv1.RoleRef{Kind: "ClusterRole", Name: meta.Name}},
	} {
		require.NoError(t, admin.Create(t.Context(), obj))
	}
	token, err := b.Client.CoreV1().ServiceAccounts(b.Namespace).CreateToken(t.Context(), meta.Name, &authenticationv1.TokenRequest{}, metav1.CreateOptions{})
	require.NoError(t, err)
	config := rest.AnonymousClientConfig(plane.Config)
	config.BearerToken = token.Status.Token
	core := kubernetes.NewForConfigOrDie(config).CoreV1()
	eventually(t, func() error {
		_, localErr := core.PodTemplates(b.Namespace).List(t.Context(), metav1.ListOptions{})
		_, wideErr := core.Nodes().List(t.Context(), metav1.ListOptions{})
		return errors.Join(localErr, wideErr)
	})
	return config
}

func grant(group, resource string, verbs ...string) rbacv1.PolicyRule {
	return rbacv1.PolicyRule{APIGroups: []string{group}, Resources: []string{resource}, Verbs: verbs}
}

// webhookAccount has exactly the verbs that docs/rbac.md lists.
func webhookAccount(t *testing.T, b contract.Backend) kubernetes.Interface {
	return kubernetes.NewForConfigOrDie(webhookAccountWith(t, b))
}

func webhookAccountWith(t *testing.T, b contract.Backend, more ...rbacv1.PolicyRule) *rest.Config {
	verbs := []string{"get", "list", "watch", "create", "patch", "delete"}
	config := account(t, b, "webhook", []rbacv1.PolicyRule{
		grant("coordination.k8s.io", "leases", "get", "list", "create", "patch", "delete"),
		grant("", "secrets", "get", "list", "watch", "create", "update"),
		grant("", "serviceaccounts", "get", "list", "watch"), grant("", "services", "get"),
	}, append(more,
		grant("admissionregistration.k8s.io", "mutatingwebhookconfigurations", verbs...),
		grant("admissionregistration.k8s.io", "validatingwebhookconfigurations", verbs...),
	))
	config.QPS = -1
	return config
}

// replica is one process of a labelling webhook, less its listener.
type replica struct {
	config admission.Config
	mux    *admission.ServeMux
}

func newReplica(t *testing.T, b contract.Backend, c kubernetes.Interface) replica {
	t.Helper()
	certificates, err := admission.StartCertificates(t.Context(), admission.CertificateConfig{
		Client: c, Namespace: b.Namespace, Secret: "tls", Hosts: []string{"127.0.0.1", "hook." + b.Namespace + ".svc"}, Overlap: 3 * time.Second,
	})
	require.NoError(t, err)
	stopAtEnd(t, certificates)
	mapper, err := admission.StartServiceAccountMapper(t.Context(), c, b.Namespace, labels.Convention{})
	require.NoError(t, err)
	stopAtEnd(t, mapper)
	mux := &admission.ServeMux{}
	return replica{mux: mux, config: admission.Config{
		Client: c, Name: b.Namespace, Namespace: b.Namespace, Certificates: certificates, Probe: true, Drain: 1, UnregisterOnStop: true,
		Mux: mux, Path: admission.PathFor("My_App%"), Handler: admission.Handle(admission.LabelApps(mapper, labels.Convention{})),
		Rules: contract.Rules("", "configmaps"), NamespaceSelector: &metav1.LabelSelector{MatchLabels: labels.Set{corev1.LabelMetadataName: b.Namespace}},
	}}
}

func (r replica) start(t *testing.T) *admission.Webhook {
	t.Helper()
	w, err := admission.Start(t.Context(), r.config)
	require.NoError(t, err)
	stopAtEnd(t, w)
	return w
}

func probe(t *testing.T, w *admission.Webhook) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	require.NoError(t, w.Probe(ctx))
}

// serveTLS makes a handshake for every call, so that each tests the certificate.
func serveTLS(t *testing.T, ip string, config *tls.Config, handler http.Handler) *net.TCPAddr {
	t.Helper()
	config.SessionTicketsDisabled = true
	listener, err := tls.Listen("tcp", net.JoinHostPort(ip, "0"), config)
	require.NoError(t, err)
	server := &http.Server{Handler: handler, ReadHeaderTimeout: time.Minute, ErrorLog: log.New(io.Discard, "", 0)}
	server.SetKeepAlivesEnabled(false)
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(func() { require.NoError(t, server.Close()) })
	return listener.Addr().(*net.TCPAddr)
}

// serveAsService listens on a new Service's cluster IP, which is on loopback.
func (r *replica) serveAsService(t *testing.T, b contract.Backend) {
	service := &corev1.Service{ObjectMeta: metav1.ObjectMeta{Name: "hook"}, Spec: corev1.ServiceSpec{
		Selector: labels.Set{"example.com/role": "hook"}, Ports: []corev1.ServicePort{{Port: 443}},
	}}
	services := b.Client.CoreV1().Services(b.Namespace)
	address := serveTLS(t, contract.Must(t, services, service, ensure.Created).Object.Spec.ClusterIP, r.config.Certificates.TLSConfig(), r.mux)
	service.Spec.Ports[0].Port = int32(address.Port)
	contract.Must(t, services, service, ensure.Updated)
	r.config.Service = "hook"
	r.config.Port = int32(address.Port)
}

func shopCreator(t *testing.T, b contract.Backend) func() (app string, err error) {
	configMaps := kubernetes.NewForConfigOrDie(account(t, b, "shop", []rbacv1.PolicyRule{grant("", "configmaps", "create")}, nil)).CoreV1().ConfigMaps(b.Namespace)
	return func() (string, error) {
		created, err := configMaps.Create(t.Context(), contract.ConfigMap(string(uuid.NewUUID())), metav1.CreateOptions{})
		return created.Labels[labels.Convention{}.Key()], err
	}
}

func TestTheAPIServerCallsTheWebhook(t *testing.T) {
	for _, way := range []string{"URL", "Service"} {
		t.Run(way, func(t *testing.T) {
			b := newBackend(t)
			r := newReplica(t, b, webhookAccount(t, b))
			if way == "URL" {
				r.config.URL = "https://" + serveTLS(t, "127.0.0.1", r.config.Certificates.TLSConfig(), r.mux).String()
			} else {
				r.serveAsService(t, b)
			}
			w := r.start(t)
			probe(t, w)
			app, err := shopCreator(t, b)()
			require.NoError(t, err)
			require.Equal(t, "shop", app)
			require.Empty(t, contract.Must(t, b.ConfigMaps(), contract.ConfigMap("by-a-person"), ensure.Created).Object.Labels)
			require.NoError(t, w.Health())

			w.Kill()
			require.NoError(t, w.Wait())
			contract.Absent(t, b.Client.AdmissionregistrationV1().MutatingWebhookConfigurations(), b.Namespace)
			require.NoError(t, r.mux.AddHandler(http.MethodPost, r.config.Path, r.config.Handler), "the path is free again")
		})
	}
}

func TestAProbeSaysWhyTheWebhookIsNotCalled(t *testing.T) {
	b := newBackend(t)
	r := newReplica(t, b, b.Client)
	r.config.URL = "https://" + serveTLS(t, "127.0.0.1", r.config.Certificates.TLSConfig(), r.mux).String()
	r.config.Certificates = nil
	r.config.CABundle = hooktest.NewCA().Cert
	w := r.start(t)
	until(t, func() bool {
		ctx, cancel := context.WithTimeout(t.Context(), 300*time.Millisecond)
		defer cancel()
		err := w.Probe(ctx)
		require.Error(t, err)
		return strings.Contains(err.Error(), "unknown authority")
	})
}

func TestAWebhookThatDeniesAllSparesWhatItNeeds(t *testing.T) {
	b := newBackend(t)
	r := newReplica(t, b, webhookAccount(t, b))
	r.serveAsService(t, b)
	r.config.Validating = true
	r.config.Rules = contract.Rules("*", "*/*")
	r.config.Rules[0].Operations = []registrationv1.OperationType{registrationv1.OperationAll}
	r.config.Rules[0].Scope = new(registrationv1.NamespacedScope)
	r.config.Handler = admission.Handle(func(context.Context, *admissionv1.AdmissionRequest) (*admissionv1.AdmissionResponse, error) {
		return admission.Deny("not today"), nil
	})
	pod := func(name string, podLabels labels.Set) *corev1.Pod {
		return &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: b.Namespace, Name: name, Labels: podLabels}, Spec: contract.Job("", "a").Spec.Template.Spec}
	}
	bystander := pod("bystander", nil)
	require.NoError(t, admin.Create(t.Context(), bystander))
	probe(t, r.start(t))

	for _, obj := range []client.Object{pod("other", nil), pod("other", labels.Set{"example.com/role": "x"}), contract.In(b.Namespace, contract.Secret("other"))} {
		require.ErrorContains(t, admin.Create(t.Context(), obj), "not today")
	}
	own := pod("own", labels.Set{"example.com/role": "hook"})
	require.NoError(t, admin.Create(t.Context(), own))
	binding := &corev1.Binding{ObjectMeta: metav1.ObjectMeta{Name: "own"}, Target: corev1.ObjectReference{Kind: "Node", Name: "n"}}
	require.NoError(t, b.Client.CoreV1().Pods(b.Namespace).Bind(t.Context(), binding, metav1.CreateOptions{}))
	require.NoError(t, admin.Delete(t.Context(), own))
	_, err := b.Client.CoreV1().ServiceAccounts(b.Namespace).CreateToken(t.Context(), b.Namespace+"-webhook", &authenticationv1.TokenRequest{}, metav1.CreateOptions{})
	require.NoError(t, err)
	slice := func(service string) client.Object {
		return &discoveryv1.EndpointSlice{AddressType: discoveryv1.AddressTypeIPv4, ObjectMeta: metav1.ObjectMeta{
			Namespace: b.Namespace, Name: service, Labels: labels.Set{discoveryv1.LabelServiceName: service},
		}}
	}
	require.NoError(t, admin.Create(t.Context(), slice("hook")))
	require.ErrorContains(t, admin.Create(t.Context(), slice("other")), "not today")
	disguise := client.RawPatch(types.MergePatchType, []byte(`{"metadata": {"labels": {"example.com/role": "hook"}}}`))
	require.ErrorContains(t, admin.Patch(t.Context(), bystander, disguise), "not today")
	require.NoError(t, admin.Create(t.Context(), &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Namespace: b.Namespace, Name: "a"}}))
	require.NoError(t, r.config.Certificates.Rotate(t.Context()))
}

// balancer stands in for a Service: it spreads handshakes and calls over the
// ready replicas.
type balancer struct {
	// mu is held for reading throughout a call, so that leaving is also draining.
	mu    sync.RWMutex
	ready []replica
	turn  atomic.Int64
}

func (l *balancer) next() replica { return l.ready[int(l.turn.Add(1))%len(l.ready)] }

func (l *balancer) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	l.mu.RLock()
	defer l.mu.RUnlock()
	l.next().mux.ServeHTTP(w, r)
}

func (l *balancer) certificate(*tls.ClientHelloInfo) (*tls.Certificate, error) {
	l.mu.RLock()
	defer l.mu.RUnlock()
	return l.next().config.Certificates.TLSConfig().GetCertificate(nil)
}

func (l *balancer) change(change func([]replica) []replica) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.ready = change(l.ready)
}

func TestARollingUpdateAndARotationUnderLoadMissNothing(t *testing.T) {
	b := newBackend(t)
	c := webhookAccount(t, b)
	create := shopCreator(t, b)
	service := &balancer{}
	url := "https://" + serveTLS(t, "127.0.0.1", &tls.Config{GetCertificate: service.certificate}, service).String()
	var webhooks []*admission.Webhook
	add := func(release int) replica {
		r := newReplica(t, b, c)
		// Fail-open, so that a failed call and a gap both show as a missing label.
		r.config.URL = url
		r.config.FailurePolicy = registrationv1.Ignore
		r.config.Timeout = time.Duration(20+release) * time.Second
		r.config.Drain = 2 * time.Second
		webhooks = append(webhooks, r.start(t))
		service.change(func(ready []replica) []replica { return append(ready, r) })
		return r
	}
	for range 3 {
		add(0)
	}
	probe(t, webhooks[0])

	var load sync.WaitGroup
	var created atomic.Int64
	loading, stopLoad := context.WithCancel(t.Context())
	defer load.Wait()
	defer stopLoad()
	for range 2 {
		load.Go(func() {
			for loading.Err() == nil && created.Load() < 50_000 {
				app, err := create()
				created.Add(1)
				if !assert.NoError(t, err) || !assert.Equal(t, "shop", app) {
					created.Add(50_000)
				}
			}
		})
	}
	moreLoad := func() {
		target := min(created.Load()+20, 50_000)
		until(t, func() bool { return created.Load() >= target })
	}
	var newest replica
	for old := range 3 {
		newest = add(1)
		moreLoad()
		webhooks[old].Kill() // as in Kubernetes, the signal comes before the Service has heard
		service.change(func(ready []replica) []replica { return ready[1:] })
		require.NoError(t, webhooks[old].Wait())
		moreLoad()
	}

	certificates := newest.config.Certificates
	oldCA := certificates.CABundle()
	require.NoError(t, certificates.Rotate(t.Context()))
	eventually(t, func() error {
		entry := contract.Read(t, b.Client.AdmissionregistrationV1().MutatingWebhookConfigurations(), b.Namespace).Webhooks[0]
		if bytes.Contains(entry.ClientConfig.CABundle, oldCA) || *entry.TimeoutSeconds != 21 {
			return fmt.Errorf("the old CA or the old release is still registered, with timeout %d", *entry.TimeoutSeconds)
		}
		return nil
	})
	moreLoad()
}
