package e2e_test

import (
	"testing"

	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"github.com/kubekeep/kubekeep/ensure"
	"github.com/kubekeep/kubekeep/internal/test/contract"
)

// createOrUpdate is the operator before the move. Each object has a label that the new
// one does not set, and the Service has a port.
func (r *storeRig) createOrUpdate(manager string) {
	c := client.WithFieldOwner(r.client, manager)
	for _, obj := range r.whole() {
		_, err := controllerutil.CreateOrUpdate(r.t.Context(), c, obj, func() error {
			obj.SetLabels(map[string]string{"stale": "true"})
			switch obj := obj.(type) {
			case *corev1.Service:
				obj.Spec.Ports = append(obj.Spec.Ports, corev1.ServicePort{Name: "stale", Port: 81})
			case *rbacv1.ClusterRoleBinding:
				return nil
			}
			return controllerutil.SetControllerReference(r.parent, obj, r.options.Scheme)
		})
		require.NoError(r.t, err)
	}
}

func TestOperatorReplacesOneOnCreateOrUpdate(t *testing.T) {
	// A client's default field manager is the program's name, which is a likely owner too.
	for _, manager := range []string{"manager", storeOwner} {
		t.Run(manager, func(t *testing.T) {
			r := newStoreRig(t)
			r.createOrUpdate(manager)
			database := func() *appsv1.StatefulSet { return contract.Read(t, r.Client.AppsV1().StatefulSets(r.Namespace), "db") }
			before := database()
			password := contract.Read(t, r.Secrets(), "password").Data

			r.start()
			report, _ := r.ensure(r.whole(), storeOptions()...)
			require.Equal(t, contract.Summary(0, 5, 0, 0), report.Summary())
			r.costs(0, r.whole(), contract.Summary(0, 0, 5, 0), storeOptions()...)
			// A StatefulSet's revision is a digest of its template.
			require.Equal(t, before.Spec, database().Spec)
			require.Equal(t, before.Generation, database().Generation)
			require.Equal(t, password, contract.Read(t, r.Secrets(), "password").Data)
			require.Len(t, contract.Read(t, r.Client.CoreV1().Services(r.Namespace), "db").Spec.Ports, 1)
			for _, obj := range r.whole() {
				require.NotContains(t, r.Live(t, obj).GetLabels(), "stale", obj.GetName())
			}

			changed := r.whole()
			changed[0] = r.settings("k", "new")
			r.ensure(changed, storeOptions()...)
			require.NotEqual(t, before.Spec.Template, database().Spec.Template)
		})
	}
}

func TestOperatorTakesInNoChildOfAnotherParent(t *testing.T) {
	r := newStoreRig(t)
	r.createOrUpdate(storeOwner)
	r.Change(t, r.binding(), func(u *unstructured.Unstructured) {
		contract.Annotated(u, "kubekeep/parent", "Store."+storeGroup+"/other/main")
	})
	r.newManager()
	_, err := r.children.Ensure(t.Context(), r.parent, r.whole(), storeOptions()...)
	require.ErrorIs(t, err, ensure.ErrNotOwned)
}
