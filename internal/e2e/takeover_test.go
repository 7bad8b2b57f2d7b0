package e2e_test

import (
	"context"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/fluxcd/pkg/ssa"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kubekeep/kubekeep/ensure"
	"github.com/kubekeep/kubekeep/ensure/bundle"
	"github.com/kubekeep/kubekeep/internal/test/contract"
)

func TestMovingInFromFlux(t *testing.T) {
	for manager, opts := range map[string][]bundle.Option{
		"kustomize-controller": {bundle.Adopt()},
		"helm-controller":      {bundle.Adopt()},
		"own-program":          {bundle.Adopt(), bundle.For(nil, ensure.TakeOver("own-program"))},
	} {
		t.Run(manager, func(t *testing.T) {
			s := newSubject(t)
			old := deployment("hostNetwork: true", "")
			applied := []*unstructured.Unstructured{contract.In(s.Namespace, s.parse(old))}
			flux := ssa.NewResourceManager(admin, nil, ssa.Owner{Field: manager, Group: "toolkit.fluxcd.io"})
			flux.SetOwnerLabels(applied, "app", s.Namespace)
			_, err := flux.ApplyAll(t.Context(), applied, ssa.DefaultApplyOptions())
			require.NoError(t, err)
			s.edit("{op: replace, path: /spec/replicas, value: 3}", "scale")
			before := s.value("spec")

			s.Install(t, parseAll(t, old), contract.Summary(0, 1, 0, 0), opts...)
			require.Equal(t, before, s.value("spec"))
			require.Len(t, s.live().GetLabels(), 1, "Flux's labels go")
			s.TakeWrites()
			s.Install(t, parseAll(t, old), contract.Summary(0, 0, 1, 0), opts...)
			require.Zero(t, s.TakeWrites())

			s.Install(t, parseAll(t, deployment("", "")), contract.Summary(0, 1, 0, 0))
			require.Empty(t, s.value(podSpec+"hostNetwork"))
			require.Equal(t, "3", s.value("spec.replicas"))
		})
	}
}

func TestReplicasThatOnlyTheInstallerSetGoBackToOne(t *testing.T) {
	s := newSubject(t)
	s.ApplyAs(t, "helm", s.parse(workload("Deployment", "replicas: 2", "", "")))
	s.Install(t, parseAll(t, deployment("", "")), contract.Summary(0, 1, 0, 0), bundle.Adopt())
	require.Equal(t, "1", s.value("spec.replicas"))
}

// The fields change hands in one request, and the body is applied in the next.
func TestAMoveThatIsCutShortIsFinishedByTheNextCall(t *testing.T) {
	b := newBackend(t)
	first := bundle.ID{Namespace: b.Namespace, Name: "first"}
	_, _, err := bundle.Ensure(t.Context(), b.Bundles, first, contract.Objects{contract.Secret("moved", "old", "x")})
	require.NoError(t, err)
	b.ApplyAs(t, "helm", contract.Secret("adopted", "old", "x"))
	b.ApplyAs(t, "manager", contract.Secret("taken", "old", "x"))
	objects := contract.Objects{contract.Secret("moved", "k", "v"), contract.Secret("adopted", "k", "v"), contract.Secret("taken", "k", "v")}
	opts := []bundle.Option{bundle.Adopt(), bundle.AdoptFrom(first), bundle.For(nil, ensure.TakeOver("manager"))}

	withoutApplies := plane.Through(func(r *http.Request, next http.RoundTripper) (*http.Response, error) {
		if r.Header.Get("Content-Type") == string(types.ApplyPatchType) && strings.Contains(r.URL.Path, "/secrets/") {
			return nil, assert.AnError
		}
		return next.RoundTrip(r)
	})
	_, _, err = bundle.Ensure(t.Context(), connect(t, withoutApplies), b.ID(), objects, opts...)
	require.ErrorIs(t, err, assert.AnError)
	b.Install(t, objects, contract.Summary(0, 3, 0, 0), opts...)
	for _, obj := range objects {
		require.Equal(t, map[string][]byte{"k": []byte("v")}, contract.Read(t, b.Secrets(), obj.GetName()).Data)
	}
}

func TestACustomResourceMovesInWithItsKeyedList(t *testing.T) {
	s := newSubject(t)
	s.defineSpec(`properties: {items: {type: array, x-kubernetes-list-type: map, x-kubernetes-list-map-keys: [name],
		items: {type: object, required: [name], properties: {name: {type: string}, size: {type: integer, default: 1}}}}}`)
	body := s.parse(thing("spec: {items: [{name: kept}, {name: old}]}"))
	_, err := s.client.Create(t.Context(), body, metav1.CreateOptions{FieldManager: "helm"})
	require.NoError(t, err)
	s.edit("{op: add, path: /spec/items/-, value: {name: theirs}}")
	s.ensure(thing("spec: {items: [{name: kept}]}"), ensure.Updated, ensure.TakeOver("helm"))
	require.Equal(t, `[{"name":"kept","size":1},{"name":"theirs","size":1}]`, s.value("spec.items"))
}

func TestAPredecessorsPartOfASelectorIsNotTakenForAClouds(t *testing.T) {
	hook := func(expressions string) string {
		return `{apiVersion: admissionregistration.k8s.io/v1, kind: MutatingWebhookConfiguration, metadata: {name: NS}, webhooks: [{
			name: a.example.com, sideEffects: None, admissionReviewVersions: [v1], clientConfig: {url: '` + deadURL + `'},
			namespaceSelector: {matchExpressions: [` + expressions + "]}}]}"
	}
	const kept = `{"key":"kept","operator":"DoesNotExist"}`
	s := newSubject(t)
	s.ApplyAs(t, "helm", s.parse(hook(kept+", {key: dropped, operator: DoesNotExist}")))
	s.ensure(hook(kept), ensure.Updated, ensure.TakeOver("helm"))
	require.Equal(t, "["+kept+"]", s.value("webhooks[0].namespaceSelector.matchExpressions"))
}

func TestWhatFormatV1TookOverSettles(t *testing.T) {
	v1 := buildReleased(t)
	s := newSubject(t)
	body := strings.Replace(deployment("", ""), "{name: a}", "{name: a, labels: {taken: over}}", 1)
	s.parse(body)
	require.Equal(t, contract.Summary(1, 0, 0, 0), v1.do(t, s.Backend, "ensure", body))
	spec := s.value("spec")
	memberWrites := func() int {
		config, seen := recorded()
		s.Bundles = connect(t, config)
		s.Install(t, parseAll(t, body), contract.Summary(0, 0, 1, 0), bundle.For(nil, ensure.TakeOver("manager")))
		_, writes := seen.take()
		return len(slices.DeleteFunc(writes, func(write string) bool { return !strings.Contains(write, "/deployments/") }))
	}
	require.LessOrEqual(t, memberWrites(), 1)
	require.Equal(t, spec, s.value("spec"))

	settled := s.live()
	require.Equal(t, contract.Summary(0, 0, 1, 0), v1.do(t, s.Backend, "ensure", body))
	require.Zero(t, memberWrites())
	require.Equal(t, settled, s.live(), "replicas of the two releases take turns")

	s.ApplyAs(t, "manager", s.parse("{apiVersion: apps/v1, kind: Deployment, metadata: {name: a}, spec: {minReadySeconds: 5}}"))
	require.Zero(t, memberWrites())
	require.Equal(t, "5", s.value("spec.minReadySeconds"))
}

func TestTheOtherBundleIsNamedAsFarAsTheAccountMayLook(t *testing.T) {
	b := newBackend(t)
	long := strings.Repeat("long", 30) // too long for the field manager to give it away
	near := bundle.ID{Namespace: b.Namespace, Name: long}
	far := bundle.ID{Namespace: newNamespace(t), Name: long}
	for name, id := range map[string]bundle.ID{"near": near, "far": far} {
		_, _, err := bundle.Ensure(t.Context(), b.Bundles, id, contract.Objects{contract.In(b.Namespace, contract.ConfigMap(name))})
		require.NoError(t, err)
	}
	objects := contract.Objects{contract.ConfigMap("near"), contract.ConfigMap("far")}
	_, err := b.TryInstall(t, objects)
	require.ErrorContains(t, err, near.String())
	require.ErrorContains(t, err, far.String())

	b.Bundles = connect(t, account(t, b, "app", []rbacv1.PolicyRule{grant("", "configmaps", "get", "list", "create", "patch", "update")}, nil))
	_, err = b.TryInstall(t, objects)
	require.ErrorContains(t, err, near.String())
	require.ErrorContains(t, err, "it is a member of another bundle, by its label "+far.Selector().String())

	require.NoError(t, moveBetween(t.Context(), b.Bundles, far, b.ID(), objects[1:]), "it needs no rights in the old bundle's namespace")
	require.Equal(t, []string{"ConfigMap far"}, b.Members(t))
}

// moveBetween is shown in docs/migrating.md.
func moveBetween(ctx context.Context, cluster *bundle.Cluster, oldID, newID bundle.ID, objects contract.Objects) error {
	_, _, err := bundle.Ensure(ctx, cluster, newID, objects, bundle.AdoptFrom(oldID))
	return err
}
