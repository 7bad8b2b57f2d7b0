package ensure_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubekeep/kubekeep/ensure"
	"github.com/kubekeep/kubekeep/ensure/ensuretest"
	"github.com/kubekeep/kubekeep/internal/test/contract"
)

type hangingDelete struct {
	ensure.Client[*corev1.ConfigMap]
}

func (hangingDelete) Delete(ctx context.Context, _ string, _ metav1.DeleteOptions) error {
	<-ctx.Done()
	return ctx.Err()
}

func TestACleanupHasItsOwnDeadline(t *testing.T) {
	for want, opts := range map[time.Duration][]ensure.Option{30 * time.Second: nil, time.Second: {ensure.CleanupTimeout(time.Second)}} {
		synctest.Test(t, func(t *testing.T) {
			c := hangingDelete{ensuretest.New().Client.CoreV1().ConfigMaps("shop")}
			_, cleanup, err := ensure.Ensure(t.Context(), c, contract.Owner, contract.ConfigMap("a"), opts...)
			require.NoError(t, err)
			began := time.Now()
			require.ErrorIs(t, cleanup(), context.DeadlineExceeded)
			require.Equal(t, want, time.Since(began))
		})
	}
}

func TestARecreateSavesAKeptValueWhenAFinalizerOutlastsTheContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := ensuretest.New().Client.CoreV1().Secrets("shop")
		contract.Must(t, c, contract.Secret("s", "password", "first"), ensure.Created, ensure.Initial("data.password"))
		old := contract.Edit(t, c, "s", func(s *corev1.Secret) { s.Finalizers = []string{"example.com/slow"} })
		time.AfterFunc(10*time.Second, func() { contract.Edit(t, c, "s", func(s *corev1.Secret) { s.Finalizers = nil }) })

		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		retyped := contract.Secret("s", "password", "second")
		retyped.Type = "example.com/other"
		result, _, err := ensure.Ensure(ctx, c, contract.Owner, retyped, ensure.Initial("data.password"), ensure.RecreateIfImmutable())
		require.NoError(t, err)
		require.NotEqual(t, old.UID, result.Object.UID)
		require.Equal(t, "first", string(contract.Read(t, c, "s").Data["password"]))
	})
}
