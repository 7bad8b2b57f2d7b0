package lifecycle_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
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
			runs++
			if runs == 1 {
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

func TestRestartStartsNoSecondCopyAfterAStopThatTimedOut(t *testing.T) {
	for name, leave := range map[string]func(c *lifecycle.Catacomb, hang func() error) error{
		"a goroutine": func(c *lifecycle.Catacomb, hang func() error) error {
			return c.Go("stuck", func(context.Context) error { return hang() })
		},
		"a cleanup": func(c *lifecycle.Catacomb, hang func() error) error { return c.Defer(hang) },
		"the first of two": func(c *lifecycle.Catacomb, hang func() error) error {
			slow := func() error { <-time.After(time.Minute); return nil }
			return errors.Join(c.Defer(hang), c.Defer(slow))
		},
		"a nested catacomb that gives up later": func(c *lifecycle.Catacomb, hang func() error) error {
			nested, err := lifecycle.Invoke(context.Background(), lifecycle.Plan{Name: "nested", Work: idle, StopTimeout: time.Minute})
			return errors.Join(err, nested.Defer(hang), c.Add(nested))
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var starts atomic.Int32
				release := make(chan struct{})
				hang := func() error { <-release; return nil }
				w, err := lifecycle.Restart(t.Context(), lifecycle.RestartPlan{Name: "flaky", Start: func(ctx context.Context) (lifecycle.Worker, error) {
					if starts.Add(1) > 1 {
						return lifecycle.FromRunnable(ctx, "second", untilDone), nil
					}
					return lifecycle.Invoke(ctx, lifecycle.Plan{Name: "first", Work: func(_ context.Context, c *lifecycle.Catacomb) error {
						return errors.Join(leave(c, hang), errBoom)
					}})
				}})
				require.NoError(t, err)
				<-time.After(time.Hour)
				assert.EqualValues(t, 1, starts.Load())
				assert.Contains(t, w.Report().LastError, "did not stop")
				close(release)
				<-time.After(time.Second)
				require.EqualValues(t, 2, starts.Load())
				require.NoError(t, stop(w))
			})
		})
	}
}

func TestRestartEndsOnATimeoutThatItCannotWaitOut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w, err := lifecycle.Restart(t.Context(), lifecycle.RestartPlan{Name: "flaky", Start: func(context.Context) (lifecycle.Worker, error) {
			return nil, fmt.Errorf("my own worker %w", lifecycle.ErrStopTimeout)
		}})
		require.NoError(t, err)
		<-time.After(time.Minute)
		assert.True(t, isClosed(w.Dead()))
		require.ErrorIs(t, stop(w), lifecycle.ErrStopTimeout)
	})
}

func TestRestartIsReadyOnlyWhenARunIs(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		runs := make(chan *lifecycle.Catacomb, 1)
		w, err := lifecycle.Restart(t.Context(), lifecycle.RestartPlan{Name: "slow", Start: func(ctx context.Context) (lifecycle.Worker, error) {
			run, err := lifecycle.Invoke(ctx, lifecycle.Plan{Name: "run", Work: idle})
			runs <- run
			return run, err
		}})
		require.NoError(t, err)
		(<-runs).Fail(errBoom)
		second := <-runs
		ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
		defer cancel()
		assert.ErrorIs(t, w.WaitReady(ctx), context.DeadlineExceeded)
		second.Ready()
		require.NoError(t, w.WaitReady(t.Context()))
		require.NoError(t, stop(w))
	})
}
