package lifecycle_test

import (
	"context"
	"encoding/json"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/kubekeep/kubekeep/lifecycle"
)

func TestRestartBacksOffToACapAndResetsAfterAHealthyRun(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fatal := errors.New("fatal")
		var waits []time.Duration
		ended := time.Now()
		w, err := lifecycle.Restart(t.Context(), lifecycle.RestartPlan{
			Name: "flaky", MinDelay: time.Second, MaxDelay: 5 * time.Second,
			Fatal: func(err error) bool { return errors.Is(err, fatal) },
			Start: func(ctx context.Context) (lifecycle.Worker, error) {
				waits = append(waits, time.Since(ended))
				ended = time.Now()
				switch len(waits) {
				case 2:
					panic(errBoom)
				case 6:
					return lifecycle.FromRunnable(ctx, "run", func(context.Context) error {
						ended = <-time.After(time.Minute)
						return errBoom
					}), nil
				case 7:
					return nil, fatal
				}
				return nil, errBoom
			},
		})
		require.NoError(t, err)
		require.ErrorIs(t, w.Wait(), fatal)
		jittered := false
		for i, seconds := range []time.Duration{0, 1, 2, 4, 5, 5, 1} {
			require.LessOrEqual(t, waits[i], seconds*time.Second)
			require.GreaterOrEqual(t, waits[i], seconds*time.Second/2)
			jittered = jittered || waits[i] != seconds*time.Second
		}
		require.True(t, jittered)
		require.Equal(t, 6, w.Report().Restarts)
	})
}

func TestRestartIsReportedAndStopsCleanly(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		runs := 0
		w, err := lifecycle.Restart(t.Context(), lifecycle.RestartPlan{Name: "flaky", Start: func(ctx context.Context) (lifecycle.Worker, error) {
			if runs++; runs == 1 {
				return nil, errBoom
			}
			return lifecycle.FromRunnable(ctx, "run", untilDone), nil
		}})
		require.NoError(t, err)
		c := invoke(t, idle)
		require.NoError(t, c.Add(w))
		c.Ready()
		synctest.Wait()
		require.Equal(t, "test: ready\n  flaky: restarting, last error: boom", c.Report().String())
		<-time.After(time.Second)
		encoded, err := json.Marshal(c.Report())
		require.NoError(t, err)
		require.JSONEq(t, `{"name": "test", "state": "ready", "children": [{"name": "flaky", "state": "ready", "restarts": 1,
			"lastError": "boom", "children": [{"name": "run", "state": "running"}]}]}`, string(encoded))
		require.NoError(t, stop(c))
		require.Equal(t, lifecycle.Stopped, c.Report().State)
	})
}

func TestRestartEndsWithACleanRun(t *testing.T) {
	w, err := lifecycle.Restart(t.Context(), lifecycle.RestartPlan{Name: "once", Start: func(ctx context.Context) (lifecycle.Worker, error) {
		return lifecycle.FromRunnable(ctx, "run", func(context.Context) error { return nil }), nil
	}})
	require.NoError(t, err)
	require.NoError(t, w.Wait())
	_, err = lifecycle.Restart(t.Context(), lifecycle.RestartPlan{Name: "bad"})
	require.ErrorContains(t, err, "RestartPlan.Start is nil")
}

func TestAsRunnableKillsTheWorkerWithTheContext(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	var runnable interface{ Start(context.Context) error } = lifecycle.AsRunnable(func(context.Context) (*worker, error) {
		cancel()
		return newWorker(errBoom, nil), nil
	})
	require.ErrorIs(t, runnable.Start(ctx), errBoom)
}
