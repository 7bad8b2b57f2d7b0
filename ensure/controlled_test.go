package ensure_test

import (
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kubekeep/kubekeep/ensure"
	"github.com/kubekeep/kubekeep/ensure/ensuretest"
	"github.com/kubekeep/kubekeep/internal/test/contract"
)

func parentWithUID(uid types.UID) *corev1.ConfigMap {
	parent := contract.In("shop", contract.ConfigMap("parent"))
	parent.UID = uid
	return parent
}

func TestIfControlledByDeletesOnlyTheParentsObject(t *testing.T) {
	c := ensuretest.New().Client.CoreV1().ConfigMaps("shop")
	parent := parentWithUID("1")
	contract.Must(t, c, contract.ConfigMap("ours"), ensure.Created, ensure.ControlledBy(parent))
	contract.Must(t, c, contract.ConfigMap("theirs"), ensure.Created, ensure.ControlledBy(parentWithUID("2")))
	contract.Must(t, c, contract.ConfigMap("free"), ensure.Created)

	for _, name := range []string{"ours", "theirs", "free", "absent"} {
		require.NoError(t, ensure.Delete(t.Context(), c, name, ensure.IfControlledBy(parent)))
	}
	require.ErrorContains(t, ensure.Delete(t.Context(), c, "free", ensure.IfControlledBy(nil)), "nil parent")
	contract.Absent(t, c, "ours")
	contract.Read(t, c, "theirs")
	contract.Read(t, c, "free")
}

func TestIfControlledBySparesAnObjectThatIsReleasedAfterTheRead(t *testing.T) {
	c := ensuretest.New().Client.CoreV1().ConfigMaps("shop")
	parent := parentWithUID("1")
	contract.Must(t, c, contract.ConfigMap("a"), ensure.Created, ensure.ControlledBy(parent))
	spy := contract.Watch(c)
	spy.Once(func(write func() error) error {
		contract.Edit(t, c, "a", func(live *corev1.ConfigMap) { live.OwnerReferences = nil })
		return write()
	})
	require.NoError(t, ensure.Delete(t.Context(), spy, "a", ensure.IfControlledBy(parent)))
	contract.Read(t, c, "a")
}

func TestIfControlledByThroughCached(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newStripped(t)
		parent := parentWithUID("1")
		contract.Must(t, s.direct, contract.Deployment("foreign"), ensure.Created)
		requestsToDelete := func(name string) int {
			return s.requests(func() { require.NoError(t, ensure.Delete(t.Context(), s.cached, name, ensure.IfControlledBy(parent))) })
		}

		require.Zero(t, requestsToDelete("foreign"))
		contract.Read(t, s.direct, "foreign")
		require.Equal(t, 1, requestsToDelete("later"))
		require.Zero(t, requestsToDelete("later"))

		contract.Must(t, s.direct, contract.Deployment("later"), ensure.Created, ensure.ControlledBy(parent))
		require.Equal(t, 1, requestsToDelete("later"))
		contract.Absent(t, s.direct, "later")
	})
}
