package bundle_test

import (
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta/testrestmapper"
	"k8s.io/apimachinery/pkg/runtime"
	dynamicfake "k8s.io/client-go/dynamic/fake"
	"k8s.io/client-go/kubernetes/scheme"

	"github.com/kubekeep/kubekeep/ensure/bundle"
	"github.com/kubekeep/kubekeep/internal/test/contract"
)

// stock returns a backend on client-go's dynamic fake, whose mapper knows every built-in kind.
func stock(known *runtime.Scheme) contract.Backend {
	client := dynamicfake.NewSimpleDynamicClient(known)
	b := contract.Backend{Namespace: "shop", Dynamic: client, NewBundles: func() *bundle.Cluster {
		return bundle.NewCluster(client, testrestmapper.TestOnlyStaticRESTMapper(scheme.Scheme))
	}}
	return b.Replica()
}

func TestTheStockDynamicFakeWorks(t *testing.T) {
	b := stock(scheme.Scheme)
	b.Install(t, contract.Objects{contract.ConfigMap("a"), contract.Secret("s"), contract.Deployment("web")}, contract.Summary(3, 0, 0, 0))
	b.Install(t, contract.Objects{contract.ConfigMap("a", "k", "v"), contract.Deployment("web")}, contract.Summary(0, 1, 1, 1), bundle.Prune())
	_, err := b.TryInstall(t, contract.Objects{contract.ConfigMap("a", "k", "other")}, bundle.RollbackOnError(), contract.FailingWait())
	require.NotContains(t, err.Error(), "roll back")
	b.Replica().Install(t, contract.Objects{contract.ConfigMap("a", "k", "v"), contract.Account("new")}, contract.Summary(1, 0, 1, 0))
	require.Equal(t, 3, b.Uninstall(t, bundle.WaitGone()).Count(bundle.Deleted))
}

func TestAStockFakeNeedNotKnowEveryKind(t *testing.T) {
	core := runtime.NewScheme()
	require.NoError(t, corev1.AddToScheme(core))
	require.Empty(t, stock(core).Uninstall(t).Changes)
}
