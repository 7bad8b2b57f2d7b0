package e2e_test

import (
	"context"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	k8slabels "k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kubekeep/kubekeep/ensure"
	"github.com/kubekeep/kubekeep/ensure/operator"
	"github.com/kubekeep/kubekeep/internal/test/contract"
)

// onEachCache runs a test under managers whose caches hold less and less. In the last,
// nothing that the test makes is selected.
func onEachCache(t *testing.T, test func(r *storeRig, selected bool)) {
	for name, options := range map[string]cache.Options{
		"whole":            {},
		"no managedFields": {DefaultTransform: cache.TransformStripManagedFields()},
		"a label selector": {DefaultLabelSelector: k8slabels.SelectorFromSet(k8slabels.Set{"cached": "true"})},
	} {
		t.Run(name, func(t *testing.T) {
			r := newStoreRig(t)
			r.options.Cache = options
			r.start()
			test(r, options.DefaultLabelSelector == nil)
		})
	}
}

func TestOperatorIdleChildrenMakeNoRequest(t *testing.T) {
	onEachCache(t, func(r *storeRig, _ bool) {
		idle := contract.Summary(0, 0, 5, 0)
		// The Secret's marks are a write of their own.
		r.costs(6, r.whole(), contract.Summary(5, 0, 0, 0), storeOptions()...)
		r.costs(0, r.whole(), idle, storeOptions()...)
		require.NoError(r.t, r.MarkReady(r.database()))
		until(r.t, func() bool {
			return r.costs(0, r.whole(), idle, storeOptions()...).Condition("Ready", 1).Status == metav1.ConditionTrue
		})

		changed := r.whole()
		changed[0] = r.settings("new", "v")
		r.costs(2, changed, contract.Summary(0, 2, 3, 0), storeOptions()...)
		require.Equal(r.t, r.settings("new", "v").Data, contract.Read(r.t, r.ConfigMaps(), "settings").Data)

		r.costs(1, changed[:4], contract.Summary(0, 0, 4, 1), storeOptions()...)
		r.costs(3, nil, contract.Summary(0, 0, 0, 3))
		require.Contains(r.t, contract.Reasons(r.costs(0, nil, contract.Summary(0, 0, 0, 0))), "password")
	})
}

func TestOperatorEnsureGivesTheSameResultsOnAnyCache(t *testing.T) {
	onEachCache(t, func(r *storeRig, selected bool) {
		must := func(desired client.Object, want ensure.Action) (live client.Object, requests int) {
			r.t.Helper()
			opts := []ensure.Option{ensure.ControlledBy(r.parent)}
			if desired.GetName() == "password" {
				opts = append(opts, ensure.Initial("data.password"))
			}
			result, requests := r.ensureOne(desired, opts...)
			require.Equal(r.t, want, result.Action, result.Changed)
			return result.Object, requests
		}
		for i, obj := range r.whole()[:4] {
			must(obj, ensure.Created)
			until(r.t, func() bool {
				_, requests := must(r.whole()[i], ensure.Unchanged)
				return requests == 0 || !selected
			})
		}
		require.NoError(r.t, r.MarkReady(r.database()))
		until(r.t, func() bool {
			live, requests := must(r.database(), ensure.Unchanged)
			require.True(r.t, requests == 0 || !selected, "%d requests", requests)
			return live.(*appsv1.StatefulSet).Status.ReadyReplicas > 0
		})

		r.Change(r.t, r.settings(), func(u *unstructured.Unstructured) { u.Object["data"] = map[string]any{"k": "drift", "theirs": "x"} })
		until(r.t, func() bool {
			result, _ := r.ensureOne(r.settings("k", "v"), ensure.ControlledBy(r.parent))
			return result.Action == ensure.Updated
		})
		r.holdWatches()
		must(r.settings("new", "v"), ensure.Updated)
		live, _ := must(r.settings("k", "v"), ensure.Updated)
		require.Equal(r.t, map[string]string{"k": "v", "theirs": "x"}, live.(*corev1.ConfigMap).Data)
		require.NoError(r.t, operator.Delete(r.t.Context(), r.op, r.settings(), ensure.IfControlledBy(r.parent)))
		must(r.settings("k", "v"), ensure.Created)
	})
}

func TestOperatorChildrenSeeTheirWritesWhileTheWatchLags(t *testing.T) {
	r := newStoreRig(t)
	r.start()
	release := r.holdWatches()
	with := func(value string) []client.Object { return []client.Object{r.settings("k", value), r.binding()} }
	for range 2 {
		r.costs(2, with("1"), contract.Summary(2, 0, 0, 0))
		r.costs(0, with("1"), contract.Summary(0, 0, 2, 0))
		r.costs(1, with("2"), contract.Summary(0, 1, 1, 0))
		r.costs(1, with("1"), contract.Summary(0, 1, 1, 0))
		r.costs(2, nil, contract.Summary(0, 0, 0, 2))
		r.costs(0, nil, contract.Summary(0, 0, 0, 0))
	}
	r.costs(2, with("3"), contract.Summary(2, 0, 0, 0))
	r.Change(t, r.settings(), func(u *unstructured.Unstructured) { contract.Annotated(u, "theirs", "x") })
	release()
	until(t, func() bool {
		return r.costs(0, with("3"), contract.Summary(0, 0, 2, 0)).Changes[0].Object().GetAnnotations()["theirs"] == "x"
	})
}

func TestOperatorLeavesAUsersIngressAlone(t *testing.T) {
	r := newStoreRig(t)
	theirs := r.create(&networkingv1.Ingress{ObjectMeta: r.named("web"), Spec: networkingv1.IngressSpec{Rules: []networkingv1.IngressRule{{Host: "example.com"}}}})
	r.start()
	r.costs(0, nil, contract.Summary(0, 0, 0, 0))
	remove := func(name string) int {
		return r.count(func(ctx context.Context) {
			require.NoError(t, operator.Delete(ctx, r.op, &networkingv1.Ingress{ObjectMeta: r.named(name)}, ensure.IfControlledBy(r.parent)))
		})
	}
	until(t, func() bool { return remove("web") == 0 })
	require.Equal(t, 1, remove("absent"))
	require.Zero(t, remove("absent"))
	require.Equal(t, theirs.GetResourceVersion(), r.Live(t, theirs).GetResourceVersion())
}

// limitTo makes the next manager run as a user that has these rights in the namespace.
func (r *storeRig) limitTo(verbs string) {
	r.user = r.Namespace
	r.create(&rbacv1.Role{ObjectMeta: r.named("operator"), Rules: []rbacv1.PolicyRule{
		grant("", "configmaps", strings.Fields(verbs)...), grant("", "secrets", strings.Fields(verbs)...),
	}})
	r.create(&rbacv1.RoleBinding{
		ObjectMeta: r.named("operator"), RoleRef: rbacv1.RoleRef{Kind: "Role", Name: "operator"}, Subjects: []rbacv1.Subject{{Kind: "User", Name: r.user}},
	})
	r.kinds = []client.Object{&corev1.ConfigMap{}, &corev1.Secret{}}
	r.newManager()
	eventually(r.t, func() error { // the authorizer trails the binding
		return client.IgnoreNotFound(r.manager.GetAPIReader().Get(r.t.Context(), client.ObjectKeyFromObject(r.settings()), r.settings()))
	})
}

func TestOperatorChildrenInAnAccountOfOneNamespace(t *testing.T) {
	r := newStoreRig(t)
	r.limitTo("get list watch create patch delete")
	r.start()
	objects := []client.Object{r.settings("k", "v"), r.password()}
	r.costs(2, objects, contract.Summary(2, 0, 0, 0))
	r.costs(0, objects, contract.Summary(0, 0, 2, 0))
	require.NoError(t, r.client.Delete(t.Context(), r.settings()))
	until(t, func() bool {
		report, _ := r.ensure(objects)
		return report.Count(ensure.Created) == 1
	})
	r.costs(1, objects[:1], contract.Summary(0, 0, 1, 1))
	done, err := r.children.Finalize(t.Context(), r.parent)
	require.NoError(t, err)
	require.True(t, done)
}

func TestOperatorEnsureDoesNotWaitForACacheThatCannotSync(t *testing.T) {
	r := newStoreRig(t)
	r.limitTo("get create patch delete")
	r.startManager()
	for _, want := range []ensure.Action{ensure.Created, ensure.Unchanged} {
		result, _ := r.ensureOne(r.settings("k", "v"), ensure.ControlledBy(r.parent))
		require.Equal(t, want, result.Action)
	}
	require.NoError(t, operator.Delete(t.Context(), r.op, r.settings(), ensure.IfControlledBy(r.parent)))
	r.Gone(t, r.settings())
}

func TestOperatorEnsureReadsAnUncachedKindOnce(t *testing.T) {
	r := newStoreRig(t)
	r.options.Client.Cache = &client.CacheOptions{DisableFor: []client.Object{&corev1.ConfigMap{}}}
	r.start()
	_, requests := r.ensureOne(r.settings("k", "v"))
	require.Equal(t, 2, requests)
	_, requests = r.ensureOne(r.settings("k", "v"))
	require.Equal(t, 1, requests)
}
