package keeper_test

import (
	"context"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubekeep/kubekeep/ensure"
	"github.com/kubekeep/kubekeep/internal/test/contract"
	"github.com/kubekeep/kubekeep/lifecycle/keeper"
)

func start(t *testing.T, config keeper.Config) *keeper.Keeper {
	k, err := keeper.Start(t.Context(), config)
	require.NoError(t, err)
	t.Cleanup(func() {
		k.Kill()
		require.NoError(t, k.Wait())
	})
	synctest.Wait()
	return k
}

func TestTogglingAFieldThatTheKeeperDoesNotOwnIsNoFight(t *testing.T) {
	for name, toggle := range map[string]func(t *testing.T, f *fixture, on bool){
		"a value": func(t *testing.T, f *fixture, on bool) {
			contract.Edit(t, f.configMaps, "a", func(cm *corev1.ConfigMap) { cm.Data["theirs"] = fmt.Sprint(on) })
		},
		"a label that comes and goes": func(t *testing.T, f *fixture, on bool) {
			contract.Edit(t, f.configMaps, "a", func(cm *corev1.ConfigMap) {
				delete(cm.Labels, "busy")
				if on {
					cm.Labels["busy"] = "true"
				}
			})
		},
		"two managers in turn": func(t *testing.T, f *fixture, on bool) {
			live := contract.Read(t, f.configMaps, "a")
			live.Data["theirs"] = fmt.Sprint(on)
			_, err := f.configMaps.Update(t.Context(), live, metav1.UpdateOptions{FieldManager: fmt.Sprint(on)})
			require.NoError(t, err)
		},
		"another owner that uses ensure": func(t *testing.T, f *fixture, on bool) {
			_, _, err := ensure.Ensure(t.Context(), f.configMaps, "neighbour", contract.ConfigMap("a", "theirs", fmt.Sprint(on)))
			require.NoError(t, err)
		},
	} {
		t.Run(name, func(t *testing.T) {
			bubble(t, func(t *testing.T, f *fixture) {
				k := f.keep(t, "keeper", "v")
				for i := range 40 {
					toggle(t, f, i%2 == 0)
					synctest.Wait()
				}
				require.NoError(t, k.Health())
				f.drift(t)
				require.Equal(t, "v", f.value(t))
			})
		})
	}
}

func TestTwoVersionsOfOneOwnerAreAFight(t *testing.T) {
	for _, shared := range []bool{false, true} {
		bubble(t, func(t *testing.T, f *fixture) {
			if shared {
				_, _, err := ensure.Ensure(t.Context(), f.configMaps, "neighbour", contract.ConfigMap("a", "theirs", "x"))
				require.NoError(t, err)
			}
			// A run takes time, so that the rival's answer arrives during it.
			version := func(value string) *keeper.Keeper {
				return start(t, keeper.Config{Name: value, Watch: []keeper.Source{keeper.Object(f.configMaps, "a")}, Ensure: func(ctx context.Context) error {
					_, _, err := ensure.Ensure(ctx, f.configMaps, "keeper", contract.ConfigMap("a", "k", value))
					<-time.After(10 * time.Millisecond)
					return err
				}})
			}
			k := version("v")
			version("w")
			<-time.After(5 * time.Second)
			require.ErrorIs(t, k.Health(), keeper.ErrContested, "shared: %v", shared)
		})
	}
}

func TestAFunctionThatWritesWithoutEnsureFightsOnlyOverItsFields(t *testing.T) {
	bubble(t, func(t *testing.T, f *fixture) {
		_, err := f.configMaps.Create(t.Context(), contract.ConfigMap("a", "k", "v"), metav1.CreateOptions{FieldManager: "keeper"})
		require.NoError(t, err)
		repair := func(ctx context.Context) error {
			live, err := f.configMaps.Get(ctx, "a", metav1.GetOptions{})
			if err != nil || live.Data["k"] == "v" {
				return err
			}
			live.Data["k"] = "v"
			_, err = f.configMaps.Update(ctx, live, metav1.UpdateOptions{FieldManager: "keeper"})
			return err
		}
		k := start(t, keeper.Config{Name: "plain", Watch: []keeper.Source{keeper.Object(f.configMaps, "a")}, Ensure: repair})
		for i := range 40 {
			contract.Edit(t, f.configMaps, "a", func(cm *corev1.ConfigMap) { cm.Data["theirs"] = fmt.Sprint(i % 2) })
			synctest.Wait()
		}
		require.NoError(t, k.Health())
		for range 20 {
			f.drift(t)
		}
		require.ErrorIs(t, k.Health(), keeper.ErrContested)
	})
}

func TestHealthSaysWhenTheFunctionHangs(t *testing.T) {
	for name, test := range map[string]struct {
		goodRuns   int
		configured time.Duration
		limit      time.Duration
	}{
		"the first run":      {goodRuns: 0, limit: 10 * time.Minute},
		"a later run":        {goodRuns: 1, limit: 10 * time.Minute},
		"a limit of our own": {goodRuns: 1, configured: time.Minute, limit: time.Minute},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				release := make(chan struct{})
				runs := 0
				k := start(t, keeper.Config{Name: "slow", StuckAfter: test.configured, Ensure: func(ctx context.Context) error {
					runs++
					if runs > test.goodRuns {
						select {
						case <-release:
						case <-ctx.Done():
						}
					}
					return ctx.Err()
				}})
				k.Poke()
				<-time.After(test.limit - time.Second)
				require.NotErrorIs(t, k.Health(), keeper.ErrStuck)
				<-time.After(time.Second)
				require.ErrorIs(t, k.Health(), keeper.ErrStuck)
				require.Contains(t, k.Report().LastError, "has not returned")
				close(release)
				<-time.After(time.Hour)
				require.NoError(t, k.Health())
			})
		})
	}
}
