package e2e_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"

	"github.com/kubekeep/kubekeep/ensure/operator"
	"github.com/kubekeep/kubekeep/internal/test/contract"
	"github.com/kubekeep/kubekeep/internal/test/operatortest"
)

// The suites expect a call to see another's edit at once, which no cache can promise.
// So these operators read from the server.

func TestOperatorContractOfOneObject(t *testing.T) {
	c, err := client.NewWithWatch(plane.Config, client.Options{})
	require.NoError(t, err)
	contract.Run(t, func(t *testing.T) contract.Backend { return operatortest.WithSingle(newBackend(t), c) }, contract.Singles())
}

func TestOperatorContractOfChildren(t *testing.T) {
	contract.Run(t, func(t *testing.T) contract.Backend {
		b := newBackend(t)
		config, seen := recorded()
		b.TakeWrites = func() int {
			_, writes := seen.take()
			return len(slices.DeleteFunc(writes, func(write string) bool { return strings.Contains(write, "/events") }))
		}
		unstarted, err := manager.New(config, manager.Options{Metrics: metricsserver.Options{BindAddress: "0"}})
		require.NoError(t, err)
		op, err := operator.New(unstarted, storeOwner)
		require.NoError(t, err)
		parent := &corev1.LimitRange{Namespace: b.Namespace, Name: "parent"}
		require.NoError(t, admin.Create(t.Context(), parent))
		return operatortest.WithChildren(t, b, op, parent)
	}, contract.ChildSets(), contract.ChildAdoptions())
}
