package e2e_test

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-logr/logr"
	"github.com/go-logr/logr/funcr"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/rest"

	"github.com/kubekeep/kubekeep/ensure"
	"github.com/kubekeep/kubekeep/ensure/bundle"
	"github.com/kubekeep/kubekeep/internal/test/contract"
	"github.com/kubekeep/kubekeep/lifecycle/keeper"
)

func TestBundleContractOnAWatchedCluster(t *testing.T) {
	contract.Run(t, func(t *testing.T) contract.Backend { return newBackend(t).Watched(t) }, contract.Bundles()...)
}

// counterKey holds, in the context of one call, the count of its requests.
type counterKey struct{}

// watchedShop is a bundle on a watched Cluster.
type watchedShop struct {
	contract.Backend
	t       *testing.T
	objects contract.Objects
	// refused counts the requests that were forbidden.
	refused atomic.Int32
}

func newWatchedShop(t *testing.T) *watchedShop {
	s := &watchedShop{Backend: newBackend(t), t: t}
	s.objects = contract.Objects{contract.ConfigMap("a", "k", "v"), contract.Secret("s", "k", "v"), contract.Deployment("web")}
	return s
}

func (s *watchedShop) watchAs(user string, namespaces ...string) {
	config := plane.Through(func(r *http.Request, next http.RoundTripper) (*http.Response, error) {
		if requests, counted := r.Context().Value(counterKey{}).(*atomic.Int32); counted {
			requests.Add(1)
		}
		response, err := next.RoundTrip(r)
		if err == nil && response.StatusCode == http.StatusForbidden {
			s.refused.Add(1)
		}
		return response, err
	})
	config.Impersonate = rest.ImpersonationConfig{UserName: user}
	s.Bundles = connect(s.t, config).Watch(s.t.Context(), namespaces...)
}

func (s *watchedShop) ensure(ctx context.Context) (report bundle.Report, requests int, err error) {
	var count atomic.Int32
	report, _, err = bundle.Ensure(context.WithValue(ctx, counterKey{}, &count), s.Bundles, s.ID(), s.objects, bundle.Prune(), bundle.RestartOnChange())
	return report, int(count.Load()), err
}

func (s *watchedShop) awaitIdle() {
	s.t.Helper()
	eventually(s.t, func() error {
		_, requests, err := s.ensure(s.t.Context())
		if err == nil && requests > 0 {
			err = fmt.Errorf("%d requests", requests)
		}
		return err
	})
}

// keep starts a keeper whose timer never fires.
func (s *watchedShop) keep() *keeper.Keeper {
	k, err := keeper.Start(s.t.Context(), keeper.Config{
		Name: "shop", Resync: time.Hour, Watch: []keeper.Source{keeper.Bundle(s.Bundles, s.ID())},
		Ensure: func(ctx context.Context) error {
			_, _, err := s.ensure(ctx)
			return err
		},
	})
	require.NoError(s.t, err)
	stopAtEnd(s.t, k)
	require.NoError(s.t, k.WaitReady(s.t.Context()))
	return k
}

// awaitRepair asks a second process, which reads from the server and writes nothing.
func (s *watchedShop) awaitRepair() {
	s.t.Helper()
	eventually(s.t, func() error {
		report, err := s.Replica().TryInstall(s.t, s.objects, bundle.DryRun(), bundle.RestartOnChange())
		if err == nil && report.Count(ensure.Unchanged) != len(s.objects) {
			err = fmt.Errorf("not repaired: %s", report)
		}
		return err
	})
}

func (s *watchedShop) remove(obj ensure.Object) {
	require.NoError(s.t, s.Resource(s.t, obj).Delete(s.t.Context(), obj.GetName(), metav1.DeleteOptions{}))
}

func (s *watchedShop) vandalise() {
	s.t.Helper()
	s.Change(s.t, s.objects[0], func(u *unstructured.Unstructured) { u.Object["data"] = map[string]any{"k": "drift"} })
	s.awaitRepair()
	s.remove(s.objects[1])
	s.awaitRepair()
	s.Change(s.t, s.objects[2], func(u *unstructured.Unstructured) { u.SetLabels(nil) })
	s.awaitRepair()
}

// grant lets a user, named after the test's namespace, use these verbs in a namespace.
func (s *watchedShop) grant(namespace string, verbs ...string) {
	name := metav1.ObjectMeta{Namespace: namespace, Name: "shop"}
	require.NoError(s.t, admin.Create(s.t.Context(), &rbacv1.Role{ObjectMeta: name, Rules: []rbacv1.PolicyRule{
		{APIGroups: []string{"", "apps"}, Resources: []string{"configmaps", "secrets", "deployments"}, Verbs: verbs},
	}}))
	require.NoError(s.t, admin.Create(s.t.Context(), &rbacv1.RoleBinding{
		ObjectMeta: name, RoleRef: rbacv1.RoleRef{Kind: "Role", Name: "shop"}, Subjects: []rbacv1.Subject{{Kind: "User", Name: s.Namespace}},
	}))
}

func verbsOfPrune() []string { return strings.Fields("get list create update patch delete") }

func TestAWatchedClusterMakesNoRequestAfterAStatusChange(t *testing.T) {
	s := newWatchedShop(t)
	s.objects = append(s.objects, s.MiceCRD(t, "v1"), s.Mouse(t, "v1", "m"), contract.Claim("data", "ReadWriteOnce"), contract.Parse(t,
		"{apiVersion: v1, kind: Service, metadata: {name: a}, spec: {ports: [{port: 80}]}}"))
	s.watchAs("")
	s.awaitIdle()
	require.NoError(t, s.MarkReady(contract.In(s.Namespace, contract.Deployment("web"))))
	until(t, func() bool {
		report, requests, err := s.ensure(t.Context())
		require.NoError(t, err)
		require.Zero(t, requests)
		return slices.ContainsFunc(report.Changes[2].Object().GetManagedFields(), func(e metav1.ManagedFieldsEntry) bool { return e.Subresource == "status" })
	})
}

func TestAWatchedClusterNeedsRightsOnlyInItsNamespaces(t *testing.T) {
	s := newWatchedShop(t)
	other := newNamespace(t)
	s.objects[1].SetNamespace(other)
	for _, namespace := range []string{s.Namespace, other} {
		s.grant(namespace, append(verbsOfPrune(), "watch")...)
	}
	s.watchAs(s.Namespace, s.Namespace, other)
	s.awaitIdle()
	k := s.keep()
	s.refused.Store(0) // the authorizer trails a new binding, and a first install looks for remnants
	s.vandalise()
	s.awaitIdle()
	require.NoError(t, k.Health())
	require.Zero(t, s.refused.Load())
}

func TestAClusterThatMayNotWatchReadsFromTheServer(t *testing.T) {
	s := newWatchedShop(t)
	s.grant(s.Namespace, verbsOfPrune()...)
	s.watchAs(s.Namespace, s.Namespace)
	eventually(t, func() error {
		_, _, err := s.ensure(t.Context())
		return err
	})
	s.remove(s.objects[0])
	report, _, err := s.ensure(t.Context())
	require.NoError(t, err)
	require.Equal(t, contract.Summary(1, 0, 2, 0), report.Summary())
	k := s.keep()
	until(t, func() bool { return k.Health() != nil })
	assert.ErrorContains(t, k.Health(), "cannot watch")
}

func TestAKeptBundleComesBackAlsoAfterARestart(t *testing.T) {
	s := newWatchedShop(t)
	s.watchAs("")
	k := s.keep()
	s.vandalise()
	restartServer(t)
	s.vandalise()
	s.awaitIdle()
	eventually(t, k.Health)
}

func TestAPruneAfterARestartGoesByTheServer(t *testing.T) {
	s := newWatchedShop(t)
	s.watchAs("")
	s.awaitIdle()
	marked := s.objects[0]
	stale := s.objects[1]
	restartServer(t)
	s.Change(t, marked, func(u *unstructured.Unstructured) { contract.Annotated(u, "kubekeep/keep", "true") })
	s.objects = s.objects[2:]
	s.awaitIdle()
	s.Live(t, marked)
	s.Gone(t, stale)
}

func TestAWatchFollowsACRDThatComesAndGoes(t *testing.T) {
	s := newWatchedShop(t)
	crd := s.MiceCRD(t, "v1")
	mouse := s.Mouse(t, "v1", "m")
	s.objects = contract.Objects{crd, mouse}
	s.watchAs("")
	k := s.keep()
	for range 2 {
		s.remove(mouse)
		s.awaitRepair()
		first := s.Live(t, crd).GetUID()
		s.remove(crd)
		until(t, func() bool {
			live, err := ensure.Get(t.Context(), s.Resource(t, crd), crd.GetName())
			return err == nil && live.GetUID() != first
		})
		s.awaitRepair()
	}
	s.awaitIdle()
	eventually(t, k.Health)
}

func TestAPrunedCRDLeavesAWatchedClusterIdle(t *testing.T) {
	s := newWatchedShop(t)
	without := s.objects
	with := append(slices.Clone(without), s.MiceCRD(t, "v1"), s.Mouse(t, "v1", "m"))
	s.watchAs("")
	for range 2 {
		s.objects = with
		s.awaitIdle()
		s.Live(t, s.Mouse(t, "v1", "m"))
		s.Install(t, without, contract.Summary(0, 0, 3, 2), bundle.Prune(), bundle.RestartOnChange(), bundle.AllowDataLoss(), bundle.WaitGone())
		s.objects = without
		s.awaitIdle()
	}
}

// stalledBody is a reply that stops in the middle, until its request is cancelled.
type stalledBody struct {
	io.Closer
	ctx     context.Context
	stalled func()
}

func (b stalledBody) Read([]byte) (int, error) {
	b.stalled()
	<-b.ctx.Done()
	return 0, b.ctx.Err()
}

func TestARenewalThatIsCutShortLogsNothing(t *testing.T) {
	b := newBackend(t)
	var updates, logged atomic.Int32
	renewing := make(chan struct{})
	cluster := connect(t, plane.Through(func(r *http.Request, next http.RoundTripper) (*http.Response, error) {
		response, err := next.RoundTrip(r)
		if err == nil && r.Method == http.MethodPut && updates.Add(1) == 1 {
			response.Body = stalledBody{response.Body, r.Context(), sync.OnceFunc(func() { close(renewing) })}
		}
		return response, err
	}))
	ctx := logr.NewContext(t.Context(), funcr.New(func(_, _ string) { logged.Add(1) }, funcr.Options{}))
	_, _, err := bundle.Ensure(ctx, cluster, b.ID(), contract.Objects{contract.Secret("s")}, contract.After("s", func() { <-renewing }))
	require.NoError(t, err)
	require.Zero(t, logged.Load())
}
