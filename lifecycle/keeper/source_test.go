package keeper_test

import (
	"context"
	"testing"
	"testing/synctest"

	"github.com/go-logr/logr"
	"github.com/go-logr/logr/funcr"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubekeep/kubekeep/lifecycle/keeper"
)

// stalledClient logs a list that is cut short, as client-go does.
type stalledClient struct {
	keeper.Client[*corev1.ConfigMapList]
}

func (stalledClient) List(ctx context.Context, _ metav1.ListOptions) (*corev1.ConfigMapList, error) {
	logger := logr.FromContextOrDiscard(ctx).WithName("client").WithValues("verb", "list")
	logger.Info("waiting")
	<-ctx.Done()
	logger.Info("ended")
	logger.Error(ctx.Err(), "cut short")
	return nil, ctx.Err()
}

func TestAListThatKillCutsShortIsNotLogged(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		lines := make(chan string, 8)
		ctx := logr.NewContext(t.Context(), funcr.New(func(_, line string) { lines <- line }, funcr.Options{}))
		k, err := keeper.Start(ctx, keeper.Config{
			Name: "shop", Watch: []keeper.Source{keeper.Object(stalledClient{}, "a")}, Ensure: func(context.Context) error { return nil },
		})
		require.NoError(t, err)
		require.Contains(t, <-lines, "waiting")
		k.Kill()
		require.NoError(t, k.Wait())
		synctest.Wait()
		require.Empty(t, lines)
	})
}
