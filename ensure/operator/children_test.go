package operator_test

import (
	"cmp"
	"context"
	"fmt"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/scheme"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"
	"sigs.k8s.io/controller-runtime/pkg/client/interceptor"

	"github.com/kubekeep/kubekeep/ensure"
	"github.com/kubekeep/kubekeep/ensure/bundle"
	"github.com/kubekeep/kubekeep/ensure/operator"
	"github.com/kubekeep/kubekeep/internal/test/contract"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// rig is controller-runtime's fake, with a parent that has no UID.
type rig struct {
	*testing.T
	client client.WithWatch
	parent *corev1.PodTemplate
	writes atomic.Int32
}

// fakeBuilders gives the fake as it comes, and one that returns managedFields.
func fakeBuilders() map[string]func() *fake.ClientBuilder {
	return map[string]func() *fake.ClientBuilder{
		"default":            fake.NewClientBuilder,
		"with managedFields": func() *fake.ClientBuilder { return fake.NewClientBuilder().WithReturnManagedFields() },
	}
}

func newRig(t *testing.T, builder *fake.ClientBuilder) *rig {
	r := &rig{T: t, parent: &corev1.PodTemplate{Namespace: "shop", Name: "main"}}
	known := runtime.NewScheme()
	require.NoError(t, scheme.AddToScheme(known))
	r.client = builder.WithScheme(known).WithInterceptorFuncs(interceptor.Funcs{
		Patch: func(ctx context.Context, c client.WithWatch, obj client.Object, patch client.Patch, opts ...client.PatchOption) error {
			if len(new(client.PatchOptions).ApplyOptions(opts).DryRun) == 0 {
				r.writes.Add(1)
			}
			return c.Patch(ctx, obj, patch, opts...)
		},
	}).Build()
	return r
}

func onEachFake(t *testing.T, name string, test func(*rig)) {
	for variant, newFake := range fakeBuilders() {
		t.Run(name+"/"+variant, func(t *testing.T) { test(newRig(t, newFake())) })
	}
}

func (r *rig) takeWrites() int { return int(r.writes.Swap(0)) }

// operator is new each time, as in a test that makes one for each reconcile.
func (r *rig) operator() *operator.Operator {
	op, err := operator.ForClient(r.client, "store-operator")
	require.NoError(r, err)
	return op
}

func (r *rig) children() *operator.Children {
	children, err := r.operator().Children(&corev1.PodTemplate{},
		&corev1.ConfigMap{}, &corev1.Secret{}, &corev1.Service{}, &appsv1.StatefulSet{}, &batchv1.Job{}, &rbacv1.ClusterRole{}, widget(""))
	require.NoError(r, err)
	return children
}

func (r *rig) ensure(objects []client.Object, summary string, opts ...bundle.Option) bundle.Report {
	r.Helper()
	report, err := r.children().Ensure(r.Context(), r.parent, objects, opts...)
	require.NoError(r, err)
	require.Equal(r, summary, report.Summary(), report)
	return report
}

func (r *rig) exists(obj client.Object) bool {
	key := client.ObjectKey{Namespace: cmp.Or(obj.GetNamespace(), "shop"), Name: obj.GetName()}
	if _, clusterScoped := obj.(*rbacv1.ClusterRole); clusterScoped {
		key.Namespace = ""
	}
	err := r.client.Get(r.Context(), key, obj)
	require.NoError(r, client.IgnoreNotFound(err))
	return err == nil
}

func live[T client.Object](r *rig, obj T) T {
	r.Helper()
	require.True(r, r.exists(obj), obj.GetName())
	return obj
}

func (r *rig) finalize(opts ...bundle.Option) bool {
	done, err := r.children().Finalize(r.Context(), r.parent, opts...)
	require.NoError(r, err)
	return done
}

func service(ports ...int32) *corev1.Service {
	svc := &corev1.Service{Namespace: "shop", Name: "web"}
	for _, port := range ports {
		svc.Spec.Ports = append(svc.Spec.Ports, corev1.ServicePort{Name: fmt.Sprint("p", port), Port: port})
	}
	return svc
}

func widget(name string) *unstructured.Unstructured {
	return &unstructured.Unstructured{Object: map[string]any{
		"apiVersion": "example.com/v1", "kind": "Widget", "metadata": map[string]any{"name": name}, "spec": map[string]any{"size": int64(1)},
	}}
}

func store(password string) []client.Object {
	return []client.Object{
		service(80), contract.StatefulSet("db", appsv1.RetainPersistentVolumeClaimRetentionPolicyType), contract.ConfigMap("a", "k", "v"),
		contract.Secret("s", "password", password), contract.ClusterRole("reader"), widget("w"),
	}
}

func oncePassword() bundle.Option {
	return bundle.For(bundle.Kind("Secret"), ensure.Initial("data.password"))
}

func TestChildrenOnTheFake(t *testing.T) {
	for name, test := range map[string]func(*rig){
		"created, then unchanged with no write": func(r *rig) {
			r.ensure(store("first"), contract.Summary(6, 0, 0, 0), oncePassword())
			r.takeWrites()
			r.ensure(store("second"), contract.Summary(0, 0, 6, 0), oncePassword())
			require.Zero(r, r.takeWrites())
			require.Equal(r, "first", string(live(r, contract.Secret("s")).Data["password"]))
		},
		"a dropped field goes, an edit is repaired, and a foreign key stays": func(r *rig) {
			r.ensure([]client.Object{service(80, 81), contract.ConfigMap("a", "k", "v", "old", "v")}, contract.Summary(2, 0, 0, 0))
			cm := live(r, contract.ConfigMap("a"))
			cm.Data["k"] = "drift"
			cm.Data["theirs"] = "x"
			require.NoError(r, r.client.Update(r.Context(), cm))
			next := []client.Object{service(81), contract.ConfigMap("a", "k", "v")}
			r.ensure(next, contract.Summary(0, 2, 0, 0))
			require.Equal(r, map[string]string{"k": "v", "theirs": "x"}, live(r, contract.ConfigMap("a")).Data)
			require.Equal(r, service(81).Spec.Ports, live(r, service()).Spec.Ports)
			r.ensure(next, contract.Summary(0, 0, 2, 0))
		},
		"only what may be collected refers to the parent": func(r *rig) {
			kept := contract.Annotated(contract.ConfigMap("kept"), "kubekeep/keep", "true")
			objects := append(store("a"), kept, contract.In("other", contract.ConfigMap("far")))
			r.ensure(objects, contract.Summary(8, 0, 0, 0), oncePassword())
			require.Equal(r, "main", metav1.GetControllerOf(live(r, service())).Name)
			for _, obj := range []client.Object{contract.Secret("s"), contract.ClusterRole("reader"), contract.ConfigMap("kept"), contract.In("other", contract.ConfigMap("far"))} {
				require.Empty(r, live(r, obj).GetOwnerReferences(), obj.GetName())
			}
			r.ensure(objects, contract.Summary(0, 1, 7, 0), oncePassword(), bundle.AllowDataLoss())
			require.NotEmpty(r, live(r, contract.Secret("s")).OwnerReferences)
		},
		"a keep mark that someone adds takes the reference off": func(r *rig) {
			r.ensure([]client.Object{service(80)}, contract.Summary(1, 0, 0, 0))
			require.NoError(r, r.client.Update(r.Context(), contract.Annotated(live(r, service()), "kubekeep/keep", "true")))
			r.ensure([]client.Object{service(80)}, contract.Summary(0, 1, 0, 0))
			require.Empty(r, live(r, service()).OwnerReferences)
		},
		"what is left out is pruned, in any namespace, but for data": func(r *rig) {
			r.ensure(append(store("a"), contract.In("other", contract.ConfigMap("far"))), contract.Summary(7, 0, 0, 0), oncePassword())
			r.ensure([]client.Object{service(80)}, contract.Summary(0, 0, 1, 5))
			require.NotEmpty(r, live(r, service()).OwnerReferences)
			report := r.ensure(nil, contract.Summary(0, 0, 0, 1))
			require.Equal(r, 1, report.Count(bundle.Kept))
			live(r, contract.Secret("s"))
		},
		"a CreateOnly child is pruned too": func(r *rig) {
			r.ensure([]client.Object{contract.ConfigMap("a")}, contract.Summary(1, 0, 0, 0), bundle.For(nil, ensure.CreateOnly()))
			r.ensure(nil, contract.Summary(0, 0, 0, 1))
		},
		"a pruned child with a finalizer holds up nothing": func(r *rig) {
			held := widget("w")
			held.SetFinalizers([]string{"example.com/hold"})
			r.ensure([]client.Object{held, service(80)}, contract.Summary(2, 0, 0, 0))
			r.ensure(nil, contract.Summary(0, 0, 0, 2))
			require.False(r, r.exists(service()))
			require.NotNil(r, live(r, widget("w")).GetDeletionTimestamp())
		},
		"two parents leave each other's children alone": func(r *rig) {
			r.ensure([]client.Object{service(80)}, contract.Summary(1, 0, 0, 0))
			r.parent.Name = "second"
			r.ensure(nil, contract.Summary(0, 0, 0, 0))
			_, err := r.children().Ensure(r.Context(), r.parent, []client.Object{service(80)}, bundle.Adopt())
			require.ErrorIs(r, err, ensure.ErrNotOwned)
		},
		"a user's own object stays unless it is adopted": func(r *rig) {
			require.NoError(r, r.client.Create(r.Context(), service(81)))
			r.ensure(nil, contract.Summary(0, 0, 0, 0))
			_, err := r.children().Ensure(r.Context(), r.parent, []client.Object{service(80)})
			require.ErrorIs(r, err, ensure.ErrNotOwned)
			r.ensure([]client.Object{service(80)}, contract.Summary(0, 1, 0, 0), bundle.Adopt())
		},
		"an object that the parent controls is taken in": func(r *rig) {
			for _, old := range []client.Object{service(80), contract.In("shop", contract.ConfigMap("a", "k", "old"))} {
				old.SetOwnerReferences([]metav1.OwnerReference{*metav1.NewControllerRef(r.parent, corev1.SchemeGroupVersion.WithKind("PodTemplate"))})
				require.NoError(r, r.client.Create(r.Context(), old))
			}
			objects := []client.Object{service(80), contract.ConfigMap("a", "k", "new")}
			createOnly := bundle.For(bundle.Kind("ConfigMap"), ensure.CreateOnly())
			r.ensure(objects, contract.Summary(0, 1, 1, 0), createOnly)
			r.ensure(objects, contract.Summary(0, 0, 2, 0), createOnly)
			require.Equal(r, live(r, service()).Labels, live(r, contract.ConfigMap("a")).Labels)
		},
		"a dry run stores nothing": func(r *rig) {
			r.ensure(store("a"), contract.Summary(6, 0, 0, 0), bundle.DryRun())
			r.ensure(store("a"), contract.Summary(6, 0, 0, 0))
			r.ensure([]client.Object{service(81)}, contract.Summary(0, 1, 0, 5), bundle.DryRun())
			r.ensure(store("a"), contract.Summary(0, 0, 6, 0))
		},
		"Finalize deletes what the collector cannot": func(r *rig) {
			held := contract.ClusterRole("held")
			held.Finalizers = []string{"example.com/hold"}
			r.ensure(append(store("a"), held), contract.Summary(7, 0, 0, 0), oncePassword())
			require.False(r, r.finalize())
			require.False(r, r.exists(contract.ClusterRole("reader")))
			live(r, held).Finalizers = nil
			require.NoError(r, r.client.Update(r.Context(), held))
			require.True(r, r.finalize())
			live(r, service())
			live(r, contract.Secret("s"))
			require.True(r, r.finalize(bundle.AllowDataLoss()))
			require.False(r, r.exists(contract.Secret("s")))
		},
		"Finalize takes the reference off a resource that has come to own a claim": func(r *rig) {
			r.parent.UID = "parent"
			r.ensure([]client.Object{widget("w"), service(80)}, contract.Summary(2, 0, 0, 0))
			owner := live(r, widget("w"))
			owner.SetUID("widget")
			require.NoError(r, r.client.Update(r.Context(), owner))
			claim := &corev1.PersistentVolumeClaim{Namespace: "shop", Name: "data"}
			claim.OwnerReferences = []metav1.OwnerReference{*metav1.NewControllerRef(owner, owner.GroupVersionKind())}
			require.NoError(r, r.client.Create(r.Context(), claim))
			require.True(r, r.finalize())
			require.Empty(r, live(r, widget("w")).GetOwnerReferences())
			require.NotEmpty(r, live(r, service()).OwnerReferences)
		},
		"Finalize takes the reference off a resource if it may not list claims": func(r *rig) {
			r.parent.UID = "parent"
			r.ensure([]client.Object{widget("w"), service(80)}, contract.Summary(2, 0, 0, 0))
			r.client = interceptor.NewClient(r.client, interceptor.Funcs{
				List: func(ctx context.Context, c client.WithWatch, list client.ObjectList, opts ...client.ListOption) error {
					if list.GetObjectKind().GroupVersionKind().Kind == "PersistentVolumeClaimList" {
						return apierrors.NewForbidden(corev1.Resource("persistentvolumeclaims"), "", assert.AnError)
					}
					return c.List(ctx, list, opts...)
				},
			})
			require.True(r, r.finalize(bundle.AllowDataLoss()))
			require.NotEmpty(r, live(r, widget("w")).GetOwnerReferences())
			require.True(r, r.finalize())
			require.Empty(r, live(r, widget("w")).GetOwnerReferences())
			require.NotEmpty(r, live(r, service()).OwnerReferences)
		},
		"Finalize honours an orphaning delete, before and after the collector has": func(r *rig) {
			r.ensure([]client.Object{service(80), contract.ClusterRole("reader")}, contract.Summary(2, 0, 0, 0))
			r.parent.Finalizers = []string{metav1.FinalizerOrphanDependents}
			require.True(r, r.finalize())
			r.parent.Finalizers = nil
			orphan := live(r, service())
			orphan.OwnerReferences = nil
			require.NoError(r, r.client.Update(r.Context(), orphan))
			require.True(r, r.finalize())
			live(r, service())
			live(r, contract.ClusterRole("reader"))
		},
		"what cannot work is refused before any write": func(r *rig) {
			job := &batchv1.Job{Name: "once", Spec: batchv1.JobSpec{TTLSecondsAfterFinished: new(int32(0))}}
			for want, bad := range map[string]client.Object{
				"Deployment web: its kind is not declared":     contract.Deployment("web"),
				"Job once: a Job with ttlSecondsAfterFinished": job,
				"given twice":       service(80),
				"objects[1] is nil": nil,
			} {
				_, err := r.children().Ensure(r.Context(), r.parent, []client.Object{service(80), bad})
				require.ErrorContains(r, err, want)
			}
			_, err := r.children().Ensure(r.Context(), r.parent, store("a"), bundle.WaitReady())
			require.ErrorContains(r, err, "ensure the children of PodTemplate shop/main: operator.Children never waits")
			_, err = r.children().Ensure(r.Context(), service(80), store("a"))
			require.ErrorContains(r, err, "the parent is a Service")
			r.parent.DeletionTimestamp = new(metav1.Now())
			_, err = r.children().Ensure(r.Context(), r.parent, store("a"))
			require.ErrorIs(r, err, ensure.ErrTerminating)
			require.Zero(r, r.takeWrites())
		},
	} {
		onEachFake(t, name, test)
	}
}
