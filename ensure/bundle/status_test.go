package bundle_test

import (
	"fmt"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubekeep/kubekeep/ensure"
	"github.com/kubekeep/kubekeep/ensure/bundle"
	"github.com/kubekeep/kubekeep/ensure/ensuretest"
	"github.com/kubekeep/kubekeep/internal/test/contract"
)

func TestAReportGivesCopiesOfTheLiveObjects(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		r.install(shop(), contract.Summary(5, 0, 0, 0))
		for _, b := range []contract.Backend{r.Backend, r.Replica()} {
			for range 2 { // the second call would see a change to a shared object
				report := b.Install(t, shop(), contract.Summary(0, 0, 5, 0))
				for i, given := range shop() {
					require.Equal(t, b.Live(t, given), report.Changes[i].Object())
					live, found := bundle.Live(report, given)
					require.True(t, found)
					require.IsType(t, given, live)
					require.Equal(t, b.Live(t, given).GetUID(), live.GetUID())
					live.SetLabels(nil)
					report.Changes[i].Object().SetLabels(nil)
				}
			}
		}
	})
}

func TestLiveTellsObjectsApart(t *testing.T) {
	b := backend(ensuretest.New())
	report := b.Install(t, contract.Objects{
		contract.In("other", contract.ConfigMap("a", "k", "far")), contract.Secret("a"), contract.ConfigMap("a", "k", "near"),
	}, contract.Summary(3, 0, 0, 0))
	typed, found := bundle.Live(report, contract.ConfigMap("a"))
	require.True(t, found)
	require.Equal(t, "near", typed.Data["k"])
	untyped, found := bundle.Live(report, contract.Parse(t, "{apiVersion: v1, kind: ConfigMap, metadata: {name: a, namespace: other}}"))
	require.True(t, found)
	require.Equal(t, map[string]any{"k": "far"}, untyped.Object["data"])
	for _, absent := range []*corev1.ConfigMap{contract.ConfigMap("b"), contract.In("third", contract.ConfigMap("a")), nil} {
		_, found = bundle.Live(report, absent)
		require.False(t, found)
	}
}

func TestAPrunedMemberHasNoObjectAndIsNotPending(t *testing.T) {
	b := backend(ensuretest.New())
	b.Install(t, contract.Objects{contract.Deployment("old")}, contract.Summary(1, 0, 0, 0))
	report := b.Install(t, contract.Objects{contract.ConfigMap("a")}, contract.Summary(1, 0, 0, 1), bundle.Prune())
	require.Nil(t, report.Changes[1].Object())
	require.Equal(t, metav1.ConditionTrue, report.Condition("Ready", 1).Status)
}

func TestTheConditionFollowsTheStatusWithoutARequest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		report := r.Install(t, shop(), contract.Summary(5, 0, 0, 0))
		pending, err := report.Changes[2].Pending()
		require.NoError(t, err)
		require.NotEmpty(t, pending)
		require.Equal(t, metav1.Condition{
			Type: "Ready", ObservedGeneration: 7, Status: metav1.ConditionFalse, Reason: "Pending", Message: "Deployment shop/web: " + pending,
		}, report.Condition("Ready", 7))

		require.NoError(t, r.MarkReady(contract.In("shop", contract.Deployment("web"))))
		synctest.Wait()
		r.requests.Store(0)
		require.Equal(t, metav1.Condition{
			Type: "Ready", ObservedGeneration: 7, Status: metav1.ConditionTrue, Reason: "Ready", Message: "every object is ready",
		}, r.Install(t, shop(), contract.Summary(0, 0, 5, 0)).Condition("Ready", 7))
		require.Zero(t, r.requests.Load())
	})
}

func TestTheConditionOfAFailedCall(t *testing.T) {
	b := backend(ensuretest.New())
	contract.Must(t, b.ConfigMaps(), contract.ConfigMap("theirs"), ensure.Created)
	var many contract.Objects
	for i := range 100 {
		many = append(many, contract.ConfigMap(fmt.Sprint(i, strings.Repeat("X", 2000))))
	}
	for name, test := range map[string]struct {
		id      bundle.ID
		objects contract.Objects
		opts    []bundle.Option
		want    string
	}{
		"a bad ID":      {want: "ID."},
		"a nil object":  {id: b.ID(), objects: contract.Objects{nil}, want: "is nil"},
		"a bad option":  {id: b.ID(), opts: []bundle.Option{bundle.Prune()}, want: "no objects"},
		"one object":    {id: b.ID(), objects: contract.Objects{contract.ConfigMap("theirs")}, want: "ConfigMap shop/theirs: "},
		"many objects":  {id: b.ID(), objects: many, want: "and 95 more"},
		"a failed wait": {id: b.ID(), objects: contract.Objects{contract.Secret("s")}, opts: []bundle.Option{contract.FailingWait(), bundle.RollbackOnError()}, want: "Secret shop/s: "},
	} {
		t.Run(name, func(t *testing.T) {
			report, _, err := bundle.Ensure(t.Context(), b.Bundles, test.id, test.objects, test.opts...)
			require.Error(t, err)
			condition := report.Condition("Ready", 1)
			require.Equal(t, metav1.ConditionFalse, condition.Status)
			require.Equal(t, "Failed", condition.Reason)
			require.Contains(t, condition.Message, test.want)
			require.Less(t, len(condition.Message), 32<<10)
		})
	}
}
