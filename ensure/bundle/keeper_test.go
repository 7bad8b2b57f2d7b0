package bundle_test

import (
	"context"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/kubekeep/kubekeep/ensure"
	"github.com/kubekeep/kubekeep/ensure/bundle"
	"github.com/kubekeep/kubekeep/ensure/ensuretest"
	"github.com/kubekeep/kubekeep/internal/test/contract"
	"github.com/kubekeep/kubekeep/lifecycle/keeper"
)

// keep starts a keeper of the shop whose timer never fires, and returns once it is idle.
func (r *rig) keep() (k *keeper.Keeper, runs *atomic.Int32) { return r.keepWhatever(shop) }

// keepWhatever is keep for objects that may differ from call to call.
func (r *rig) keepWhatever(objects func() contract.Objects) (k *keeper.Keeper, runs *atomic.Int32) {
	runs = &atomic.Int32{}
	k, err := keeper.Start(r.t.Context(), keeper.Config{
		Name: "shop", Resync: 1000 * time.Hour, Watch: []keeper.Source{keeper.Bundle(r.Bundles, r.ID())},
		Ensure: func(ctx context.Context) error {
			runs.Add(1)
			_, _, err := bundle.Ensure(ctx, r.Bundles, r.ID(), objects(), bundle.Prune())
			return err
		},
	})
	require.NoError(r.t, err)
	r.t.Cleanup(func() {
		k.Kill()
		require.NoError(r.t, k.Wait())
	})
	require.NoError(r.t, k.WaitReady(r.t.Context()))
	synctest.Wait()
	return k, runs
}

// requireWhole asks a second process, which reads from the server.
func (r *rig) requireWhole() {
	r.t.Helper()
	time.Sleep(5 * time.Second) // on the bubble's clock; the keeper may be polling a rival's claim
	synctest.Wait()
	r.Replica().Install(r.t, shop(), contract.Summary(0, 0, 5, 0), bundle.Prune(), bundle.DryRun())
	r.Live(r.t, contract.ConfigMap("kubekeep.app"))
}

func TestAKeeperRepairsABundle(t *testing.T) {
	a := contract.ConfigMap("a")
	parent := contract.ConfigMap("kubekeep.app")
	unlabel := func(u *unstructured.Unstructured) { u.SetLabels(nil) }
	for name, damage := range map[string]func(*rig){
		"an edit":                   func(r *rig) { r.Change(r.t, a, setData("drift")) },
		"a deletion":                func(r *rig) { r.remove(a) },
		"a removed label":           func(r *rig) { r.Change(r.t, a, unlabel) },
		"a cluster-scoped deletion": func(r *rig) { r.remove(contract.ClusterRole("role")) },
		"a deleted parent":          func(r *rig) { r.remove(parent) },
		"one member too many": func(r *rig) {
			r.Replica().Install(r.t, contract.Objects{contract.Secret("more")}, contract.Summary(1, 0, 0, 0))
		},
	} {
		inBubble(t, name, func(t *testing.T) {
			r := newRig(t)
			k, _ := r.keep()
			damage(r)
			r.requireWhole()
			require.NoError(t, k.Health())
		})
		for how, state := range map[string]condition{"lagged": lagging, "broke": broken, "expired": expired, "was forbidden": forbidden} {
			inBubble(t, name+" while the watch "+how, func(t *testing.T) {
				r := newRig(t)
				k, _ := r.keep()
				for _, resource := range fewResources() {
					r.set(resource, state)
				}
				synctest.Wait()
				damage(r)
				r.mend()
				r.requireWhole()
				require.NoError(t, k.Health())
			})
		}
	}
}

// keepChanging starts a keeper of first. Its function gives it other objects, and
// returns once it is idle again.
func (r *rig) keepChanging(first ...ensure.Object) (k *keeper.Keeper, change func(...ensure.Object)) {
	var objects atomic.Pointer[contract.Objects]
	objects.Store(&first)
	k, _ = r.keepWhatever(func() contract.Objects { return *objects.Load() })
	return k, func(next ...ensure.Object) {
		objects.Store(&next)
		k.Poke()
		synctest.Wait()
	}
}

func TestAKeeperRepairsAKindThatALaterCallBrings(t *testing.T) {
	for name, newKind := range map[string]func(*rig) contract.Objects{
		"built in":             func(*rig) contract.Objects { return contract.Objects{contract.Secret("s")} },
		"cluster-scoped":       func(*rig) contract.Objects { return contract.Objects{contract.ClusterRole("role")} },
		"in another namespace": func(*rig) contract.Objects { return contract.Objects{contract.In("other", contract.Account("far"))} },
		"with its CRD":         func(r *rig) contract.Objects { return contract.Objects{r.Mouse(r.t, "v1", "m"), r.MiceCRD(r.t, "v1")} },
	} {
		inBubble(t, name, func(t *testing.T) {
			r := newRig(t)
			r.Bundles = r.server.Bundles.Watch(t.Context(), "shop", "other")
			k, change := r.keepChanging(contract.ConfigMap("a"))
			added := newKind(r)
			change(append(added, contract.ConfigMap("a"))...)
			r.remove(added[0])
			synctest.Wait()
			r.Live(t, added[0])
			require.NoError(t, k.Health())
		})
	}
}

func TestAKeepersHealthTellsOfANamespaceThatIsNotWatched(t *testing.T) {
	inBubble(t, "a member's", func(t *testing.T) {
		r := newRig(t)
		r.Bundles = r.server.Bundles.Watch(t.Context(), "shop")
		near := contract.Objects{contract.ConfigMap("a"), contract.ClusterRole("role")}
		k, change := r.keepChanging(near...)
		_, _, err := bundle.Ensure(t.Context(), r.Bundles, bundle.ID{Namespace: "shop", Name: "other"}, contract.Objects{contract.In("theirs", contract.Secret("s"))})
		require.NoError(t, err)
		synctest.Wait()
		require.NoError(t, k.Health(), "that is another bundle's")
		change(shop()...)
		require.EqualError(t, k.Health(), `watch bundle shop/app: the Cluster does not watch the namespaces ["other"]`)
		change(near...)
		require.NoError(t, k.Health())
	})
	inBubble(t, "the parent's", func(t *testing.T) {
		r := newRig(t)
		r.Bundles = r.server.Bundles.Watch(t.Context(), "other")
		k, _ := r.keep()
		require.ErrorContains(t, k.Health(), `does not watch the namespaces ["shop"]`)
	})
}

func TestAKeeperIsIdleOtherwise(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		_, runs := r.keep()
		runs.Store(0)
		r.requests.Store(0)
		_, _, err := bundle.Ensure(t.Context(), r.NewBundles(), bundle.ID{Namespace: "shop", Name: "other"}, contract.Objects{contract.Secret("theirs")})
		require.NoError(t, err)
		outwaitBackoff()
		require.Zero(t, runs.Load())

		require.NoError(t, r.MarkReady(contract.In("shop", contract.Deployment("web"))))
		synctest.Wait()
		require.Positive(t, runs.Load(), "the function may report the status")
		require.Zero(t, r.requests.Load())
	})
}

func TestAKeepersHealthTellsOfItsWatch(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		r.set("secrets", forbidden)
		k, _ := r.keep()
		outwaitBackoff()
		require.ErrorContains(t, k.Health(), "secrets is forbidden")
		r.mend()
		require.NoError(t, k.Health())
		r.stop()
		synctest.Wait()
		require.ErrorContains(t, k.Health(), "has ended")
	})
}

func TestAKeepersOwnFailuresDoNotDefeatItsBackoff(t *testing.T) {
	refusal := apierrors.NewBadRequest("no")
	for name, opts := range map[string][]bundle.Option{"plain": nil, "RollbackOnError": {bundle.RollbackOnError()}} {
		inBubble(t, name, func(t *testing.T) {
			c := ensuretest.New()
			watched := newWires().watch(t.Context(), c, fewKindsMapper(), func(_ context.Context, r *request, send func() error) error {
				time.Sleep(time.Millisecond) // or a busy loop would stop the clock
				if r.resource == "secrets" && r.verb == "patch" {
					return refusal
				}
				return send()
			})
			var runs atomic.Int32
			k, err := keeper.Start(t.Context(), keeper.Config{
				Name: "shop", Watch: []keeper.Source{keeper.Bundle(watched, simulatedID)},
				Ensure: func(ctx context.Context) error {
					runs.Add(1)
					_, _, err := bundle.Ensure(ctx, watched, simulatedID, contract.Objects{contract.Secret("s")}, opts...)
					return err
				},
			})
			require.NoError(t, err)
			time.Sleep(2 * time.Second)
			k.Kill()
			require.NoError(t, k.Wait())
			require.ErrorIs(t, k.Health(), refusal)
			require.Less(t, runs.Load(), int32(40))
		})
	}
}

func TestAKeeperRefusesAClusterThatIsNotWatched(t *testing.T) {
	for _, cluster := range []*bundle.Cluster{nil, ensuretest.New().Bundles} {
		_, err := keeper.Start(t.Context(), keeper.Config{
			Name: "shop", Watch: []keeper.Source{keeper.Bundle(cluster, simulatedID)}, Ensure: func(context.Context) error { return nil },
		})
		require.ErrorContains(t, err, "not watched")
	}
}
