package main

import (
	"errors"
	"io"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	dynamicfake "k8s.io/client-go/dynamic/fake"
	clienttesting "k8s.io/client-go/testing"

	"github.com/kubekeep/kubekeep/ensure/ensuretest"
	"github.com/kubekeep/kubekeep/internal/demo"
	"github.com/kubekeep/kubekeep/internal/test/contract"
)

func TestItRepairsADeletionAndAnEdit(t *testing.T) {
	var out strings.Builder
	require.NoError(t, run(t.Context(), demo.InMemory(), embedded, &out))
	require.Equal(t, `created ConfigMap default/greeter
created Service default/greeter
created Deployment default/greeter
3 created, 0 updated, 0 unchanged, 0 deleted
created ConfigMap default/greeter
1 created, 0 updated, 2 unchanged, 0 deleted
updated Deployment default/greeter: metadata.labels["applyset.kubernetes.io/part-of"]
0 created, 1 updated, 2 unchanged, 0 deleted
`, out.String())
}

// start runs the example until the test ends, and returns once it is idle. It holds the
// vandal at its first request, so that only the test does any damage.
func start(t *testing.T) *ensuretest.Cluster {
	errEnded := errors.New("the test has ended")
	held := dynamicfake.NewSimpleDynamicClient(runtime.NewScheme())
	held.PrependReactor("*", "*", func(clienttesting.Action) (bool, runtime.Object, error) {
		<-t.Context().Done()
		return true, nil, errEnded
	})
	cluster := demo.InMemory()
	cluster.Dynamic = held // only the vandal uses it
	result := make(chan error, 1)
	go func() { result <- run(t.Context(), cluster, embedded, io.Discard) }()
	t.Cleanup(func() { require.ErrorIs(t, <-result, errEnded) })
	synctest.Wait()
	return cluster.Memory
}

func TestItRepairsAnEditedField(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cluster := start(t)
		configMaps := cluster.Client.CoreV1().ConfigMaps("default")
		deployments := cluster.Client.AppsV1().Deployments("default")

		contract.Edit(t, configMaps, "greeter", func(c *corev1.ConfigMap) { c.Data["GREETING"] = "go away" })
		synctest.Wait()
		require.Equal(t, "hello", contract.Read(t, configMaps, "greeter").Data["GREETING"])

		contract.Edit(t, deployments, "greeter", func(d *appsv1.Deployment) { d.Spec.Template.Spec.Containers[0].Image = "example.com/other:2" })
		synctest.Wait()
		require.Equal(t, "example.com/greeter:1", contract.Read(t, deployments, "greeter").Spec.Template.Spec.Containers[0].Image)
	})
}

func TestItMakesNoWriteOnceSettled(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cluster := start(t)
		configMaps := cluster.Client.CoreV1().ConfigMaps("default")
		deployments := cluster.Client.AppsV1().Deployments("default")
		cluster.ClearWrites()

		// Each of these changes wakes the keeper, and leaves it nothing to repair.
		require.NoError(t, cluster.MarkReady(contract.Read(t, deployments, "greeter")))
		synctest.Wait()
		require.Empty(t, cluster.Writes())

		contract.Edit(t, configMaps, "greeter", func(c *corev1.ConfigMap) { contract.Annotated(c, "theirs", "x") })
		synctest.Wait()
		theEdit := ensuretest.Write{Verb: "update", Resource: "configmaps", Namespace: "default", Name: "greeter"}
		require.Equal(t, []ensuretest.Write{theEdit}, cluster.Writes())
	})
}
