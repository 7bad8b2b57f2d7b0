package e2e_test

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kubekeep/kubekeep/ensure"
	"github.com/kubekeep/kubekeep/ensure/bundle"
	"github.com/kubekeep/kubekeep/internal/test/contract"
)

// orphan deletes the parent as --cascade=orphan does, and waits for the collector.
func (r *storeRig) orphan() {
	require.NoError(r.t, r.client.Delete(r.t.Context(), r.parent, client.PropagationPolicy(metav1.DeletePropagationOrphan)))
	until(r.t, func() bool {
		live := &Store{}
		require.NoError(r.t, client.IgnoreNotFound(r.client.Get(r.t.Context(), client.ObjectKeyFromObject(r.parent), live)))
		return !slices.Contains(live.Finalizers, metav1.FinalizerOrphanDependents)
	})
}

// requireOrphans requires that the children are there, and that the collector has no claim on them.
func (r *storeRig) requireOrphans() {
	r.awaitGone(r.parent)
	for _, child := range r.whole() {
		require.Empty(r.t, r.Live(r.t, child).GetOwnerReferences(), child.GetName())
	}
}

func TestOperatorWhenTheParentIsDeleted(t *testing.T) {
	needControllers(t)
	for name, test := range map[string]func(r *storeRig, stop func()){
		"with its namespace, the ClusterRoleBinding goes": func(r *storeRig, _ func()) {
			require.NoError(r.t, r.client.Delete(r.t.Context(), contract.Namespace(r.Namespace)))
			r.awaitGone(r.parent)
			r.Gone(r.t, r.binding())
		},
		"in the foreground, all but the password go": func(r *storeRig, _ func()) {
			require.NoError(r.t, r.client.Delete(r.t.Context(), r.parent, client.PropagationPolicy(metav1.DeletePropagationForeground)))
			r.awaitGone(r.parent, r.binding(), r.settings(), r.service(), r.database())
			r.Live(r.t, r.password())
		},
		"in the foreground, the collector does not wait for Finalize": func(r *storeRig, stop func()) {
			stop()
			require.NoError(r.t, r.client.Delete(r.t.Context(), r.parent, client.PropagationPolicy(metav1.DeletePropagationForeground)))
			r.awaitGone(r.settings(), r.service())
			require.True(r.t, r.exists(r.parent))
			r.runController(r.whole, storeOptions()...)
			r.awaitGone(r.parent, r.binding())
		},
		"a child that was marked while the operator was down stays": func(r *storeRig, stop func()) {
			stop()
			r.Change(r.t, r.settings(), func(u *unstructured.Unstructured) { contract.Annotated(u, "kubekeep/keep", "true") })
			require.NoError(r.t, r.client.Delete(r.t.Context(), r.parent))
			r.runController(r.whole, storeOptions()...)
			r.awaitGone(r.parent, r.binding(), r.service(), r.database())
			require.Empty(r.t, r.Live(r.t, r.settings()).GetOwnerReferences())
		},
		"orphaned children stay": func(r *storeRig, _ func()) {
			r.orphan()
			r.requireOrphans()
		},
		"orphaned children stay if the operator was down": func(r *storeRig, stop func()) {
			stop()
			r.orphan()
			r.runController(r.whole, storeOptions()...)
			r.requireOrphans()
		},
		"orphaned children stay if the cached parent is stale": func(r *storeRig, stop func()) {
			stop()
			r.orphan()
			r.newManager()
			r.startManager()
			for range 2 { // from the server, and then from the watch
				_, err := r.children.Ensure(r.t.Context(), r.parent, r.whole(), storeOptions()...)
				require.ErrorIs(r.t, err, ensure.ErrTerminating)
			}
			r.runController(r.whole, storeOptions()...)
			r.requireOrphans()
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := newStoreRig(t)
			stop := r.runController(r.whole, storeOptions()...)
			r.awaitAll(r.whole())
			test(r, stop)
		})
	}
}

// The binding can have no reference, so nothing on it shows the collector's work.
func TestOperatorSparesAnOrphanThatNeverHadAReference(t *testing.T) {
	needControllers(t)
	r := newStoreRig(t)
	only := func() []client.Object { return []client.Object{r.binding()} }
	r.runController(only)
	r.awaitAll(only())
	release := r.holdWatches()
	r.orphan()
	require.NoError(t, r.client.Get(t.Context(), client.ObjectKeyFromObject(r.parent), r.parent))
	release()

	_, err := r.children.Finalize(t.Context(), r.parent, bundle.WaitGone())
	require.ErrorContains(t, err, "never waits", "a bad option is refused however the parent was deleted")
	done, err := r.children.Finalize(t.Context(), r.parent)
	require.NoError(t, err)
	require.True(t, done)
	r.awaitGone(r.parent)
	r.Live(t, r.binding())
}
