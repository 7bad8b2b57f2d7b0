package leader_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-logr/logr"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/leaderelection"
	"k8s.io/client-go/tools/leaderelection/resourcelock"

	"github.com/kubekeep/kubekeep/lifecycle"
	"github.com/kubekeep/kubekeep/lifecycle/leader"
)

func TestTheLeaseIsKeptUntilWorkHasReturnedAndThenReleased(t *testing.T) {
	for _, stopTime := range []time.Duration{45 * time.Second, 10 * time.Minute} {
		bubble(t, func(t *testing.T, e *election) {
			a := e.start(e.lock("a"), stopTime)
			b := e.start(e.lock("b"), 0)
			a.worker.Kill()
			pass(stopTime - time.Second)
			require.Equal(t, "stopping", a.state.Load())
			require.Equal(t, "a", e.holder())
			pass(4 * time.Second)
			require.Equal(t, "working", b.state.Load())
		})
	}
}

func TestWorkIsCancelledAtTheDeadlineWhileRequestsHang(t *testing.T) {
	for _, fault := range []fault{unanswered, repliesLost, repliesLate} {
		bubble(t, func(t *testing.T, e *election) {
			a := e.start(e.lock("a"), 45*time.Second)
			b := e.start(e.lock("b"), 0)
			a.lock.fault.Store(fault)
			pass(10*time.Second - time.Millisecond)
			require.Equal(t, "working", a.state.Load())
			pass(time.Millisecond)
			require.Equal(t, "stopping", a.state.Load())
			a.lock.fault.Store(unanswered)
			pass(2 * time.Minute)
			require.Equal(t, "working", b.state.Load())
		})
	}
}

func TestOneLostReplyDoesNotEndTheTerm(t *testing.T) {
	bubble(t, func(t *testing.T, e *election) {
		a := e.start(e.lock("a"), 0)
		a.lock.fault.Store(repliesLost)
		pass(3 * time.Second)
		a.lock.fault.Store(healthy)
		pass(time.Minute)
		require.Equal(t, "working", a.state.Load())
		require.EqualValues(t, 1, a.terms.Load())
	})
}

func TestAfterALossItRenewsButStandsAgainOnlyOnceWorkHasReturned(t *testing.T) {
	bubble(t, func(t *testing.T, e *election) {
		var overruns atomic.Int32
		a := e.start(e.lock("a"), 5*time.Minute, leader.OnOverrun(func() { overruns.Add(1) }))
		b := e.start(e.lock("b"), 0)
		a.lock.fault.Store(unanswered)
		pass(20 * time.Second)
		a.lock.fault.Store(healthy)
		pass(4 * time.Minute)
		require.Equal(t, "stopping", a.state.Load())
		require.Zero(t, b.terms.Load())
		b.worker.Kill()
		pass(time.Minute)
		require.EqualValues(t, 2, a.terms.Load())
		require.Zero(t, overruns.Load())
	})
}

func TestAnOverrunIsReportedBeforeTheLeaseExpires(t *testing.T) {
	bubble(t, func(t *testing.T, e *election) {
		var overruns atomic.Int32
		a := e.start(e.lock("a"), time.Hour, leader.OnOverrun(func() { overruns.Add(1) }))
		a.lock.fault.Store(unanswered)
		pass(58 * time.Second)
		require.Zero(t, overruns.Load())
		pass(time.Second)
		require.EqualValues(t, 1, overruns.Load())
	})
}

func TestAnElectionWhoseReplyIsLateStartsNoWork(t *testing.T) {
	bubble(t, func(t *testing.T, e *election) {
		lock := e.lock("a")
		lock.fault.Store(repliesLate)
		a := e.start(lock, time.Second)
		b := e.start(e.lock("b"), 0)
		pass(2 * lateBy)
		require.Zero(t, a.terms.Load())
		require.Equal(t, "working", b.state.Load())
	})
}

func TestAnElectionThatIsCutShortIsReleased(t *testing.T) {
	bubble(t, func(t *testing.T, e *election) {
		lock := e.lock("a")
		lock.fault.Store(repliesLost)
		a := e.start(lock, 0)
		require.Equal(t, "a", e.holder())
		a.worker.Kill()
		require.NoError(t, a.worker.Wait())
		require.Empty(t, e.holder())
	})
}

func TestALeaseThatIsTakenAwayEndsTheTermAndIsLeftAlone(t *testing.T) {
	bubble(t, func(t *testing.T, e *election) {
		causes := make(chan error, 1)
		e.launch(&replica{}, func(ctx context.Context) error {
			return leader.Run(ctx, e.lock("a"), func(ctx context.Context) error {
				<-ctx.Done()
				causes <- context.Cause(ctx)
				<-time.After(20 * time.Second)
				return nil
			})
		})
		thief := e.lock("thief")
		record, _, err := thief.Get(t.Context())
		require.NoError(t, err)
		record.HolderIdentity = "thief"
		require.NoError(t, thief.Update(t.Context(), *record))
		pass(2 * time.Second)
		require.Len(t, causes, 1)
		require.ErrorIs(t, <-causes, leader.ErrLost)
		pass(50 * time.Second)
		require.Equal(t, "thief", e.holder())
	})
}

func TestADeletedLeaseStaysWithItsHolder(t *testing.T) {
	bubble(t, func(t *testing.T, e *election) {
		a := e.start(e.lock("a"), 45*time.Second)
		e.start(e.lock("b"), 0, leader.RetryPeriod(100*time.Millisecond))
		require.NoError(t, e.client.Leases("shop").Delete(t.Context(), "leader", metav1.DeleteOptions{}))
		pass(2 * time.Minute)
		require.Equal(t, "a", e.holder())
		require.EqualValues(t, 1, a.terms.Load())
	})
}

func TestTwoProcessesWithOneIdentityTakeTurns(t *testing.T) {
	bubble(t, func(t *testing.T, e *election) {
		first := e.start(e.lock("a"), 45*time.Second)
		second := e.start(e.lock("a"), 0)
		pass(2 * time.Minute)
		require.Zero(t, second.terms.Load())
		first.worker.Kill()
		pass(50 * time.Second)
		require.Equal(t, "working", second.state.Load())
	})
}

func TestWorkThatEndsByItselfEndsRunAndFreesTheLease(t *testing.T) {
	boom := errors.New("boom")
	for _, test := range []struct {
		work lifecycle.Runnable
		want error
	}{
		{func(context.Context) error { return nil }, nil},
		{func(context.Context) error { return boom }, boom},
		{func(context.Context) error { panic(boom) }, boom},
	} {
		bubble(t, func(t *testing.T, e *election) {
			require.ErrorIs(t, leader.Run(t.Context(), e.lock("a"), test.work), test.want)
			require.Empty(t, e.holder())
		})
	}
}

func TestItSharesALeaseWithClientGo(t *testing.T) {
	bubble(t, func(t *testing.T, e *election) {
		a := e.start(e.lock("a"), 45*time.Second)
		peer := &replica{}
		work := e.work(peer, 0)
		elector, err := leaderelection.NewLeaderElector(leaderelection.LeaderElectionConfig{
			Lock: e.lock("peer"), LeaseDuration: 15 * time.Second, RenewDeadline: 10 * time.Second, RetryPeriod: 2 * time.Second,
			Callbacks: leaderelection.LeaderCallbacks{
				OnStartedLeading: func(ctx context.Context) { _ = work(ctx) },
				OnStoppedLeading: func() {},
			},
		})
		require.NoError(t, err)
		e.launch(peer, func(ctx context.Context) error {
			elector.Run(logr.NewContext(ctx, logr.Discard()))
			return nil
		})

		a.lock.fault.Store(unanswered)
		pass(70 * time.Second)
		require.Equal(t, "working", peer.state.Load())
		a.lock.fault.Store(healthy)
		pass(5 * time.Minute)
		require.Equal(t, "peer", e.holder())
		peer.worker.Kill()
		pass(21 * time.Second) // its duration counts, not ours
		require.Equal(t, "working", a.state.Load())
	})
}

func TestNoFaultsPutTwoAtWork(t *testing.T) {
	var terms int32
	for seed := range uint64(25) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			bubble(t, func(t *testing.T, e *election) {
				random := rand.New(rand.NewPCG(seed, 0))
				upTo := func(d time.Duration) time.Duration { return time.Duration(random.Int64N(int64(d))) }
				start := func(i int) *replica { return e.start(e.lock(fmt.Sprint(i)), upTo(49*time.Second)) }
				replicas := []*replica{start(0), start(1), start(2)}
				for range 30 {
					i := random.IntN(len(replicas))
					if random.IntN(5) == 0 {
						terms += replicas[i].terms.Load()
						replicas[i].worker.Kill()
						replicas[i] = start(i)
					} else {
						replicas[i].lock.fault.Store(random.Int32N(faultCount))
					}
					pass(upTo(40 * time.Second))
				}
				for _, r := range replicas {
					r.lock.fault.Store(healthy)
				}
				pass(4 * time.Minute)
				require.EqualValues(t, 1, e.atWork.Load(), "once the network has healed")
			})
		})
	}
	require.Greater(t, terms, int32(25), "leadership hardly moved")
}

func TestRunNamesTheBadArgument(t *testing.T) {
	bubble(t, func(t *testing.T, e *election) {
		work := func(context.Context) error { return nil }
		require.ErrorContains(t, leader.Run(t.Context(), nil, work), "the lock is nil")
		require.ErrorContains(t, leader.Run(t.Context(), e.lock(""), work), "identity is empty")
		require.ErrorContains(t, leader.Run(t.Context(), e.lock("a"), nil), "work is nil")
		for want, lease := range map[string]metav1.ObjectMeta{`namespace ""`: {Name: "a"}, `name "My_Lock"`: {Namespace: "a", Name: "My_Lock"}} {
			lock := &resourcelock.LeaseLock{LeaseMeta: lease, LockConfig: resourcelock.ResourceLockConfig{Identity: "a"}}
			require.ErrorContains(t, leader.Run(t.Context(), lock, work), want)
		}
		for want, option := range map[string]leader.Option{
			"RetryPeriod is not positive": leader.RetryPeriod(0),
			"RenewDeadline is not longer": leader.RenewDeadline(time.Second),
			"whole number of seconds":     leader.LeaseDuration(20500 * time.Millisecond),
			"LeaseDuration is not more":   leader.LeaseDuration(11 * time.Second),
			"OnOverrun":                   leader.OnOverrun(nil),
		} {
			require.ErrorContains(t, leader.Run(t.Context(), e.lock("a"), work, option), want)
		}
	})
}
