package lifecycle_test

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"runtime/pprof"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/kubekeep/kubekeep/lifecycle"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var errBoom = errors.New("boom")

func idle(ctx context.Context, _ *lifecycle.Catacomb) error { return untilDone(ctx) }

func untilDone(ctx context.Context) error {
	<-ctx.Done()
	return ctx.Err()
}

func invoke(t *testing.T, work func(context.Context, *lifecycle.Catacomb) error) *lifecycle.Catacomb {
	t.Helper()
	c, err := lifecycle.Invoke(t.Context(), lifecycle.Plan{Name: "test", Work: work, StopTimeout: time.Minute})
	require.NoError(t, err)
	return c
}

func stop(c lifecycle.Worker) error {
	c.Kill()
	return c.Wait()
}

// worker is a Worker that is not a catacomb.
type worker struct {
	once    sync.Once
	stopped chan struct{}
	onKill  func()
	err     error
}

func newWorker(err error, onKill func()) *worker {
	return &worker{stopped: make(chan struct{}), onKill: onKill, err: err}
}

func (w *worker) Kill() {
	w.once.Do(func() {
		defer close(w.stopped)
		if w.onKill != nil {
			w.onKill()
		}
	})
}

func (w *worker) Wait() error {
	<-w.stopped
	return w.err
}

func isClosed(signal <-chan struct{}) bool {
	select {
	case <-signal:
		return true
	default:
		return false
	}
}

func TestEachTriggerCancelsOnlyWorkWithTheCause(t *testing.T) {
	type triggers struct {
		c         *lifecycle.Catacomb
		cancel    context.CancelCauseFunc
		failChild chan struct{}
	}
	for name, test := range map[string]struct {
		trigger     func(triggers)
		cause, wait error
	}{
		"Kill":      {func(tr triggers) { tr.c.Kill() }, lifecycle.ErrDying, nil},
		"Fail(nil)": {func(tr triggers) { tr.c.Fail(nil) }, lifecycle.ErrDying, nil},
		"Fail":      {func(tr triggers) { tr.c.Fail(errBoom) }, errBoom, errBoom},
		"a child":   {func(tr triggers) { close(tr.failChild) }, errBoom, errBoom},
		"a parent":  {func(tr triggers) { tr.cancel(errBoom) }, errBoom, nil},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				ctx, cancel := context.WithCancelCause(t.Context())
				defer cancel(nil)
				failChild := make(chan struct{})
				release := make(chan struct{})
				var workCtx, childCtx context.Context
				c, err := lifecycle.Invoke(ctx, lifecycle.Plan{Name: "test", Work: func(ctx context.Context, _ *lifecycle.Catacomb) error {
					workCtx = ctx
					<-release
					return context.Cause(ctx)
				}})
				require.NoError(t, err)
				require.NoError(t, c.Go("bystander", func(ctx context.Context) error { childCtx = ctx; return untilDone(ctx) }))
				require.NoError(t, c.Go("fragile", func(ctx context.Context) error {
					select {
					case <-failChild:
						return errBoom
					case <-ctx.Done():
						return context.Cause(ctx)
					}
				}))
				synctest.Wait()
				require.False(t, isClosed(c.Dying()))
				require.NoError(t, c.Err())

				test.trigger(triggers{c, cancel, failChild})
				synctest.Wait()
				require.True(t, isClosed(c.Dying()))
				require.ErrorIs(t, context.Cause(workCtx), test.cause)
				require.NoError(t, childCtx.Err())
				require.False(t, isClosed(c.Dead()))
				require.ErrorIs(t, c.Err(), test.wait)

				close(release)
				require.ErrorIs(t, c.Wait(), test.wait)
				require.LessOrEqual(t, strings.Count(fmt.Sprint(c.Wait()), "boom"), 1)
				require.True(t, isClosed(c.Dead()))
			})
		})
	}
}

func TestWorkReturningUnwindsOneAtATimeLastFirst(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var order []string // unguarded: the race detector checks "one at a time"
		slow := func(name string) func() {
			return func() {
				<-time.After(time.Second)
				order = append(order, name)
			}
		}
		c, err := lifecycle.Invoke(t.Context(), lifecycle.Plan{Name: "test", Init: []lifecycle.Worker{newWorker(nil, slow("init"))},
			Work: func(ctx context.Context, c *lifecycle.Catacomb) error {
				defer slow("work")()
				nested, err := lifecycle.Invoke(context.WithoutCancel(ctx), lifecycle.Plan{Name: "nested", Work: idle})
				return errors.Join(err,
					c.Go("first", func(ctx context.Context) error { defer slow("go")(); return untilDone(ctx) }),
					c.Defer(func() error { slow("defer")(); return nil }),
					nested.Defer(func() error { slow("nested")(); return nil }), c.Add(nested),
					c.Add(newWorker(context.Canceled, slow("worker"))))
			}})
		require.NoError(t, err)
		require.NoError(t, c.Wait())
		require.Equal(t, []string{"work", "worker", "nested", "defer", "go", "init"}, order)
	})
}

func TestAStragglerIsNamedAndTheOthersStillStop(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		release := make(chan struct{})
		defer close(release)
		hang := func() error { <-release; return errBoom }
		c := invoke(t, func(context.Context, *lifecycle.Catacomb) error { return hang() })
		polite := newWorker(nil, nil)
		require.NoError(t, errors.Join(c.Add(polite), c.Go("stuck", func(context.Context) error { return hang() }),
			c.Add(newWorker(nil, func() { <-release })), c.Defer(hang)))
		began := time.Now()
		err := stop(c)
		require.Equal(t, 4*time.Minute, time.Since(began))
		require.ErrorIs(t, err, lifecycle.ErrStopTimeout)
		for _, name := range []string{"test: Work: did not stop", "test: stuck: did not stop", "*lifecycle_test.worker", "cleanup github.com"} {
			require.ErrorContains(t, err, name)
		}
		require.True(t, isClosed(polite.stopped))
	})
}

func TestEachOfARowOfChildrenGetsItsOwnTimeout(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := invoke(t, idle)
		began := time.Now()
		asked := make(chan time.Duration, 5)
		for i, takes := range []time.Duration{0, 50 * time.Second, 90 * time.Second, 50 * time.Second, 50 * time.Second} {
			require.NoError(t, c.Go(fmt.Sprint("child", i), func(ctx context.Context) error {
				<-ctx.Done()
				asked <- time.Since(began)
				<-time.After(takes)
				return nil
			}))
		}
		require.EqualError(t, stop(c), "test: child2: did not stop within the timeout of 1m0s")
		for _, seconds := range []time.Duration{0, 50, 100, 160, 210} {
			require.Equal(t, seconds*time.Second, <-asked)
		}
	})
}

func TestEveryFailureIsReachableAndTheFirstComesFirst(t *testing.T) {
	second := errors.New("second")
	third := errors.New("third")
	fourth := errors.New("fourth")
	c := invoke(t, idle)
	require.NoError(t, errors.Join(
		c.Defer(func() error { return fourth }),
		c.Add(newWorker(third, nil)),
		c.Go("b", func(ctx context.Context) error {
			return fmt.Errorf("stopping: %w", errors.Join(untilDone(ctx), second))
		}),
		c.Go("a", func(context.Context) error { return errBoom })))
	err := c.Wait()
	require.EqualError(t, err, "test: a: boom\ntest: b: second\ntest: *lifecycle_test.worker: third\n"+strings.Split(err.Error(), "\n")[3])
	for _, want := range []error{errBoom, second, third, fourth} {
		require.ErrorIs(t, err, want)
	}
	require.NotErrorIs(t, err, context.Canceled)

	c.Fail(errors.New("too late"))
	require.Same(t, err, c.Wait())
	require.Same(t, err, c.Err())
}

func TestACancellationThatTheStopDidNotCauseIsAFailure(t *testing.T) {
	c := invoke(t, idle)
	require.NoError(t, c.Go("a", func(context.Context) error { return context.Canceled }))
	require.ErrorIs(t, c.Wait(), context.Canceled)
}

// aggregate combines errors as k8s.io/apimachinery/pkg/util/errors does.
type aggregate []error

func (a aggregate) Error() string        { return errors.Join(a...).Error() }
func (a aggregate) Errors() []error      { return a }
func (a aggregate) Is(target error) bool { return errors.Is(errors.Join(a...), target) }

func TestOnlyTheStopsOwnCancellationIsDropped(t *testing.T) {
	c := invoke(t, func(ctx context.Context, c *lifecycle.Catacomb) error {
		err := c.Go("on Work's context", func(context.Context) error { return untilDone(ctx) })
		c.Kill()
		return fmt.Errorf("closing: %w", aggregate{errBoom, untilDone(ctx), err})
	})
	require.EqualError(t, c.Wait(), "test: boom")
}

func TestANestedStragglerIsNamed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		release := make(chan struct{})
		defer close(release)
		outer := invoke(t, idle)
		inner, err := lifecycle.Invoke(t.Context(), lifecycle.Plan{Name: "inner", Work: idle, StopTimeout: time.Hour})
		require.NoError(t, errors.Join(err, outer.Add(inner),
			inner.Go("stuck", func(context.Context) error { <-release; return nil }), inner.Defer(func() error { return errBoom })))
		require.ErrorIs(t, stop(outer), errBoom)
		require.ErrorContains(t, outer.Wait(), "inner: did not stop within the timeout of 1m0s, waiting for stuck")
	})
}

func TestAParentDeadlineIsACleanStop(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		c, err := lifecycle.Invoke(ctx, lifecycle.Plan{Name: "test", Work: idle})
		require.NoError(t, err)
		require.NoError(t, c.Wait())
	})
}

func TestAfterDyingNothingIsKept(t *testing.T) {
	c := invoke(t, idle)
	c.Kill()
	late := newWorker(errBoom, nil)
	err := c.Add(late)
	require.ErrorIs(t, err, lifecycle.ErrDying)
	require.ErrorIs(t, err, errBoom)
	require.True(t, isClosed(late.stopped))
	ran := false
	require.ErrorIs(t, c.Defer(func() error { ran = true; return nil }), lifecycle.ErrDying)
	require.True(t, ran)
	require.ErrorIs(t, c.Go("late", func(context.Context) error { panic("started") }), lifecycle.ErrDying)
	require.NoError(t, c.Wait())
}

func TestPanicsAndGoexitBecomeErrorsWithAStack(t *testing.T) {
	for name, crash := range map[string]func(){"panic: boom": func() { panic(errBoom) }, "Goexit": runtime.Goexit, "canceled": func() { panic(context.Canceled) }} {
		for place, work := range map[string]func(context.Context, *lifecycle.Catacomb) error{
			"Work": func(context.Context, *lifecycle.Catacomb) error { crash(); return nil },
			"Go": func(_ context.Context, c *lifecycle.Catacomb) error {
				return c.Go("a", func(ctx context.Context) error { <-ctx.Done(); crash(); return nil })
			},
			"Defer": func(_ context.Context, c *lifecycle.Catacomb) error {
				return c.Defer(func() error { crash(); return nil })
			},
			"Kill": func(_ context.Context, c *lifecycle.Catacomb) error { return c.Add(newWorker(nil, crash)) },
		} {
			err := invoke(t, work).Wait()
			require.ErrorContains(t, err, name, place)
			crashed, ok := errors.AsType[*lifecycle.PanicError](err)
			require.True(t, ok)
			require.Contains(t, string(crashed.Stack), "catacomb_test.go")
		}
	}
}

func TestOnFailureRunsOnlyForAFailedSetUp(t *testing.T) {
	for name, test := range map[string]struct {
		finish func(*lifecycle.Catacomb)
		undone bool
	}{
		"failed before Ready":    {func(c *lifecycle.Catacomb) { c.Fail(errBoom) }, true},
		"Ready came too late":    {func(c *lifecycle.Catacomb) { c.Fail(errBoom); c.Ready() }, true},
		"failed after Ready":     {func(c *lifecycle.Catacomb) { c.Ready(); c.Ready(); c.Fail(errBoom) }, false},
		"stopped without a fail": {func(c *lifecycle.Catacomb) { c.Kill() }, false},
	} {
		c := invoke(t, idle)
		runs := 0
		c.OnFailure(func() error { runs++; return nil })
		test.finish(c)
		<-c.Dead()
		require.Equal(t, test.undone, runs == 1, name)
		c.OnFailure(func() error { runs++; return nil })
		require.Equal(t, test.undone, runs == 2, name)
	}
}

func TestWaitReady(t *testing.T) {
	c := invoke(t, idle)
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	require.ErrorIs(t, c.WaitReady(ended), context.Canceled)
	c.Ready()
	require.NoError(t, stop(c))
	require.NoError(t, c.WaitReady(ended))
	require.ErrorIs(t, invoke(t, func(context.Context, *lifecycle.Catacomb) error { return errBoom }).WaitReady(t.Context()), errBoom)
	require.ErrorIs(t, invoke(t, func(context.Context, *lifecycle.Catacomb) error { return nil }).WaitReady(t.Context()), lifecycle.ErrDying)
}

func TestAFailedInvokeNamesTheFieldAndStopsInit(t *testing.T) {
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	for want, plan := range map[string]lifecycle.Plan{
		"Plan.Name":        {Work: idle},
		"Plan.Work":        {Name: "a"},
		"Plan.StopTimeout": {Name: "a", Work: idle, StopTimeout: -1},
		"Plan.Init[0]":     {Name: "a", Work: idle, Init: []lifecycle.Worker{(*worker)(nil)}},
		"context canceled": {Name: "a", Work: idle},
	} {
		ctx := t.Context()
		w := newWorker(errBoom, nil)
		if want == "context canceled" {
			ctx = ended
		}
		plan.Init = append(plan.Init, w)
		_, err := lifecycle.Invoke(ctx, plan)
		require.ErrorContains(t, err, want)
		require.ErrorIs(t, err, errBoom, "it was awaited")
	}
}

func TestACatacombCannotOwnItself(t *testing.T) {
	outer := invoke(t, idle)
	inner := invoke(t, idle)
	require.ErrorContains(t, outer.Add(outer), "would own itself")
	require.ErrorContains(t, outer.Add(struct{ *lifecycle.Catacomb }{outer}), "would own itself")
	require.NoError(t, outer.Add(inner))
	require.ErrorContains(t, inner.Add(outer), "would own itself")
	require.ErrorContains(t, outer.Add(inner), "has an owner already")
	require.Error(t, outer.Add(nil))
	require.False(t, isClosed(outer.Dying()))
	require.NoError(t, stop(outer))
}

func TestAMillionShortLivedChildrenLeaveNothing(t *testing.T) {
	heap := func() uint64 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return stats.HeapAlloc
	}
	c := invoke(t, idle)
	before := heap()
	for range 10_000 {
		var running sync.WaitGroup
		running.Add(100)
		for range 100 {
			if err := c.Go("short", func(context.Context) error { running.Done(); return nil }); err != nil {
				t.Fatal(err)
			}
		}
		running.Wait()
	}
	require.Less(t, heap(), before+4<<20)
	require.NoError(t, stop(c))
}

func TestAChildIsOneLabelledGoroutineAndIsReleased(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := invoke(t, idle)
		w := newWorker(nil, nil)
		synctest.Wait()
		before := runtime.NumGoroutine()
		require.NoError(t, errors.Join(c.Go("listener", untilDone), c.Add(w)))
		synctest.Wait()
		assert.Equal(t, before+2, runtime.NumGoroutine())
		var profile strings.Builder
		require.NoError(t, pprof.Lookup("goroutine").WriteTo(&profile, 1))
		require.Contains(t, profile.String(), `{"catacomb":"test", "child":"listener"}`)

		w.Kill()
		synctest.Wait()
		require.Equal(t, "test: running\n  listener: running", c.Report().String())
		require.NoError(t, stop(c))
	})
}
