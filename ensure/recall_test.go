package ensure_test

import (
	"crypto/rand"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	"k8s.io/client-go/informers"

	"github.com/kubekeep/kubekeep/ensure"
	"github.com/kubekeep/kubekeep/ensure/ensuretest"
	"github.com/kubekeep/kubekeep/internal/test/contract"
)

// stripped is a Cached client whose informer strips managedFields. It needs a bubble.
type stripped struct {
	server         *ensuretest.Cluster
	direct, cached ensure.Client[*appsv1.Deployment]
}

func newStripped(t *testing.T) stripped {
	server := ensuretest.New()
	factory := informers.NewSharedInformerFactoryWithOptions(server.Client, 0, informers.WithTransform(func(obj any) (any, error) {
		obj.(ensure.Object).SetManagedFields(nil)
		return obj, nil
	}))
	lister := factory.Apps().V1().Deployments().Lister().Deployments("shop")
	factory.Start(t.Context().Done())
	t.Cleanup(factory.Shutdown)
	synctest.Wait()
	direct := server.Client.AppsV1().Deployments("shop")
	return stripped{server: server, direct: direct, cached: ensure.Cached(direct, lister)}
}

// requests lets the informer catch up, and counts what call sends.
func (s stripped) requests(call func()) int {
	synctest.Wait()
	s.server.Client.ClearActions()
	call()
	return len(s.server.Client.Actions())
}

func TestCachedMakesNoRequestAfterAStatusChange(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newStripped(t)
		created := contract.Must(t, s.cached, contract.Deployment("web"), ensure.Created).Object
		require.NoError(t, s.server.MarkReady(created))
		require.Zero(t, s.requests(func() {
			live := contract.Must(t, s.cached, contract.Deployment("web"), ensure.Unchanged).Object
			require.Positive(t, live.Status.ReadyReplicas)
		}))

		contract.Edit(t, s.direct, "web", func(live *appsv1.Deployment) { live.Spec.Template.Spec.Containers[0].Image = "drift" })
		synctest.Wait()
		contract.Must(t, s.cached, contract.Deployment("web"), ensure.Updated)
	})
}

func TestCachedMakesNoRequestForANewInitialValue(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newStripped(t)
		ensureToken := func(want ensure.Action) string {
			desired := contract.Annotated(contract.Deployment("web"), "token", rand.Text())
			return contract.Must(t, s.cached, desired, want, ensure.Initial("metadata.annotations.token")).Object.Annotations["token"]
		}
		first := ensureToken(ensure.Created)
		for range 2 {
			require.Zero(t, s.requests(func() { require.Equal(t, first, ensureToken(ensure.Unchanged)) }))
		}
	})
}
