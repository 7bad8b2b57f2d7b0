package main

import (
	"io"
	"testing"

	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/kubekeep/kubekeep/ensure"
)

type fixture struct {
	*testing.T
	reconciler *reconciler
	client     client.Client
	store      *Store
}

// newFixture has a Store that is not yet reconciled.
func newFixture(t *testing.T) *fixture {
	r, err := onFake(io.Discard)
	require.NoError(t, err)
	f := &fixture{T: t, reconciler: r, client: r.client}
	f.createStore("shop", "main")
	return f
}

func (f *fixture) createStore(namespace, name string) {
	store, err := sampleIn(namespace)
	require.NoError(f, err)
	store.Name = name
	store.Spec.Host = ""
	require.NoError(f, f.client.Create(f.Context(), store))
	f.store = store
}

func (f *fixture) reconcile() error {
	_, err := f.reconciler.Reconcile(f.Context(), reconcile.Request{NamespacedName: client.ObjectKeyFromObject(f.store)})
	return err
}

// get reads the object that has the Store's namespace and name.
func get[T client.Object](f *fixture, obj T) T {
	f.Helper()
	require.NoError(f, f.client.Get(f.Context(), client.ObjectKeyFromObject(f.store), obj))
	return obj
}

func (f *fixture) ready() *metav1.Condition {
	return meta.FindStatusCondition(get(f, &Store{}).Status.Conditions, "Ready")
}

func TestTheStoreIsReadyOnceItsPodsAre(t *testing.T) {
	f := newFixture(t)
	require.NoError(t, f.reconcile())
	require.Equal(t, "Pending", f.ready().Reason)
	require.Contains(t, f.ready().Message, "StatefulSet shop/main")

	set := get(f, &appsv1.StatefulSet{})
	set.Status = appsv1.StatefulSetStatus{ObservedGeneration: set.Generation, Replicas: 2, ReadyReplicas: 2, CurrentReplicas: 2, UpdatedReplicas: 2}
	require.NoError(t, f.client.Status().Update(t.Context(), set))
	require.NoError(t, f.reconcile())
	require.Equal(t, metav1.ConditionTrue, f.ready().Status, f.ready().Message)
}

func TestASecondReconcileLeavesTheStatusThePasswordAndThePods(t *testing.T) {
	f := newFixture(t)
	snapshot := func() []client.Object {
		return []client.Object{get(f, &Store{}), get(f, &corev1.Secret{}), get(f, &appsv1.StatefulSet{})}
	}
	require.NoError(t, f.reconcile())
	before := snapshot()
	require.NoError(t, f.reconcile())
	require.Equal(t, before, snapshot())
}

func TestAUsersOwnServiceFailsTheStore(t *testing.T) {
	f := newFixture(t)
	theirs := &corev1.Service{Namespace: "shop", Name: "main"}
	require.NoError(t, f.client.Create(t.Context(), theirs))
	require.ErrorIs(t, f.reconcile(), ensure.ErrNotOwned)
	require.Equal(t, "Failed", f.ready().Reason)
	require.Empty(t, get(f, &corev1.Service{}).Spec.Ports)
}

func TestStoresInTwoNamespacesHaveABindingEach(t *testing.T) {
	f := newFixture(t)
	for namespace, name := range map[string]string{"a-b": "c", "a": "b-c", "b": "c"} {
		f.createStore(namespace, name)
		require.NoError(t, f.reconcile())
	}
	bindings := &rbacv1.ClusterRoleBindingList{}
	require.NoError(t, f.client.List(t.Context(), bindings))
	require.Len(t, bindings.Items, 3)
}

func TestAStoreThatComesBackHasItsOldPassword(t *testing.T) {
	f := newFixture(t)
	require.NoError(t, f.reconcile())
	first := get(f, &corev1.Secret{})
	require.Empty(t, first.OwnerReferences)

	require.NoError(t, f.client.Delete(t.Context(), f.store))
	require.NoError(t, f.reconcile())
	err := f.client.Get(t.Context(), client.ObjectKeyFromObject(f.store), &Store{})
	require.True(t, apierrors.IsNotFound(err), "the finalizer still holds the Store")

	f.createStore("shop", "main")
	require.NoError(t, f.reconcile())
	require.Equal(t, first.Data, get(f, &corev1.Secret{}).Data)
}
