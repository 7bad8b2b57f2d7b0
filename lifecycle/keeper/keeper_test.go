package keeper_test

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/informers"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	clienttesting "k8s.io/client-go/testing"

	"github.com/kubekeep/kubekeep/ensure"
	"github.com/kubekeep/kubekeep/ensure/ensuretest"
	"github.com/kubekeep/kubekeep/internal/test/contract"
	"github.com/kubekeep/kubekeep/labels"
	"github.com/kubekeep/kubekeep/lifecycle"
	"github.com/kubekeep/kubekeep/lifecycle/keeper"
)

func init() {
	// Its rate limiter sleeps by the real clock's last error, which a bubble's clock is far behind.
	utilruntime.ErrorHandlers = nil
}

type fixture struct {
	*ensuretest.Cluster
	configMaps typedcorev1.ConfigMapInterface
	runs       atomic.Int32
}

// bubble also fails if the keeper leaves a goroutine behind.
func bubble(t *testing.T, test func(*testing.T, *fixture)) {
	synctest.Test(t, func(t *testing.T) {
		cluster := ensuretest.New()
		test(t, &fixture{Cluster: cluster, configMaps: cluster.Client.CoreV1().ConfigMaps("shop")})
	})
}

func (f *fixture) keep(t *testing.T, owner, value string, sources ...keeper.Source) *keeper.Keeper {
	desired := contract.ConfigMap("a", "k", value)
	desired.Labels = labels.ForApp("shop")
	if sources == nil {
		sources = []keeper.Source{keeper.Object(f.configMaps, "a")}
	}
	k := start(t, keeper.Config{Name: owner, Watch: sources, Ensure: func(ctx context.Context) error {
		f.runs.Add(1)
		_, _, err := ensure.Ensure(ctx, f.configMaps, owner, desired)
		return err
	}})
	require.NoError(t, k.WaitReady(t.Context()))
	synctest.Wait()
	return k
}

func (f *fixture) value(t *testing.T) string { return contract.Read(t, f.configMaps, "a").Data["k"] }

func (f *fixture) drift(t *testing.T) {
	contract.Edit(t, f.configMaps, "a", func(cm *corev1.ConfigMap) {
		cm.Data["k"] = "drift"
		cm.Labels = nil
	})
	synctest.Wait()
}

func TestAnEditOrADeleteIsRepairedAtOnce(t *testing.T) {
	for name, source := range map[string]func(*testing.T, *fixture) keeper.Source{
		"Object": func(_ *testing.T, f *fixture) keeper.Source { return keeper.Object(f.configMaps, "a") },
		"Selected": func(_ *testing.T, f *fixture) keeper.Source {
			return keeper.Selected(f.Dynamic.Resource(corev1.SchemeGroupVersion.WithResource("configmaps")), labels.SelectorForApp("shop"))
		},
		"Informer": func(t *testing.T, f *fixture) keeper.Source {
			informer := informers.NewSharedInformerFactory(f.Client, 0).Core().V1().ConfigMaps().Informer()
			go informer.RunWithContext(t.Context())
			return keeper.Informer(informer, "shop/a")
		},
	} {
		t.Run(name, func(t *testing.T) {
			bubble(t, func(t *testing.T, f *fixture) {
				k := f.keep(t, "keeper", "v", source(t, f))
				f.drift(t)
				require.Equal(t, "v", f.value(t))
				require.NoError(t, ensure.Delete(t.Context(), f.configMaps, "a"))
				synctest.Wait()
				require.Equal(t, "v", f.value(t))
				require.NoError(t, k.Health())
			})
		})
	}
}

func TestAnIdleKeeperRunsOnItsTimerAndWritesNothing(t *testing.T) {
	bubble(t, func(t *testing.T, f *fixture) {
		f.keep(t, "keeper", "v")
		f.ClearWrites()
		f.runs.Store(0)
		<-time.After(35 * time.Minute)
		require.EqualValues(t, 3, f.runs.Load())
		require.Empty(t, f.Writes())
	})
}

func TestABrokenWatchIsReportedAndSurvived(t *testing.T) {
	bubble(t, func(t *testing.T, f *fixture) {
		var broken atomic.Bool
		broken.Store(true)
		f.Client.PrependWatchReactor("*", func(clienttesting.Action) (bool, watch.Interface, error) {
			return broken.Load(), nil, apierrors.NewServiceUnavailable("down")
		})
		k := f.keep(t, "keeper", "v")
		require.ErrorContains(t, k.Health(), "watch a: down")
		require.NoError(t, ensure.Delete(t.Context(), f.configMaps, "a"))
		broken.Store(false)
		<-time.After(time.Minute)
		require.Equal(t, "v", f.value(t))
		require.NoError(t, k.Health())
	})
}

func TestAFightBacksOffAndEnds(t *testing.T) {
	bubble(t, func(t *testing.T, f *fixture) {
		k := f.keep(t, "keeper", "v")
		rival := f.keep(t, "rival", "w")
		<-time.After(10 * time.Minute)
		require.ErrorIs(t, k.Health(), keeper.ErrContested)
		require.Less(t, len(f.Writes()), 100)

		rival.Kill()
		<-time.After(3 * time.Minute)
		require.NoError(t, k.Health())
		f.drift(t)
		require.Equal(t, "v", f.value(t))
	})
}

func TestARivalThatStampsItsEditsIsAFightToo(t *testing.T) {
	bubble(t, func(t *testing.T, f *fixture) {
		k := f.keep(t, "keeper", "v")
		for i := range 300 {
			contract.Edit(t, f.configMaps, "a", func(cm *corev1.ConfigMap) {
				cm.Data["k"] = "w"
				cm.Annotations["revision"] = fmt.Sprint(i)
			})
			<-time.After(10 * time.Millisecond)
			synctest.Wait()
		}
		require.ErrorIs(t, k.Health(), keeper.ErrContested)
		require.Less(t, len(f.Writes()), 330)
	})
}

func TestAStopBeforeTheFirstRunIsClean(t *testing.T) {
	bubble(t, func(t *testing.T, _ *fixture) {
		c, err := lifecycle.Invoke(t.Context(), lifecycle.Plan{Name: "service", Work: func(ctx context.Context, c *lifecycle.Catacomb) error {
			k, err := keeper.Start(ctx, keeper.Config{Name: "slow", Ensure: func(ctx context.Context) error { c.Kill(); <-ctx.Done(); return ctx.Err() }})
			return errors.Join(err, c.Add(k), k.WaitReady(ctx))
		}})
		require.NoError(t, err)
		require.NoError(t, c.Wait())
	})
}

func TestDriftThatApplyCannotRepairIsSurfaced(t *testing.T) {
	bubble(t, func(t *testing.T, f *fixture) {
		k := f.keep(t, "keeper", "v")
		contract.Edit(t, f.configMaps, "a", func(cm *corev1.ConfigMap) {
			cm.Data["k"] = "frozen"
			cm.Immutable = new(true)
		})
		<-time.After(5 * time.Minute)
		require.True(t, apierrors.IsInvalid(k.Health()))
		require.Contains(t, k.Report().LastError, "immutable")
		require.Less(t, f.runs.Load(), int32(30))

		require.NoError(t, ensure.Delete(t.Context(), f.configMaps, "a"))
		synctest.Wait()
		require.NoError(t, k.Health())
	})
}

func TestErrorsAreRetriedUnlessFatal(t *testing.T) {
	bubble(t, func(t *testing.T, f *fixture) {
		passing := errors.New("passing")
		fatal := errors.New("fatal")
		f.Client.PrependReactor("get", "*", func(clienttesting.Action) (bool, runtime.Object, error) {
			if f.runs.Add(1) < 8 {
				return true, nil, passing
			}
			return true, nil, fatal
		})
		k, err := keeper.Start(t.Context(), keeper.Config{
			Name: "keeper", Fatal: func(err error) bool { return errors.Is(err, fatal) },
			Ensure: func(ctx context.Context) error { _, err := ensure.Get(ctx, f.configMaps, "a"); return err },
		})
		require.NoError(t, err)
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		require.ErrorIs(t, k.WaitReady(ctx), passing)
		require.ErrorIs(t, k.Wait(), fatal)
	})
}

func TestStartNamesTheBadField(t *testing.T) {
	nothing := func(context.Context) error { return nil }
	for want, config := range map[string]keeper.Config{
		"Config.Name":       {Ensure: nothing},
		"Config.Ensure":     {Name: "a"},
		"Config.Resync":     {Name: "a", Ensure: nothing, Resync: -1},
		"Config.StuckAfter": {Name: "a", Ensure: nothing, StuckAfter: -1},
		"Config.Watch[0]":   {Name: "a", Ensure: nothing, Watch: []keeper.Source{keeper.Object(ensuretest.New().Client.CoreV1().Pods("a"), "")}},
	} {
		_, err := keeper.Start(t.Context(), config)
		require.ErrorContains(t, err, want)
	}
}
