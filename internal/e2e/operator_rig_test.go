package e2e_test

import (
	"context"
	"crypto/rand"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/config"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/kubekeep/kubekeep/ensure"
	"github.com/kubekeep/kubekeep/ensure/bundle"
	"github.com/kubekeep/kubekeep/ensure/operator"
	"github.com/kubekeep/kubekeep/internal/test/contract"
)

// Store is a namespaced parent, and Chain a cluster-scoped one.
type Store struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
}

type Chain Store

type StoreList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata"`
	Items           []Store `json:"items"`
}

func (s *Store) DeepCopyObject() runtime.Object { return &Store{s.TypeMeta, *s.DeepCopy()} }

func (c *Chain) DeepCopyObject() runtime.Object { return &Chain{c.TypeMeta, *c.DeepCopy()} }

func (l *StoreList) DeepCopyObject() runtime.Object {
	list := &StoreList{TypeMeta: l.TypeMeta, ListMeta: *l.DeepCopy()}
	for _, item := range l.Items {
		list.Items = append(list.Items, *item.DeepCopyObject().(*Store))
	}
	return list
}

const (
	storeGroup     = "stores.example.com"
	storeOwner     = "store-operator"
	storeFinalizer = "example.com/children"
)

// installParents returns a scheme that has their Go types.
func installParents(t *testing.T, b contract.Backend) *runtime.Scheme {
	for kind, scope := range map[string]string{"Store": "Namespaced", "Chain": "Cluster"} {
		crd := contract.Parse(t, fmt.Sprintf(`{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: %[1]ss.%[2]s},
			spec: {group: %[2]s, scope: %[3]s, names: {kind: %[4]s, plural: %[1]ss},
			versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]}}`, strings.ToLower(kind), storeGroup, scope, kind))
		_, _, err := ensure.Ensure(t.Context(), b.Resource(t, crd), contract.Owner, crd, ensure.WaitReady())
		require.NoError(t, err)
		resourceFor(t, b.Dynamic, contract.Parse(t, fmt.Sprintf("{apiVersion: %s/v1, kind: %s, metadata: {name: a}}", storeGroup, kind)), b.Namespace)
	}
	known := runtime.NewScheme()
	require.NoError(t, scheme.AddToScheme(known))
	version := schema.GroupVersion{Group: storeGroup, Version: "v1"}
	known.AddKnownTypes(version, &Store{}, &StoreList{}, &Chain{})
	metav1.AddToGroupVersion(known, version)
	return known
}

// storeRig is one parent, and an operator under a manager.
type storeRig struct {
	contract.Backend
	t      *testing.T
	client client.Client
	parent client.Object

	// These are for the next manager.
	user    string
	options manager.Options
	kinds   []client.Object

	manager  manager.Manager
	op       *operator.Operator
	children *operator.Children
	// lag holds back what every watch brings, for as long as it is locked.
	lag sync.RWMutex
}

func newStoreRig(t *testing.T) *storeRig {
	r := &storeRig{Backend: newBackend(t), t: t}
	r.options = manager.Options{
		Scheme:     installParents(t, r.Backend),
		Metrics:    metricsserver.Options{BindAddress: "0"},
		Controller: config.Controller{SkipNameValidation: new(true)},
	}
	var err error
	r.client, err = client.New(plane.Config, client.Options{Scheme: r.options.Scheme})
	require.NoError(t, err)
	r.parent = r.create(&Store{ObjectMeta: r.named("main")})
	r.kinds = []client.Object{
		&corev1.ConfigMap{}, &corev1.Secret{}, &corev1.Service{}, &appsv1.StatefulSet{}, &networkingv1.Ingress{}, &rbacv1.ClusterRoleBinding{},
	}
	return r
}

func (r *storeRig) named(name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: r.Namespace, Name: name}
}

func (r *storeRig) create(obj client.Object) client.Object {
	r.t.Helper()
	require.NoError(r.t, r.client.Create(r.t.Context(), obj))
	return obj
}

func (r *storeRig) exists(obj client.Object) bool {
	r.t.Helper()
	err := r.client.Get(r.t.Context(), client.ObjectKeyFromObject(obj), obj.DeepCopyObject().(client.Object))
	require.NoError(r.t, client.IgnoreNotFound(err))
	return err == nil
}

type laggingBody struct {
	io.ReadCloser
	lag *sync.RWMutex
}

func (b laggingBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	b.lag.RLock()
	defer b.lag.RUnlock()
	return n, err
}

// holdWatches lasts until the test ends, if release is not called.
func (r *storeRig) holdWatches() (release func()) {
	r.lag.Lock()
	release = sync.OnceFunc(r.lag.Unlock)
	r.t.Cleanup(release)
	return release
}

// newManager makes the operator too, and starts nothing.
func (r *storeRig) newManager() {
	through := plane.Through(func(request *http.Request, next http.RoundTripper) (*http.Response, error) {
		response, err := next.RoundTrip(request)
		if err != nil {
			return nil, err
		}
		if requests, counted := request.Context().Value(counterKey{}).(*atomic.Int32); counted {
			requests.Add(1)
		}
		if request.URL.Query().Has("watch") {
			response.Body = laggingBody{response.Body, &r.lag}
		}
		return response, nil
	})
	through.Impersonate = rest.ImpersonationConfig{UserName: r.user}
	var err error
	r.manager, err = manager.New(through, r.options)
	require.NoError(r.t, err)
	r.op, err = operator.New(r.manager, storeOwner)
	require.NoError(r.t, err)
	r.children, err = r.op.Children(r.parent, r.kinds...)
	require.NoError(r.t, err)
}

func (r *storeRig) startManager() (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	mgr := r.manager
	var running sync.WaitGroup
	running.Go(func() { assert.NoError(r.t, mgr.Start(ctx)) })
	stop = func() {
		cancel()
		running.Wait()
	}
	r.t.Cleanup(stop)
	<-mgr.Elected()
	return stop
}

// start runs a manager with no controller, so that the test makes each call. It returns
// once the watches are open.
func (r *storeRig) start() {
	r.newManager()
	r.startManager()
	r.awaitIdle(nil)
}

// runController runs a whole operator, which gives the parent these children.
func (r *storeRig) runController(objects func() []client.Object, opts ...bundle.Option) (stop func()) {
	r.newManager()
	c := r.manager.GetClient()
	children := r.children
	inNamespace := predicate.NewPredicateFuncs(func(obj client.Object) bool { return obj.GetNamespace() == r.Namespace })
	err := builder.ControllerManagedBy(r.manager).For(&Store{}, builder.WithPredicates(inNamespace)).WatchesRawSource(children.Source()).
		Complete(reconcile.AsReconciler(c, reconcile.ObjectReconciler[*Store](storeReconciler{c, children, objects, opts})))
	require.NoError(r.t, err)
	return r.startManager()
}

type storeReconciler struct {
	client   client.Client
	children *operator.Children
	objects  func() []client.Object
	options  []bundle.Option
}

func (s storeReconciler) Reconcile(ctx context.Context, store *Store) (none reconcile.Result, _ error) {
	if store.DeletionTimestamp != nil {
		done, err := s.children.Finalize(ctx, store, s.options...)
		if done && controllerutil.RemoveFinalizer(store, storeFinalizer) {
			err = s.client.Update(ctx, store)
		}
		return none, err
	}
	if controllerutil.AddFinalizer(store, storeFinalizer) {
		return none, s.client.Update(ctx, store)
	}
	_, err := s.children.Ensure(ctx, store, s.objects(), s.options...)
	return none, err
}

// count returns how many of the call's requests reached the server.
func (r *storeRig) count(call func(context.Context)) int {
	var requests atomic.Int32
	call(context.WithValue(r.t.Context(), counterKey{}, &requests))
	return int(requests.Load())
}

func (r *storeRig) ensure(objects []client.Object, opts ...bundle.Option) (report bundle.Report, requests int) {
	r.t.Helper()
	requests = r.count(func(ctx context.Context) {
		var err error
		report, err = r.children.Ensure(ctx, r.parent, objects, opts...)
		require.NoError(r.t, err)
	})
	return report, requests
}

// costs requires a call's summary and its number of requests.
func (r *storeRig) costs(want int, objects []client.Object, summary string, opts ...bundle.Option) bundle.Report {
	r.t.Helper()
	report, requests := r.ensure(objects, opts...)
	require.Equal(r.t, summary, report.Summary(), report.String())
	require.Equal(r.t, want, requests, "requests")
	return report
}

func (r *storeRig) awaitIdle(objects []client.Object) {
	r.t.Helper()
	until(r.t, func() bool {
		_, requests := r.ensure(objects)
		return requests == 0
	})
}

func (r *storeRig) ensureOne(desired client.Object, opts ...ensure.Option) (result ensure.Result[client.Object], requests int) {
	r.t.Helper()
	requests = r.count(func(ctx context.Context) {
		var err error
		result, _, err = operator.Ensure(ctx, r.op, desired, opts...)
		require.NoError(r.t, err)
	})
	return result, requests
}

func (r *storeRig) awaitAll(objects []client.Object) {
	r.t.Helper()
	for _, obj := range objects {
		until(r.t, func() bool { return r.exists(obj) })
	}
}

func (r *storeRig) awaitGone(objects ...client.Object) {
	r.t.Helper()
	for _, obj := range objects {
		until(r.t, func() bool { return !r.exists(obj) })
	}
}

func (r *storeRig) settings(pairs ...string) *corev1.ConfigMap {
	return contract.In(r.Namespace, contract.ConfigMap("settings", pairs...))
}

// password has another value each time.
func (r *storeRig) password() *corev1.Secret {
	return contract.In(r.Namespace, contract.Secret("password", "password", rand.Text()))
}

func (r *storeRig) service() *corev1.Service {
	return &corev1.Service{ObjectMeta: r.named("db"), Spec: corev1.ServiceSpec{
		ClusterIP: corev1.ClusterIPNone, Selector: map[string]string{"app": "db"}, Ports: []corev1.ServicePort{{Name: "sql", Port: 5432}},
	}}
}

func (r *storeRig) database() *appsv1.StatefulSet {
	set := contract.In(r.Namespace, contract.StatefulSet("db", appsv1.RetainPersistentVolumeClaimRetentionPolicyType))
	set.Spec.ServiceName = "db"
	set.Spec.VolumeClaimTemplates = []corev1.PersistentVolumeClaim{*contract.Claim("data", corev1.ReadWriteOnce)}
	set.Spec.Template.Spec.Containers[0].EnvFrom = []corev1.EnvFromSource{
		{ConfigMapRef: &corev1.ConfigMapEnvSource{Name: "settings"}},
		{SecretRef: &corev1.SecretEnvSource{Name: "password"}},
	}
	return set
}

func (r *storeRig) binding() *rbacv1.ClusterRoleBinding {
	return &rbacv1.ClusterRoleBinding{
		Name:     r.Namespace,
		RoleRef:  rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: "ClusterRole", Name: "none"},
		Subjects: []rbacv1.Subject{{Kind: "ServiceAccount", Namespace: r.Namespace, Name: "db"}},
	}
}

func (r *storeRig) whole() []client.Object {
	return []client.Object{r.settings("k", "v"), r.password(), r.service(), r.database(), r.binding()}
}

func storeOptions() []bundle.Option {
	return []bundle.Option{bundle.RestartOnChange(), bundle.For(bundle.Kind("Secret"), ensure.Initial("data.password"))}
}
