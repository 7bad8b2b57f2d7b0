package bundle_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/kubekeep/kubekeep/ensure"
	"github.com/kubekeep/kubekeep/ensure/bundle"
	"github.com/kubekeep/kubekeep/ensure/ensuretest"
	"github.com/kubekeep/kubekeep/internal/kinds"
	"github.com/kubekeep/kubekeep/internal/mirror"
	"github.com/kubekeep/kubekeep/internal/resource"
	"github.com/kubekeep/kubekeep/internal/test/contract"
)

func TestContractOnAWatchedCluster(t *testing.T) {
	contract.Run(t, func(t *testing.T) contract.Backend { return backend(ensuretest.New()).Watched(t) }, contract.Bundles()...)
}

func wiredBackend(t *testing.T) (contract.Backend, *wires) {
	c := ensuretest.New()
	b := backend(c)
	w := newWires()
	b.Bundles = w.watch(t.Context(), c, c.Mapper, func(_ context.Context, _ *request, send func() error) error { return send() })
	return b, w
}

func TestContractWhileTheWatchLags(t *testing.T) {
	contract.Run(t, func(t *testing.T) contract.Backend {
		b, w := wiredBackend(t)
		return b.WithALaggingWatch(func(held bool) {
			w.set(everyResource, map[bool]condition{false: sound, true: lagging}[held])
		})
	}, contract.Bundles()...)
}

func TestContractOnceTheWatchIsLost(t *testing.T) {
	for _, loss := range []condition{broken, expired, forbidden} {
		t.Run(string(loss), func(t *testing.T) {
			t.Parallel()
			contract.Run(t, func(t *testing.T) contract.Backend {
				b, w := wiredBackend(t)
				return b.LosingItsWatch(func() {
					w.refusing.Store(true)
					w.set(everyResource, loss)
				})
			}, contract.Bundles()...)
		})
	}
}

// rig is a watched Cluster in a bubble, which counts the requests of its calls.
type rig struct {
	contract.Backend
	*wires
	t        *testing.T
	server   *ensuretest.Cluster
	requests atomic.Int32
	// stop ends the context of the Watch.
	stop func()
}

func newRig(t *testing.T) *rig {
	c := ensuretest.New()
	ctx, stop := context.WithCancel(t.Context())
	r := &rig{Backend: backend(c), wires: newWires(), t: t, server: c, stop: stop}
	r.Bundles = r.watch(ctx, c, c.Mapper, func(_ context.Context, _ *request, send func() error) error {
		r.requests.Add(1)
		return send()
	})
	return r
}

// install lets the watches deliver what they will, and returns the requests of a call.
func (r *rig) install(objects contract.Objects, summary string, opts ...bundle.Option) int {
	r.t.Helper()
	synctest.Wait()
	r.requests.Store(0)
	r.Install(r.t, objects, summary, opts...)
	synctest.Wait()
	return int(r.requests.Load())
}

func (r *rig) requireIdle(objects contract.Objects, opts ...bundle.Option) {
	r.t.Helper()
	require.Zero(r.t, r.install(objects, contract.Summary(0, 0, len(objects), 0), opts...), "requests")
}

func (r *rig) remove(obj ensure.Object) {
	require.NoError(r.t, r.Resource(r.t, obj).Delete(r.t.Context(), obj.GetName(), metav1.DeleteOptions{}))
}

func setData(value string) func(*unstructured.Unstructured) {
	return func(u *unstructured.Unstructured) { u.Object["data"] = map[string]any{"k": value} }
}

func shop() contract.Objects {
	return contract.Objects{
		contract.ConfigMap("a", "k", "v"), contract.Secret("s", "k", "v"), reading(contract.Deployment("web"), "a", "s"),
		contract.ClusterRole("role"), contract.In("other", contract.Account("far")),
	}
}

func TestAnIdleCallMakesNoRequest(t *testing.T) {
	for name, opts := range map[string][]bundle.Option{
		"plain":           nil,
		"Prune":           {bundle.Prune()},
		"RollbackOnError": {bundle.Prune(), bundle.RollbackOnError()},
		"RestartOnChange": {bundle.Prune(), bundle.RestartOnChange()},
		"Initial":         {bundle.Prune(), bundle.RestartOnChange(), bundle.For(bundle.Kind("Secret"), ensure.Initial("data.k"))},
		"CreateOnly":      {bundle.Prune(), bundle.For(nil, ensure.CreateOnly())},
	} {
		inBubble(t, name, func(t *testing.T) {
			r := newRig(t)
			require.Positive(t, r.install(shop(), contract.Summary(5, 0, 0, 0), opts...))
			r.requireIdle(shop(), opts...)
			require.NoError(t, r.MarkReady(contract.In("shop", contract.Deployment("web"))))
			r.requireIdle(shop(), opts...)
			r.requireIdle(shop(), append(opts, bundle.WaitReady())...)
			r.Change(t, contract.ConfigMap("a"), func(u *unstructured.Unstructured) { contract.Annotated(u, "theirs", "x") })
			r.requireIdle(shop(), opts...)
		})
	}
}

func TestAKeptMemberCostsNoRequestAndIsStillReported(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		claim := contract.Claim("data", corev1.ReadWriteOnce)
		r.install(append(shop(), claim), contract.Summary(6, 0, 0, 0))
		fromServer := r.Install(t, shop(), contract.Summary(0, 0, 5, 0), bundle.Prune())
		r.requireIdle(shop(), bundle.Prune())
		fromWatch := r.Install(t, shop(), contract.Summary(0, 0, 5, 0), bundle.Prune())
		require.Contains(t, contract.Reasons(fromWatch), "data")
		require.Equal(t, fromServer.String(), fromWatch.String())
		r.install(shop(), contract.Summary(0, 0, 5, 1), bundle.Prune(), bundle.AllowDataLoss())
	})
}

func TestAnIdleClusterNoticesEveryChange(t *testing.T) {
	a := contract.ConfigMap("a")
	for name, test := range map[string]struct {
		change func(*rig, contract.Objects)
		want   string
	}{
		"an edit":    {func(r *rig, _ contract.Objects) { r.Change(r.t, a, setData("drift")) }, contract.Summary(0, 1, 4, 0)},
		"a deletion": {func(r *rig, _ contract.Objects) { r.remove(a) }, contract.Summary(1, 0, 4, 0)},
		"an input changed in place": {func(_ *rig, given contract.Objects) {
			given[0].(*corev1.ConfigMap).Data["k"] = "new"
		}, contract.Summary(0, 1, 4, 0)},
		"a replica's new member": {func(r *rig, _ contract.Objects) {
			r.Replica().Install(r.t, contract.Objects{contract.Secret("more")}, contract.Summary(1, 0, 0, 0))
		}, contract.Summary(0, 0, 5, 1)},
		"a replica's new kind": {func(r *rig, _ contract.Objects) {
			r.Replica().Install(r.t, contract.Objects{contract.Job("more", "job:1")}, contract.Summary(1, 0, 0, 0))
		}, contract.Summary(0, 0, 5, 1)},
		"a replica's Delete": {func(r *rig, _ contract.Objects) { r.Replica().Uninstall(r.t) }, contract.Summary(5, 0, 0, 0)},
	} {
		inBubble(t, name, func(t *testing.T) {
			r := newRig(t)
			given := shop()
			r.install(given, contract.Summary(5, 0, 0, 0), bundle.Prune())
			r.requireIdle(given, bundle.Prune())
			test.change(r, given)
			r.install(given, test.want, bundle.Prune())
			r.requireIdle(given, bundle.Prune())
		})
	}
}

func TestACallReadsFromTheServerWhileAWatchIsDown(t *testing.T) {
	for name, state := range map[string]condition{"broken": broken, "expired": expired, "forbidden": forbidden} {
		inBubble(t, name, func(t *testing.T) {
			r := newRig(t)
			r.install(shop(), contract.Summary(5, 0, 0, 0))
			r.requireIdle(shop())
			r.set("configmaps", state)
			for range 2 {
				synctest.Wait()
				r.Change(t, contract.ConfigMap("a"), setData("drift"))
				r.install(shop(), contract.Summary(0, 1, 4, 0))
				outwaitBackoff()
			}
			r.mend()
			r.requireIdle(shop())
		})
	}
}

func TestACallReadsFromTheServerOnceTheWatchHasEnded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		r.install(shop(), contract.Summary(5, 0, 0, 0))
		r.requireIdle(shop())
		r.stop()
		r.remove(contract.ConfigMap("a"))
		r.install(shop(), contract.Summary(1, 0, 4, 0))
	})
}

func TestNoGoroutineOutlivesTheWatch(t *testing.T) {
	before := goleak.IgnoreCurrent()
	ctx, stop := context.WithCancel(t.Context())
	b := backend(ensuretest.New())
	b.Bundles = b.Bundles.Watch(ctx)
	b.Install(t, shop(), contract.Summary(5, 0, 0, 0))
	stop()
	b.Install(t, contract.Objects{contract.Job("late", "job:1")}, contract.Summary(1, 0, 0, 0))
	goleak.VerifyNone(t, before)
}

func TestAWatchHoldsNobodyElsesData(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		otherTools := contract.Annotated(contract.Secret("other-tool", "k", "v"), corev1.LastAppliedConfigAnnotation, "the whole Secret")
		otherTools.Labels = map[string]string{memberLabel: "theirs"}
		for _, secret := range []*corev1.Secret{otherTools, contract.Secret("plain", "k", "v")} {
			_, err := r.Secrets().Create(t.Context(), secret, metav1.CreateOptions{FieldManager: "kubectl"})
			require.NoError(t, err)
		}
		r.install(shop(), contract.Summary(5, 0, 0, 0))
		held := mirror.Of(r.Bundles).Follow(resource.Place{GroupVersionKind: kinds.Secret.WithVersion("v1"), Plural: "secrets"}, memberLabel)
		require.NotNil(t, held.Get("shop", "s"))
		require.Nil(t, held.Get("shop", "plain"))
		require.IsType(t, &metav1.PartialObjectMetadata{}, held.Get("shop", "other-tool").Object)
		require.Empty(t, held.Get("shop", "other-tool").Object.GetAnnotations())
	})
}

func TestAMemberOutsideTheWatchedNamespacesIsReadFromTheServer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		r.Bundles = r.server.Bundles.Watch(t.Context(), "shop")
		r.install(shop(), contract.Summary(5, 0, 0, 0))
		r.remove(contract.In("other", contract.Account("far")))
		r.install(shop(), contract.Summary(1, 0, 4, 0))
	})
}

func TestNothingIsDeletedOnTheWordOfALaggingWatch(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		old := contract.Secret("old")
		r.install(append(shop(), old), contract.Summary(6, 0, 0, 0), bundle.Prune())
		r.set("secrets", lagging)
		synctest.Wait()
		r.Change(t, old, func(u *unstructured.Unstructured) { contract.Annotated(u, "helm.sh/resource-policy", "keep") })
		r.install(shop(), contract.Summary(0, 0, 5, 0), bundle.Prune())
		r.Live(t, old)
	})
}

// With no other writer, a watched Cluster must do just what a plain one does.
func TestACallSeesEarlierOnesHoweverTheWatchLags(t *testing.T) {
	for seed := range *simulationSeeds / 10 {
		inBubble(t, fmt.Sprint("seed ", seed), func(t *testing.T) {
			random := rand.New(rand.NewPCG(uint64(seed), 2))
			r := newRig(t)
			plain := backend(ensuretest.New())
			var objects contract.Objects
			for step := range 40 {
				if random.IntN(3) == 0 {
					r.shake(random)
				}
				if step == 0 || random.IntN(2) == 0 {
					objects = contract.Objects{contract.ConfigMap("a"), contract.Secret("always")}
					if random.IntN(2) == 0 {
						objects = append(objects, contract.Secret("sometimes", "k", fmt.Sprint(random.IntN(2))))
					}
				}
				opts := [][]bundle.Option{nil, nil, nil, {bundle.Prune()}, {bundle.Prune()}, {bundle.DryRun()}}[random.IntN(6)]
				want, err := plain.TryInstall(t, objects, opts...)
				require.NoError(t, err)
				r.install(objects, want.Summary(), opts...)
			}
		})
	}
}

func TestALaggingWatchHidesNoEarlierCall(t *testing.T) {
	base := func(more ...ensure.Object) contract.Objects {
		return append(contract.Objects{contract.ConfigMap("a"), contract.Secret("s"), contract.Claim("c", corev1.ReadWriteOnce)}, more...)
	}
	start := func(t *testing.T, objects contract.Objects) *rig {
		r := newRig(t)
		r.install(objects, contract.Summary(len(objects), 0, 0, 0))
		r.set("secrets", lagging)
		r.set("persistentvolumeclaims", lagging)
		return r
	}
	leaveOut := func(r *rig, opts ...bundle.Option) {
		for range 2 {
			r.install(base(), contract.Summary(0, 0, 3, 0), opts...)
		}
	}
	inBubble(t, "an update", func(t *testing.T) {
		r := start(t, base(contract.Secret("x", "k", "1")))
		r.install(base(contract.Secret("x", "k", "2")), contract.Summary(0, 1, 3, 0))
		leaveOut(r)
		r.install(base(contract.Secret("x", "k", "1")), contract.Summary(0, 1, 3, 0))
	})
	inBubble(t, "a creation", func(t *testing.T) {
		r := start(t, base())
		r.install(base(contract.Secret("x")), contract.Summary(1, 0, 3, 0))
		leaveOut(r)
		r.install(base(), contract.Summary(0, 0, 3, 1), bundle.Prune())
	})
	inBubble(t, "a creation that a prune has kept", func(t *testing.T) {
		r := start(t, base())
		r.install(base(contract.Claim("x", corev1.ReadWriteOnce)), contract.Summary(1, 0, 3, 0))
		leaveOut(r, bundle.Prune())
		r.install(base(), contract.Summary(0, 0, 3, 1), bundle.Prune(), bundle.AllowDataLoss())
	})
	inBubble(t, "a prune", func(t *testing.T) {
		r := start(t, base(contract.Secret("x")))
		r.install(base(), contract.Summary(0, 0, 3, 1), bundle.Prune())
		leaveOut(r, bundle.Prune())
		leaveOut(r)
		r.install(base(contract.Secret("x")), contract.Summary(1, 0, 3, 0))
	})
	inBubble(t, "a Delete", func(t *testing.T) {
		r := start(t, base())
		r.set("configmaps", lagging)
		synctest.Wait()
		r.Uninstall(t, bundle.AllowDataLoss())
		r.install(base(), contract.Summary(3, 0, 0, 0))
	})
}
