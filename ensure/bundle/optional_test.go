package bundle_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/tools/events"

	"github.com/kubekeep/kubekeep/ensure"
	"github.com/kubekeep/kubekeep/ensure/bundle"
	"github.com/kubekeep/kubekeep/ensure/ensuretest"
	"github.com/kubekeep/kubekeep/internal/test/contract"
	"github.com/kubekeep/kubekeep/lifecycle/keeper"
)

func withOptionalMonitor(t *testing.T) (*unstructured.Unstructured, contract.Objects, []bundle.Option) {
	monitor := contract.Parse(t, "{apiVersion: example.com/v1, kind: Monitor, metadata: {name: m}}")
	opts := []bundle.Option{bundle.Prune(), bundle.For(bundle.Kind("Monitor"), ensure.Optional())}
	return monitor, contract.Objects{contract.ConfigMap("a"), monitor}, opts
}

func TestAnOptionalMemberIsSkippedUntilItsKindIsServed(t *testing.T) {
	c := ensuretest.New()
	b := backend(c)
	monitor, objects, opts := withOptionalMonitor(t)
	_, err := b.TryInstall(t, objects)
	require.True(t, meta.IsNoMatchError(err), err)

	report := b.Install(t, objects, contract.Summary(1, 0, 0, 0), append(opts, bundle.WaitReady())...)
	require.Equal(t, "skipped Monitor m: its kind is not served", report.Changes[1].String())
	require.Equal(t, metav1.ConditionTrue, report.Condition("Ready", 1).Status)

	c.AddKind(monitor.GroupVersionKind(), meta.RESTScopeNamespace)
	b.Install(t, objects, contract.Summary(1, 0, 1, 0), opts...)
}

func TestAWatchedBundleIsIdleWithoutAnOptionalKindAndTakesItUpLater(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		monitor, objects, opts := withOptionalMonitor(t)
		r.install(objects, contract.Summary(1, 0, 0, 0), opts...)
		require.Zero(t, r.install(objects, contract.Summary(0, 0, 1, 0), opts...), "requests")

		k, err := keeper.Start(t.Context(), keeper.Config{
			Name:  "app",
			Watch: []keeper.Source{keeper.Bundle(r.Bundles, r.ID())},
			Ensure: func(ctx context.Context) error {
				_, _, err := bundle.Ensure(ctx, r.Bundles, r.ID(), objects, opts...)
				return err
			},
		})
		require.NoError(t, err)
		synctest.Wait()
		r.server.AddKind(monitor.GroupVersionKind(), meta.RESTScopeNamespace)
		<-time.After(6 * time.Second) // on the bubble's clock; the watch asks every five
		synctest.Wait()
		r.Live(t, monitor)
		k.Kill()
		require.NoError(t, k.Wait())
		r.requireIdle(objects, opts...)
	})
}

func TestASkippedOptionalMemberHasNoEvent(t *testing.T) {
	_, objects, opts := withOptionalMonitor(t)
	recorder := events.NewFakeRecorder(10)
	opts = append(opts, bundle.For(nil, ensure.Events(recorder, contract.Deployment("web"))))
	backend(ensuretest.New()).Install(t, objects, contract.Summary(1, 0, 0, 0), opts...)
	require.Len(t, recorder.Events, 1)
	require.Equal(t, "Normal Created ConfigMap shop/a created", <-recorder.Events)
}
