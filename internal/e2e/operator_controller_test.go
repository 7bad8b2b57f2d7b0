package e2e_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
	corev1 "k8s.io/api/core/v1"
	eventsv1 "k8s.io/api/events/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	ctrlmetrics "sigs.k8s.io/controller-runtime/pkg/metrics"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"github.com/kubekeep/kubekeep/ensure"
	"github.com/kubekeep/kubekeep/ensure/bundle"
	"github.com/kubekeep/kubekeep/ensure/operator"
	"github.com/kubekeep/kubekeep/internal/test/contract"
)

// recordReconciles runs a controller that only the children trigger. It returns once they can.
func (r *storeRig) recordReconciles() (reconciled func(client.ObjectKey) bool) {
	var seen sync.Map
	started := client.ObjectKey{Name: "started"}
	r.newManager()
	err := builder.ControllerManagedBy(r.manager).Named("recorder").WatchesRawSource(r.children.Source()).
		WatchesRawSource(source.Func(func(_ context.Context, q workqueue.TypedRateLimitingInterface[reconcile.Request]) error {
			q.Add(reconcile.Request{NamespacedName: started})
			return nil
		})).
		Complete(reconcile.Func(func(_ context.Context, request reconcile.Request) (reconcile.Result, error) {
			seen.Store(request.NamespacedName, true)
			return reconcile.Result{}, nil
		}))
	require.NoError(r.t, err)
	r.startManager()
	reconciled = func(parent client.ObjectKey) bool {
		_, found := seen.Load(parent)
		return found
	}
	until(r.t, func() bool { return reconciled(started) })
	return reconciled
}

// Each change has a parent of its own, so that no other can be what triggered it.
func TestOperatorAChildsChangeReconcilesItsParent(t *testing.T) {
	for scope, newParent := range map[string]func(metav1.ObjectMeta) client.Object{
		"namespaced": func(named metav1.ObjectMeta) client.Object { return &Store{ObjectMeta: named} },
		"cluster-scoped": func(named metav1.ObjectMeta) client.Object {
			return &Chain{Name: named.Name}
		},
	} {
		t.Run(scope, func(t *testing.T) {
			r := newStoreRig(t)
			r.parent = newParent(r.named("any"))
			r.newManager()
			changes := map[string]func(client.Object){
				"edit": func(c client.Object) {
					r.Change(t, c, func(u *unstructured.Unstructured) { u.SetAnnotations(map[string]string{"a": "b"}) })
				},
				"label":  func(c client.Object) { r.Change(t, c, func(u *unstructured.Unstructured) { u.SetLabels(nil) }) },
				"delete": func(c client.Object) { require.NoError(t, r.client.Delete(t.Context(), c)) },
				"ready":  func(c client.Object) { require.NoError(t, r.MarkReady(c)) },
			}
			type family struct {
				parent, child client.Object
				change        func(client.Object)
			}
			var families []family
			elsewhere := newNamespace(t)
			for name, change := range changes {
				children := []client.Object{r.database(), contract.In(elsewhere, r.database())}
				if name != "ready" {
					children = append(children, r.binding())
				}
				for i, child := range children {
					child.SetName(fmt.Sprint(r.Namespace, "-", name, i))
					r.parent = r.create(newParent(r.named(child.GetName())))
					r.ensure([]client.Object{child})
					families = append(families, family{r.parent, child, change})
				}
			}

			reconciled := r.recordReconciles()
			for _, f := range families {
				key := client.ObjectKeyFromObject(f.parent)
				require.False(t, reconciled(key), key)
				f.change(f.child)
				until(t, func() bool { return reconciled(key) })
			}
			for _, f := range families {
				r.parent = f.parent
				r.ensure([]client.Object{f.child})
				require.NotEmpty(t, r.Live(t, f.child).GetLabels(), f.child.GetName())
			}
		})
	}
}

// A Namespace serves here because no controller writes the status of an active one.
func TestOperatorAClusterScopedChildsStatusReconcilesItsParent(t *testing.T) {
	r := newStoreRig(t)
	name := r.Namespace + "-child"
	r.kinds = []client.Object{&corev1.Namespace{}}
	r.newManager()
	r.ensure([]client.Object{contract.Namespace(name)})
	reconciled := r.recordReconciles()
	parent := client.ObjectKeyFromObject(r.parent)

	child := &corev1.Namespace{}
	require.NoError(t, r.client.Get(t.Context(), client.ObjectKey{Name: name}, child))
	child.Status.Conditions = []corev1.NamespaceCondition{{Type: "Audited", Status: corev1.ConditionTrue}}
	require.False(t, reconciled(parent))
	require.NoError(t, r.client.Status().Update(t.Context(), child))
	until(t, func() bool { return reconciled(parent) })
}

func TestOperatorAnOptionalKindComesAndGoes(t *testing.T) {
	r := newStoreRig(t)
	crd := r.MiceCRD(t, "v1")
	mouse := r.Mouse(t, "v1", "m")
	r.kinds = append(r.kinds, mouse)
	objects := func() []client.Object { return []client.Object{mouse, r.settings("k", "v")} }
	optional := bundle.For(bundle.Kind("Mouse"), ensure.Optional())
	single := contract.In(r.Namespace, r.Mouse(t, "v1", "single"))
	r.runController(objects, optional)
	withoutMice := func() {
		r.awaitAll(objects()[1:])
		eventually(t, func() (err error) {
			var report bundle.Report
			requests := r.count(func(ctx context.Context) { report, err = r.children.Ensure(ctx, r.parent, objects(), optional) })
			if requests > 0 || report.Count(bundle.Skipped) != 1 {
				return fmt.Errorf("%d requests: %s", requests, report)
			}
			return err
		})
		result, _ := r.ensureOne(single, ensure.Optional())
		require.Equal(t, ensure.Skipped, result.Action)
		require.NoError(t, operator.Delete(t.Context(), r.op, single, ensure.IfControlledBy(r.parent)))
	}
	withoutMice()

	r.create(crd)
	eventually(t, func() error {
		_, err := ensure.Get(t.Context(), r.Mice(), "m")
		return err
	})
	result, _ := r.ensureOne(single, ensure.Optional())
	require.Equal(t, ensure.Created, result.Action)

	require.NoError(t, r.client.Delete(t.Context(), crd))
	r.awaitGone(crd)
	require.NoError(t, r.client.Delete(t.Context(), r.settings()))
	withoutMice()
}

func TestOperatorAKeptChildOfANewKindKeepsItsCRD(t *testing.T) {
	r := newStoreRig(t)
	crd := r.MiceCRD(t, "v1")
	kept := contract.Annotated(r.Mouse(t, "v1", "m"), "kubekeep/keep", "true")
	r.kinds = append(r.kinds, crd, kept)
	r.start()
	until(t, func() bool {
		report, _ := r.ensure([]client.Object{crd, kept})
		return report.Count(bundle.Skipped) == 0
	})
	resourceFor(t, r.Dynamic, kept, r.Namespace)
	r.ensure(nil, bundle.AllowDataLoss())
	r.Live(t, crd)
	r.Live(t, kept)
}

func TestOperatorAPrunedChildWithAFinalizerHoldsUpNothing(t *testing.T) {
	r := newStoreRig(t)
	contract.Must(t, r.Resource(t, r.MiceCRD(t, "v1")), r.MiceCRD(t, "v1"), ensure.Created, ensure.WaitReady())
	held := r.Mouse(t, "v1", "m")
	resourceFor(t, r.Dynamic, held, r.Namespace)
	held.SetFinalizers([]string{"example.com/hold"})
	r.kinds = append(r.kinds, held)
	r.start()
	r.ensure([]client.Object{held, r.service(), r.binding()})
	report, _ := r.ensure(nil)
	require.Equal(t, contract.Summary(0, 0, 0, 3), report.Summary())
	r.Gone(t, r.service(), r.binding())
	require.NotNil(t, contract.Read(t, r.Mice(), "m").GetDeletionTimestamp())
	r.awaitIdle(nil)
}

// metric sums the counts of the operator's series that have this label value.
func metric(t *testing.T, name, value string) (sum float64) {
	families, err := ctrlmetrics.Registry.Gather()
	require.NoError(t, err)
	for _, family := range families {
		for _, series := range family.GetMetric() {
			var values []string
			for _, label := range series.GetLabel() {
				values = append(values, label.GetValue())
			}
			if family.GetName() == name && slices.Contains(values, value) && slices.Contains(values, storeOwner) {
				sum += series.GetCounter().GetValue() + float64(series.GetHistogram().GetSampleCount())
			}
		}
	}
	return sum
}

func TestOperatorEventsAndMetrics(t *testing.T) {
	r := newStoreRig(t)
	r.start()
	counts := func() map[string]float64 {
		all := map[string]float64{}
		for value := range strings.FieldsSeq("created updated exists deleted skipped failed Mouse") {
			all[value] = metric(t, "kubekeep_objects_total", value)
		}
		for _, call := range []string{"Ensure", "Children.Ensure"} {
			all[call] = metric(t, "kubekeep_call_duration_seconds", call)
		}
		return all
	}
	before := counts()
	for range 3 {
		r.ensure([]client.Object{r.settings("k", "1")}, bundle.For(nil, ensure.CreateOnly()))
		r.ensureOne(r.password(), ensure.CreateOnly(), ensure.ControlledBy(r.parent))
	}
	r.ensure([]client.Object{r.settings("k", "2")})
	r.ensure(nil)
	mouse := contract.In(r.Namespace, r.Mouse(t, "v1", "m"))
	r.ensureOne(mouse, ensure.Optional())
	_, _, err := operator.Ensure(t.Context(), r.op, mouse)
	require.Error(t, err)
	invalid := r.service()
	invalid.Spec.Ports[0].Port = -1
	_, err = r.children.Ensure(t.Context(), r.parent, []client.Object{invalid})
	require.Error(t, err)

	added := counts()
	for key := range added {
		added[key] -= before[key]
	}
	require.Equal(t, map[string]float64{
		"created": 2, "updated": 1, "exists": 4, "deleted": 1, "skipped": 1, "failed": 2, "Mouse": 2, "Ensure": 5, "Children.Ensure": 6,
	}, added)

	want := []string{"Created ConfigMap settings", "Created Secret password", "Updated ConfigMap settings", "Deleted ConfigMap settings", "EnsureFailed Service db"}
	var got []string
	until(t, func() bool {
		var list eventsv1.EventList
		require.NoError(t, r.client.List(t.Context(), &list, client.InNamespace(r.Namespace)))
		got = nil
		for _, event := range list.Items {
			require.Equal(t, r.parent.GetUID(), event.Regarding.UID)
			require.Nil(t, event.Series)
			got = append(got, event.Reason+" "+event.Related.Kind+" "+event.Related.Name)
		}
		return len(got) >= len(want)
	})
	require.ElementsMatch(t, want, got)
}

func TestOperatorLeavesNoGoroutine(t *testing.T) {
	r := newStoreRig(t)
	r.kinds = append(r.kinds, r.Mouse(t, "v1", "unserved"))
	before := goleak.IgnoreCurrent()
	stop := r.runController(r.whole, storeOptions()...)
	r.awaitAll(r.whole())
	r.ensureOne(contract.In(r.Namespace, contract.ConfigMap("single")))
	stop()
	eventually(t, func() error { return goleak.Find(before) })
}
