package e2e_test

import (
	"net/http"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/kubekeep/kubekeep/ensure"
	"github.com/kubekeep/kubekeep/ensure/bundle"
	"github.com/kubekeep/kubekeep/internal/test/contract"
)

func TestADeleteFindsTheMembersOfABundleWhoseNamespaceIsGone(t *testing.T) {
	needControllers(t)
	b := newBackend(t)
	elsewhere := contract.In(newNamespace(t), contract.Secret("s"))
	role := contract.ClusterRole(b.Namespace)
	objects := contract.Objects{contract.ConfigMap("a"), role, elsewhere, b.MiceCRD(t, "v1")}
	installAndLoseNamespace := func() {
		other := b
		other.Bundles = connect(t, plane.Config)
		_, err := other.TryInstall(t, append(objects, contract.Namespace(b.Namespace)), bundle.Adopt())
		require.NoError(t, err)
		require.NoError(t, ensure.Delete(t.Context(), b.Client.CoreV1().Namespaces(), b.Namespace, ensure.WaitGone()))
	}
	config, seen := recorded()
	b.Bundles = connect(t, config)
	for range 2 { // the Cluster's memory of the first must not hide the second
		installAndLoseNamespace()
		report := b.Uninstall(t)
		require.Equal(t, [2]int{2, 1}, [2]int{report.Count(bundle.Deleted), report.Count(bundle.Kept)})
		b.Gone(t, role, elsewhere)

		seen.take()
		require.Equal(t, 1, b.Uninstall(t).Count(bundle.Kept))
		reads, writes := seen.take()
		require.Len(t, reads, 6)
		require.Empty(t, writes)
	}
	require.Equal(t, 1, b.Uninstall(t, bundle.AllowDataLoss(), bundle.WaitGone()).Count(bundle.Deleted))
}

func TestADeleteTakesTheNamespaceThatHoldsItsParent(t *testing.T) {
	needControllers(t)
	b := newBackend(t)
	b.Namespace += "-home"
	objects := contract.Objects{contract.Namespace(b.Namespace), contract.ConfigMap("a"), contract.ClusterRole(b.Namespace)}
	b.Install(t, objects, contract.Summary(3, 0, 0, 0))
	require.Equal(t, 3, b.Uninstall(t, bundle.AllowDataLoss(), bundle.WaitGone()).Count(bundle.Deleted))
	b.Gone(t, objects...)
}

func TestTheClaimOfAKilledProcessIsTakenOver(t *testing.T) {
	t.Parallel() // it takes 15 seconds
	b := newBackend(t)
	var killed atomic.Bool
	dying := connect(t, plane.Through(func(r *http.Request, next http.RoundTripper) (*http.Response, error) {
		if killed.Load() {
			return nil, assert.AnError
		}
		return next.RoundTrip(r)
	}))
	objects := contract.Objects{contract.Account("first"), contract.ConfigMap("a")}
	_, _, err := bundle.Ensure(t.Context(), dying, b.ID(), objects, contract.After("first", func() { killed.Store(true) }))
	require.ErrorIs(t, err, assert.AnError)
	require.Contains(t, contract.Read(t, b.ConfigMaps(), "kubekeep.app").Annotations, "kubekeep/claim")
	b.Install(t, objects, contract.Summary(1, 0, 1, 0))
	require.NotContains(t, contract.Read(t, b.ConfigMaps(), "kubekeep.app").Annotations, "kubekeep/claim")
}

func TestTheGarbageCollectorSparesAKeptClaim(t *testing.T) {
	needControllers(t)
	b := newBackend(t)
	claim := contract.Claim("data", corev1.ReadWriteOnce)
	owner := contract.ConfigMap("owner")
	b.Install(t, contract.Objects{claim, owner}, contract.Summary(2, 0, 0, 0))
	// The collector takes this one, which shows that it has acted.
	witness := contract.Must(t, b.Secrets(), contract.Secret("witness"), ensure.Created).Object
	b.Change(t, claim, contract.OwnedBy(b.Live(t, owner)))
	b.Change(t, witness, contract.OwnedBy(b.Live(t, owner)))
	b.Uninstall(t)
	until(t, func() bool {
		_, err := ensure.Get(t.Context(), b.Secrets(), "witness")
		return apierrors.IsNotFound(err)
	})
	b.Live(t, claim)
}
