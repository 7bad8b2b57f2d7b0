package operator_test

import (
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/api/meta/testrestmapper"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes/scheme"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"

	"github.com/kubekeep/kubekeep/ensure"
	"github.com/kubekeep/kubekeep/ensure/bundle"
	"github.com/kubekeep/kubekeep/ensure/operator"
	"github.com/kubekeep/kubekeep/internal/test/contract"
)

func ensureOne[T client.Object](r *rig, desired T, want ensure.Action, opts ...ensure.Option) T {
	r.Helper()
	result, _, err := operator.Ensure(r.Context(), r.operator(), desired, opts...)
	require.NoError(r, err)
	require.Equal(r, want, result.Action, result.Changed)
	return result.Object
}

func TestOneObjectOnTheFake(t *testing.T) {
	for name, test := range map[string]func(*rig){
		"a Service twice, with a parent that has no UID": func(r *rig) {
			created := ensureOne(r, service(80), ensure.Created, ensure.ControlledBy(r.parent))
			require.True(r, metav1.IsControlledBy(created, r.parent))
			again := ensureOne(r, service(80), ensure.Unchanged, ensure.ControlledBy(r.parent))
			require.Equal(r, created.ResourceVersion, again.ResourceVersion)
			ensureOne(r, service(81), ensure.Updated, ensure.ControlledBy(r.parent))
			require.Equal(r, service(81).Spec.Ports, live(r, service()).Spec.Ports)
		},
		"any kind, behind the interface": func(r *rig) {
			for _, obj := range store("a") {
				if _, clusterScoped := obj.(*rbacv1.ClusterRole); !clusterScoped {
					obj.SetNamespace("shop")
				}
				require.IsType(r, obj, ensureOne(r, obj, ensure.Created))
				ensureOne(r, obj, ensure.Unchanged)
			}
		},
		"IfControlledBy spares another's object": func(r *rig) {
			ensureOne(r, service(80), ensure.Created, ensure.ControlledBy(r.parent))
			other := r.parent.DeepCopy()
			other.Name = "other"
			require.NoError(r, operator.Delete(r.Context(), r.operator(), service(), ensure.IfControlledBy(other)))
			live(r, service())
			for range 2 {
				require.NoError(r, operator.Delete(r.Context(), r.operator(), service(), ensure.IfControlledBy(r.parent), ensure.WaitGone()))
				require.False(r, r.exists(service()))
			}
		},
		"no reference is put back while the parent orphans its children": func(r *rig) {
			ensureOne(r, service(80), ensure.Created)
			r.parent.DeletionTimestamp = new(metav1.Now())
			r.parent.Finalizers = []string{metav1.FinalizerOrphanDependents}
			_, _, err := operator.Ensure(r.Context(), r.operator(), service(80), ensure.ControlledBy(r.parent))
			require.ErrorIs(r, err, ensure.ErrTerminating)
			require.Empty(r, live(r, service()).OwnerReferences)
			r.parent.Finalizers = []string{"example.com/clean-up"}
			ensureOne(r, service(80), ensure.Updated, ensure.ControlledBy(r.parent))
		},
		"a missing namespace is an error": func(r *rig) {
			_, undo, err := operator.Ensure(r.Context(), r.operator(), contract.ConfigMap("a"))
			require.EqualError(r, err, "ensure ConfigMap a: the kind is namespaced, but the object has no namespace")
			require.NoError(r, undo())
			require.ErrorContains(r, operator.Delete(r.Context(), r.operator(), contract.ConfigMap("a")), "no namespace")
		},
	} {
		onEachFake(t, name, test)
	}
}

func TestAKindThatTheMapperLacksIsNotServed(t *testing.T) {
	c := fake.NewClientBuilder().WithRESTMapper(testrestmapper.TestOnlyStaticRESTMapper(scheme.Scheme)).Build()
	r := &rig{T: t, client: c, parent: &corev1.PodTemplate{Namespace: "shop", Name: "main"}}
	absent := contract.In("shop", widget("w"))

	_, _, err := operator.Ensure(t.Context(), r.operator(), absent)
	require.True(t, meta.IsNoMatchError(err), err)
	require.Nil(t, ensureOne(r, absent, ensure.Skipped, ensure.Optional()))
	require.NoError(t, operator.Delete(t.Context(), r.operator(), absent))

	objects := []client.Object{absent, contract.ConfigMap("a")}
	_, err = r.children().Ensure(t.Context(), r.parent, objects)
	require.True(t, meta.IsNoMatchError(err), err)
	report := r.ensure(objects, contract.Summary(1, 0, 0, 0), bundle.For(bundle.Kind("Widget"), ensure.Optional()))
	require.Equal(t, "skipped Widget shop/w: its kind is not served", report.Changes[0].String())
	require.Equal(t, metav1.ConditionTrue, report.Condition("Ready", 1).Status)
}
