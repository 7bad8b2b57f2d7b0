package e2e_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"math/rand/v2"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	admissionv1 "k8s.io/api/admission/v1"
	registrationv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kubekeep/kubekeep/ensure"
	"github.com/kubekeep/kubekeep/internal/test/contract"
	"github.com/kubekeep/kubekeep/labels"
	"github.com/kubekeep/kubekeep/lifecycle"
	"github.com/kubekeep/kubekeep/lifecycle/admission"
)

// kubeProxy gives each new connection to the next endpoint. As with a Service, a
// connection stays with its endpoint after that has been removed.
type kubeProxy struct {
	mu        sync.Mutex
	endpoints []string
	turn      int
	// random picks any endpoint instead, as kube-proxy does in its default mode.
	random  bool
	dialing func()
}

func (p *kubeProxy) add(endpoint string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.endpoints = append(p.endpoints, endpoint)
}

func (p *kubeProxy) remove(endpoint string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.endpoints = slices.DeleteFunc(p.endpoints, func(e string) bool { return e == endpoint })
}

// onDial has f called for each new connection.
func (p *kubeProxy) onDial(f func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.dialing = f
}

func (p *kubeProxy) dial() (net.Conn, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.endpoints) == 0 {
		return nil, errors.New("no endpoints")
	}
	if p.dialing != nil {
		p.dialing()
	}
	p.turn++
	if p.random {
		p.turn = rand.IntN(len(p.endpoints))
	}
	return net.Dial("tcp", p.endpoints[p.turn%len(p.endpoints)])
}

func (p *kubeProxy) serve(listener net.Listener) {
	for {
		caller, err := listener.Accept()
		if err != nil {
			return
		}
		replica, err := p.dial()
		if err != nil {
			_ = caller.Close()
			continue
		}
		forward := func(to, from net.Conn) {
			_, _ = io.Copy(to, from)
			_ = to.Close()
		}
		go forward(replica, caller)
		go forward(caller, replica)
	}
}

// hookSite is a namespace with the Service "hook", and an account for its replicas.
type hookSite struct {
	contract.Backend
	t       *testing.T
	account *rest.Config
	proxy   *kubeProxy
	port    int32
	drain   time.Duration
}

func newHookSite(t *testing.T, moreRights ...rbacv1.PolicyRule) *hookSite {
	s := &hookSite{Backend: newBackend(t), t: t, proxy: &kubeProxy{}, drain: time.Millisecond}
	s.account = webhookAccountWith(t, s.Backend, moreRights...)
	service := &corev1.Service{Name: "hook", Spec: corev1.ServiceSpec{Ports: []corev1.ServicePort{{Port: 443}}}}
	services := s.Client.CoreV1().Services(s.Namespace)
	clusterIP := contract.Must(t, services, service, ensure.Created).Object.Spec.ClusterIP
	listener := listenAt(t, clusterIP)
	go s.proxy.serve(listener)
	s.port = int32(listener.Addr().(*net.TCPAddr).Port)
	service.Spec.Ports[0].Port = s.port
	contract.Must(t, services, service, ensure.Updated)
	t.Cleanup(func() { require.NoError(t, admission.Unregister(context.Background(), s.Client, s.Namespace)) })
	return s
}

func listenAt(t *testing.T, loopbackIP string) net.Listener {
	require.True(t, net.ParseIP(loopbackIP).IsLoopback())
	listener, err := net.Listen("tcp", net.JoinHostPort(loopbackIP, "0"))
	require.NoError(t, err)
	t.Cleanup(func() { _ = listener.Close() }) // a server may have already
	return listener
}

// webhooks are a mutating and a validating one for the site's ConfigMaps, both with the
// namespace's name. Releases differ in their timeout.
func (s *hookSite) webhooks(release int) []admission.Config {
	mutating := admission.Config{
		Name: s.Namespace, Path: "/mutate", Rules: contract.Rules("", "configmaps"), Timeout: time.Duration(20+release) * time.Second,
		NamespaceSelector: &metav1.LabelSelector{MatchLabels: labels.Set{corev1.LabelMetadataName: s.Namespace}},
	}
	validating := mutating
	validating.Validating = true
	validating.Path = "/validate"
	mutating.Handler = admission.Handle(func(context.Context, *admissionv1.AdmissionRequest) (*admissionv1.AdmissionResponse, error) {
		return &admissionv1.AdmissionResponse{Allowed: true, Patch: []byte(`[{"op": "add", "path": "/data", "value": {"mutated": "yes"}}]`)}, nil
	})
	validating.Handler = admission.Handle(func(_ context.Context, r *admissionv1.AdmissionRequest) (*admissionv1.AdmissionResponse, error) {
		if r.Name == "unwanted" {
			return admission.Deny("not today"), nil
		}
		return admission.Allow(), nil
	})
	return []admission.Config{mutating, validating}
}

func (s *hookSite) tryCreate(name string) (*corev1.ConfigMap, error) {
	return s.ConfigMaps().Create(s.t.Context(), contract.ConfigMap(name), metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
}

func (s *hookSite) checkMutation() error {
	created, err := s.tryCreate("wanted")
	if err == nil && created.Data["mutated"] != "yes" {
		return errors.New("a request was not mutated")
	}
	return err
}

var errNotValidated = errors.New("a request was not validated")

func (s *hookSite) checkReviews() error {
	_, err := s.tryCreate("unwanted")
	if err == nil {
		return errNotValidated
	}
	if !strings.Contains(err.Error(), "not today") {
		return err
	}
	return s.checkMutation()
}

func (s *hookSite) mutating() *registrationv1.MutatingWebhookConfiguration {
	return contract.Read(s.t, s.Client.AdmissionregistrationV1().MutatingWebhookConfigurations(), s.Namespace)
}

func (s *hookSite) serverConfig(webhooks ...admission.Config) admission.ServerConfig {
	return admission.ServerConfig{
		Client: kubernetes.NewForConfigOrDie(s.account), Namespace: s.Namespace, Service: "hook", Port: s.port,
		Addr: "127.0.0.1:0", Webhooks: webhooks, Drain: s.drain,
		Certificates: admission.CertificateConfig{Overlap: 3 * time.Second, Inject: admission.Injection{Client: dynamic.NewForConfigOrDie(s.account)}},
	}
}

// hookPod is one replica behind the Service.
type hookPod struct {
	lifecycle.Worker
	endpoint string
}

// hookRunner is one of the two ways to run a replica.
type hookRunner func(*hookSite, admission.ServerConfig) (hookPod, error)

func byServe(s *hookSite, config admission.ServerConfig) (hookPod, error) {
	server, err := admission.Serve(s.t.Context(), config)
	if err != nil {
		return hookPod{}, err
	}
	return hookPod{server, server.Addr().String()}, nil
}

// byStart mounts all webhooks on one mux of the user's own server.
func byStart(s *hookSite, config admission.ServerConfig) (hookPod, error) {
	listener := listenAt(s.t, "127.0.0.1")
	work := func(ctx context.Context, c *lifecycle.Catacomb) error {
		certificates, err := admission.StartCertificates(ctx, admission.CertificateConfig{
			Client: config.Client, Namespace: s.Namespace, Secret: "hook-tls", Hosts: []string{"hook." + s.Namespace + ".svc", "127.0.0.1"},
		})
		if err != nil {
			return err
		}
		mux := &admission.ServeMux{}
		server := &http.Server{Handler: mux, TLSConfig: certificates.TLSConfig(), ReadHeaderTimeout: time.Minute, ErrorLog: log.New(io.Discard, "", 0)}
		go func() { _ = server.ServeTLS(listener, "", "") }()
		shutDown := func() error { return server.Shutdown(context.WithoutCancel(ctx)) }
		if err := errors.Join(c.Add(certificates), c.Defer(shutDown)); err != nil {
			return err
		}
		for _, given := range config.Webhooks {
			given.Client = config.Client
			given.Namespace = config.Namespace
			given.Service = config.Service
			given.Port = config.Port
			given.URL = config.URL
			given.Drain = config.Drain
			given.Mux = mux
			given.Certificates = certificates
			w, err := admission.Start(ctx, given)
			if err != nil {
				return err
			}
			if err := c.Add(w); err != nil {
				return err
			}
		}
		c.Ready()
		<-ctx.Done()
		return nil
	}
	c, err := lifecycle.Invoke(context.Background(), lifecycle.Plan{Name: "replica", Work: work})
	require.NoError(s.t, err)
	return hookPod{c, listener.Addr().String()}, c.WaitReady(s.t.Context())
}

func byServeAndStart(t *testing.T, test func(*testing.T, hookRunner)) {
	t.Run("Serve", func(t *testing.T) { test(t, byServe) })
	t.Run("Start", func(t *testing.T) { test(t, byStart) })
}

// startUnreadyPod leaves the pod out of the Service's endpoints.
func (s *hookSite) startUnreadyPod(runner hookRunner, config admission.ServerConfig) hookPod {
	s.t.Helper()
	pod, err := runner(s, config)
	require.NoError(s.t, err)
	stopAtEnd(s.t, pod)
	return pod
}

func (s *hookSite) startPod(runner hookRunner, config admission.ServerConfig) hookPod {
	s.t.Helper()
	pod := s.startUnreadyPod(runner, config)
	s.proxy.add(pod.endpoint)
	return pod
}

// stopPod sends the signal before the Service has heard, as Kubernetes may.
func (s *hookSite) stopPod(pod hookPod) {
	s.t.Helper()
	pod.Kill()
	s.proxy.remove(pod.endpoint)
	require.NoError(s.t, pod.Wait())
}

// install creates an object until the test ends. NS and PORT stand for the site's.
func (s *hookSite) install(text string) *unstructured.Unstructured {
	s.t.Helper()
	obj := contract.Parse(s.t, strings.NewReplacer("NS", s.Namespace, "PORT", fmt.Sprint(s.port)).Replace(text))
	eventually(s.t, func() error { return admin.Create(s.t.Context(), obj) }) // its kind may be new
	s.t.Cleanup(func() { require.NoError(s.t, client.IgnoreNotFound(admin.Delete(context.Background(), obj))) })
	return obj
}

// defineConvertedThing stores a Thing in v1, which the Service's /convert gives in v2.
func (s *hookSite) defineConvertedThing() (crdName string) {
	crd := s.install(`{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: things.NS.example.com},
		spec: {group: NS.example.com, scope: Namespaced, names: {kind: Thing, plural: things},
		versions: [` + thingVersion("v1", true, "") + `, ` + thingVersion("v2", false, "") + `],
		conversion: {strategy: Webhook, webhook: {conversionReviewVersions: [v1],
		clientConfig: {service: {namespace: NS, name: hook, port: PORT, path: /convert}}}}}}`)
	s.install(`{apiVersion: NS.example.com/v1, kind: Thing, metadata: {name: a, namespace: NS}}`)
	return crd.GetName()
}

func (s *hookSite) readConverted(reader client.Reader) error {
	converted := contract.Parse(s.t, "{apiVersion: "+s.Namespace+".example.com/v2, kind: Thing, metadata: {name: a}}")
	return reader.Get(s.t.Context(), client.ObjectKey{Namespace: s.Namespace, Name: "a"}, converted)
}

func convertThings(t *testing.T) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var review apiextensionsv1.ConversionReview
		if json.NewDecoder(r.Body).Decode(&review) != nil {
			return // the caller has gone
		}
		review.Response = &apiextensionsv1.ConversionResponse{UID: review.Request.UID, Result: metav1.Status{Status: metav1.StatusSuccess}}
		for _, raw := range review.Request.Objects {
			obj := &unstructured.Unstructured{}
			assert.NoError(t, obj.UnmarshalJSON(raw.Raw))
			obj.SetAPIVersion(review.Request.DesiredAPIVersion)
			review.Response.ConvertedObjects = append(review.Response.ConvertedObjects, runtime.RawExtension{Object: obj})
		}
		w.Header().Set("Content-Type", runtime.ContentTypeJSON)
		_ = json.NewEncoder(w).Encode(review)
	})
}

// injectionGrant has the verbs that docs/rbac.md lists for an injection.
func injectionGrant(group, resource string) rbacv1.PolicyRule {
	return grant(group, resource, "get", "list", "watch", "patch")
}
