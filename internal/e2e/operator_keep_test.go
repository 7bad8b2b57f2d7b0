package e2e_test

import (
	"testing"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kubekeep/kubekeep/ensure/bundle"
	"github.com/kubekeep/kubekeep/internal/childset"
	"github.com/kubekeep/kubekeep/internal/test/contract"
)

var storeKind = schema.GroupVersionKind{Group: storeGroup, Version: "v1", Kind: "Store"}

// startWith is start for a parent that already has these children. The watch so has them
// from the server, and not from the operator's own writes.
func (r *storeRig) startWith(children []client.Object) {
	r.newManager()
	r.ensure(children)
	r.startManager()
	r.awaitIdle(children)
}

// controlledByAnother makes a second Store, as the collector takes a child whose owner is absent.
func (r *storeRig) controlledByAnother() []metav1.OwnerReference {
	other := r.create(&Store{ObjectMeta: r.named("other")})
	return []metav1.OwnerReference{*metav1.NewControllerRef(other, storeKind)}
}

func (r *storeRig) changeController(child client.Object) {
	owners := r.controlledByAnother()
	r.Change(r.t, child, func(u *unstructured.Unstructured) { u.SetOwnerReferences(owners) })
}

// pruneKeeps requires that a prune of all leaves the child as it is, and says why.
func (r *storeRig) pruneKeeps(child client.Object, reason string) {
	r.t.Helper()
	before := r.Live(r.t, child)
	report, _ := r.ensure(nil)
	after := r.Live(r.t, child)
	require.Equal(r.t, before.GetUID(), after.GetUID())
	require.Equal(r.t, before.GetResourceVersion(), after.GetResourceVersion())
	require.Zero(r.t, report.Count(bundle.Deleted), report.String())
	require.Contains(r.t, contract.Reasons(report)[child.GetName()], reason)
}

func TestOperatorAStaleWatchDeletesNothingThatMustStay(t *testing.T) {
	for name, test := range map[string]struct {
		change func(r *storeRig, child client.Object)
		reason string
	}{
		"a keep mark is added": {
			change: func(r *storeRig, child client.Object) {
				r.Change(r.t, child, func(u *unstructured.Unstructured) { contract.Annotated(u, "kubekeep/keep", "true") })
			},
			reason: "marked kubekeep/keep",
		},
		"it is handed to another parent": {
			change: func(r *storeRig, child client.Object) {
				owners := r.controlledByAnother()
				set := childset.SetOf(storeKind.GroupKind(), r.Namespace, owners[0].Name)
				r.Change(r.t, child, func(u *unstructured.Unstructured) {
					u.SetLabels(map[string]string{childset.Label: set})
					u.SetOwnerReferences(owners)
				})
			},
			reason: "a member of another",
		},
		"it gets another controller": {
			change: (*storeRig).changeController,
			reason: "its controller is Store other",
		},
		"a user makes it anew": {
			change: func(r *storeRig, child client.Object) {
				require.NoError(r.t, r.client.Delete(r.t.Context(), child))
				r.create(r.settings("k", "theirs"))
			},
			reason: "another object has taken its name",
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := newStoreRig(t)
			child := r.settings("k", "v")
			given := []client.Object{child}
			r.startWith(given)
			r.holdWatches()
			test.change(r, child)
			// This shows that the operator trusts the watch, and knows nothing of the change.
			r.costs(0, given, contract.Summary(0, 0, 1, 0))
			r.pruneKeeps(child, test.reason)
		})
	}
}

func TestOperatorAStaleWatchDoesNotHoldUpAPrune(t *testing.T) {
	r := newStoreRig(t)
	unchanged := r.settings("k", "v")
	edited := r.binding()
	r.startWith([]client.Object{unchanged, edited})
	r.holdWatches()

	r.costs(1, []client.Object{edited}, contract.Summary(0, 0, 1, 1))
	r.Gone(t, unchanged)

	// The server refuses the first delete, but the edit is no reason to keep the child.
	r.Change(t, edited, func(u *unstructured.Unstructured) { contract.Annotated(u, "theirs", "x") })
	report, _ := r.ensure(nil)
	require.Equal(t, contract.Summary(0, 0, 0, 1), report.Summary())
	r.Gone(t, edited)
}

func TestOperatorAPruneKeepsAChildWhoseControllerHasChanged(t *testing.T) {
	const reason = "its controller is Store other"
	r := newStoreRig(t)
	child := r.settings("k", "v")
	r.newManager()
	r.ensure([]client.Object{child})
	r.changeController(child)

	t.Log("from the server")
	r.pruneKeeps(child, reason)

	t.Log("from the watch")
	r.startManager()
	r.awaitIdle(nil)
	r.pruneKeeps(child, reason)
}

// The collector never takes these children, so only Finalize decides.
func TestOperatorFinalizeKeepsAMarkedClusterScopedChild(t *testing.T) {
	r := newStoreRig(t)
	binding := func(name string) client.Object {
		child := r.binding()
		child.Name += "-" + name
		return child
	}
	unmarked := binding("unmarked")
	marked := contract.Annotated(binding("kubekeep"), "kubekeep/keep", "true")
	markedForHelm := contract.Annotated(binding("helm"), "helm.sh/resource-policy", "keep")
	markedLater := binding("later")
	r.parent.SetFinalizers([]string{storeFinalizer})
	require.NoError(t, r.client.Update(t.Context(), r.parent))
	r.startWith([]client.Object{unmarked, marked, markedForHelm, markedLater})
	r.holdWatches()
	r.Change(t, markedLater, func(u *unstructured.Unstructured) { contract.Annotated(u, "kubekeep/keep", "true") })
	require.NoError(t, r.client.Delete(t.Context(), r.parent))
	require.NoError(t, r.client.Get(t.Context(), client.ObjectKeyFromObject(r.parent), r.parent))

	done, err := r.children.Finalize(t.Context(), r.parent)
	require.NoError(t, err)
	require.True(t, done, "a kept child must not hold up the parent")
	r.Gone(t, unmarked)
	for _, child := range []client.Object{marked, markedForHelm, markedLater} {
		require.True(t, r.exists(child), child.GetName())
	}
}
