package bundle_test

import (
	"errors"
	"fmt"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	clienttesting "k8s.io/client-go/testing"

	"github.com/kubekeep/kubekeep/ensure"
	"github.com/kubekeep/kubekeep/ensure/bundle"
	"github.com/kubekeep/kubekeep/ensure/ensuretest"
	"github.com/kubekeep/kubekeep/internal/test/contract"
)

func TestMain(m *testing.M) {
	// One of them paces errors by the real clock, and would sleep for years in a bubble.
	utilruntime.ErrorHandlers = nil
	goleak.VerifyTestMain(m)
}

func backend(c *ensuretest.Cluster) contract.Backend {
	return contract.Backend{
		Client: c.Client, Dynamic: c.Dynamic, Bundles: c.Bundles, Namespace: "shop", MarkReady: c.MarkReady,
		NewBundles: func() *bundle.Cluster { return bundle.NewCluster(c.Dynamic, c.Mapper) },
		TakeWrites: func() int { defer c.ClearWrites(); return len(c.Writes()) },
	}
}

func TestContractOnEnsuretest(t *testing.T) {
	contract.Run(t, func(*testing.T) contract.Backend { return backend(ensuretest.New()) }, contract.Bundles()...)
}

func TestUnstructuredInputIsNotModified(t *testing.T) {
	parse := func() (objects contract.Objects) {
		for _, text := range []string{
			"{apiVersion: v1, kind: Secret, metadata: {name: a, annotations: {k: v}}, data: {a: YQ==}, stringData: {b: b}}",
			`{apiVersion: rbac.authorization.k8s.io/v1, kind: RoleBinding, metadata: {name: a}, roleRef: {apiGroup: "", kind: Role, name: a}}`,
			"{apiVersion: apps/v1, kind: StatefulSet, metadata: {name: a}, spec: {volumeClaimTemplates: [{metadata: {name: a}, status: {phase: Pending}}]}}",
			"{apiVersion: apps/v1, kind: Deployment, metadata: {name: a, labels: {k: v}}, spec: {replicas: 1}}",
			"{apiVersion: v1, kind: Service, metadata: {name: a}, spec: {ports: [{port: 1, name: null}]}}",
		} {
			objects = append(objects, contract.Parse(t, text))
		}
		return objects
	}
	b := backend(ensuretest.New())
	objects := parse()
	b.Install(t, objects, contract.Summary(5, 0, 0, 0), bundle.For(bundle.Kind("Deployment"), ensure.Initial("spec.replicas")))
	require.Equal(t, parse(), objects)
}

type widget struct {
	corev1.ConfigMap
}

func (w *widget) DeepCopyObject() runtime.Object { return &widget{*w.DeepCopy()} }

func TestASchemeGivesTheKindOfAGoType(t *testing.T) {
	c := ensuretest.New()
	own := runtime.NewScheme()
	gvk := schema.GroupVersionKind{Group: "example.com", Version: "v1", Kind: "Widget"}
	c.AddKind(gvk, meta.RESTScopeNamespace)
	own.AddKnownTypeWithName(gvk, &widget{})
	b := backend(c)
	objects := contract.Objects{&widget{*contract.ConfigMap("a")}}
	_, _, err := bundle.Ensure(t.Context(), b.Bundles, b.ID(), objects)
	require.ErrorContains(t, err, "pass a scheme")
	b.Install(t, objects, contract.Summary(1, 0, 0, 0), bundle.Scheme(own))
	b.Install(t, objects, contract.Summary(0, 0, 1, 0), bundle.For(nil, ensure.Scheme(own)))
	require.Equal(t, []string{"Widget a"}, b.Members(t))
}

func TestACombinedErrorMatchesOnlyIfEveryPartDoes(t *testing.T) {
	notFound := apierrors.NewNotFound(corev1.Resource("namespaces"), "x")
	forbidden := apierrors.NewForbidden(corev1.Resource("secrets"), "s", errors.New("no"))
	for _, second := range []*apierrors.StatusError{notFound, forbidden} {
		c := ensuretest.New()
		c.Client.PrependReactor("patch", "configmaps", func(clienttesting.Action) (bool, runtime.Object, error) { return true, nil, notFound })
		c.Client.PrependReactor("patch", "secrets", func(clienttesting.Action) (bool, runtime.Object, error) { return true, nil, second })
		_, _, err := bundle.Ensure(t.Context(), c.Bundles, backend(c).ID(), contract.Objects{contract.ConfigMap("a"), contract.Secret("s")})
		require.ErrorIs(t, err, second)
		require.Equal(t, second == notFound, apierrors.IsNotFound(err))
		require.False(t, apierrors.IsForbidden(err))
	}
}

func TestOneCallReportsEveryBadObject(t *testing.T) {
	b := backend(ensuretest.New())
	bad := contract.ConfigMap("b", "k", "\xff")
	_, _, err := bundle.Ensure(t.Context(), b.Bundles, b.ID(), contract.Objects{contract.Secret("a"), contract.Secret("a"), bad})
	require.ErrorContains(t, err, "given twice")
	require.ErrorContains(t, err, "not valid UTF-8")
}

func TestManyBundlesShareACluster(t *testing.T) {
	c := ensuretest.New()
	var callers sync.WaitGroup
	for i := range 50 {
		callers.Go(func() {
			id := bundle.ID{Namespace: fmt.Sprint("tenant", i), Name: "app"}
			for _, want := range []string{contract.Summary(1, 0, 0, 0), contract.Summary(0, 0, 1, 0)} {
				report, _, err := bundle.Ensure(t.Context(), c.Bundles, id, []*corev1.ConfigMap{contract.ConfigMap("a")})
				assert.NoError(t, err)
				assert.Equal(t, want, report.Summary())
			}
		})
	}
	callers.Wait()
	ids, err := bundle.List(t.Context(), c.Bundles, "")
	require.NoError(t, err)
	require.Len(t, ids, 50)
}
