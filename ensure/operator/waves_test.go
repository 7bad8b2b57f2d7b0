package operator_test

import (
	"testing"

	"github.com/stretchr/testify/require"
	batchv1 "k8s.io/api/batch/v1"
	"k8s.io/apimachinery/pkg/api/meta/testrestmapper"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes/scheme"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"

	"github.com/kubekeep/kubekeep/ensure"
	"github.com/kubekeep/kubekeep/internal/test/contract"
)

func TestWavesOfChildren(t *testing.T) {
	onEachFake(t, "a failed wave holds back the next", func(r *rig) {
		objects := []client.Object{contract.Job("migrate", "job:1"), contract.ConfigMap("app")}
		r.ensure(objects, contract.Summary(1, 0, 0, 0), contract.InWaves("app"))
		job := live(r, contract.Job("migrate", ""))
		job.Status.Conditions = []batchv1.JobCondition{{Type: batchv1.JobFailed, Status: "True"}}
		require.NoError(r, r.client.Status().Update(r.Context(), job))
		report, err := r.children().Ensure(r.Context(), r.parent, objects, contract.InWaves("app"))
		require.ErrorIs(r, err, ensure.ErrFailed)
		require.Equal(r, "Failed", report.Condition("Ready", 1).Reason)
		require.False(r, r.exists(contract.ConfigMap("app")))
	})
	onEachFake(t, "what runs once is refused", func(r *rig) {
		for want, job := range map[string]client.Object{
			"cannot tell an install":  contract.Hook("pre-install", contract.Job("j", "job:1")),
			"ttlSecondsAfterFinished": contract.ExpiringJob("j", "job:1"),
		} {
			_, err := r.children().Ensure(r.Context(), r.parent, []client.Object{contract.ConfigMap("a"), job})
			require.ErrorContains(r, err, want)
			require.Zero(r, r.takeWrites())
		}
	})
}

func TestAChildOfALateKindIsPending(t *testing.T) {
	c := fake.NewClientBuilder().WithRESTMapper(testrestmapper.TestOnlyStaticRESTMapper(scheme.Scheme)).Build()
	r := &rig{T: t, client: c, parent: newRig(t, fake.NewClientBuilder()).parent}
	r.ensure([]client.Object{contract.Secret("old")}, contract.Summary(1, 0, 0, 0))
	report := r.ensure([]client.Object{contract.ConfigMap("a"), widget("w"), contract.Secret("last")}, contract.Summary(1, 0, 0, 0), contract.InWaves("w", "last"))
	condition := report.Condition("Ready", 1)
	require.Equal(t, metav1.ConditionFalse, condition.Status)
	require.Equal(t, "Widget w: its kind is not served yet; Secret shop/last: an earlier wave is not ready", condition.Message)
	require.True(t, r.exists(contract.Secret("old")))
}
