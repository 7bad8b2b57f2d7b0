package leader_test

import (
	"context"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	coordinationv1 "k8s.io/client-go/kubernetes/typed/coordination/v1"
	"k8s.io/client-go/tools/leaderelection/resourcelock"

	"github.com/kubekeep/kubekeep/ensure/ensuretest"
	"github.com/kubekeep/kubekeep/lifecycle"
	"github.com/kubekeep/kubekeep/lifecycle/leader"
)

// fault is what the network does to one replica's requests.
type fault = int32

const (
	healthy fault = iota
	unanswered
	// repliesLost lets writes arrive, and answers only reads.
	repliesLost
	// repliesLate answers after lateBy, whatever the request's context says.
	repliesLate
	faultCount
)

const lateBy = 70 * time.Second

type faultyLock struct {
	resourcelock.Interface
	fault atomic.Int32
}

func (l *faultyLock) send(ctx context.Context, isWrite bool, request func() error) error {
	fault := l.fault.Load()
	if fault != unanswered {
		err := request()
		if !isWrite || fault == healthy {
			return err
		}
		if fault == repliesLate {
			<-time.After(lateBy)
			return err
		}
	}
	<-ctx.Done()
	return ctx.Err()
}

func (l *faultyLock) Get(ctx context.Context) (record *resourcelock.LeaderElectionRecord, raw []byte, err error) {
	err = l.send(ctx, false, func() error {
		record, raw, err = l.Interface.Get(ctx)
		return err
	})
	return record, raw, err
}

func (l *faultyLock) Create(ctx context.Context, r resourcelock.LeaderElectionRecord) error {
	return l.send(ctx, true, func() error { return l.Interface.Create(ctx, r) })
}

// Update leaves the lock's version as it was if the reply is lost, as a real lock does.
func (l *faultyLock) Update(ctx context.Context, r resourcelock.LeaderElectionRecord) error {
	lock := l.Interface.(*resourcelock.LeaseLock)
	before := *lock
	err := l.send(ctx, true, func() error { return lock.Update(ctx, r) })
	if err != nil {
		*lock = before
	}
	return err
}

// election fails its test whenever two replicas are at work.
type election struct {
	t      *testing.T
	client coordinationv1.CoordinationV1Interface
	atWork atomic.Int32
}

func bubble(t *testing.T, test func(*testing.T, *election)) {
	synctest.Test(t, func(t *testing.T) {
		test(t, &election{t: t, client: ensuretest.New().Client.CoordinationV1()})
	})
}

func (e *election) lock(identity string) *faultyLock {
	return &faultyLock{Interface: &resourcelock.LeaseLock{
		Client:     e.client,
		LeaseMeta:  metav1.ObjectMeta{Namespace: "shop", Name: "leader"},
		LockConfig: resourcelock.ResourceLockConfig{Identity: identity},
	}}
}

func (e *election) holder() string {
	record, _, err := e.lock("reader").Get(e.t.Context())
	require.NoError(e.t, err)
	return record.HolderIdentity
}

type replica struct {
	lock   *faultyLock
	worker lifecycle.Worker
	terms  atomic.Int32
	// state is "idle", "working" or "stopping".
	state atomic.Value
}

// work takes stopTime to return once it is cancelled.
func (e *election) work(r *replica, stopTime time.Duration) lifecycle.Runnable {
	r.state.Store("idle")
	return func(ctx context.Context) error {
		assert.EqualValues(e.t, 1, e.atWork.Add(1), "replicas at work")
		defer e.atWork.Add(-1)
		r.terms.Add(1)
		r.state.Store("working")
		<-ctx.Done()
		r.state.Store("stopping")
		<-time.After(stopTime)
		r.state.Store("idle")
		return ctx.Err()
	}
}

func (e *election) start(lock *faultyLock, stopTime time.Duration, opts ...leader.Option) *replica {
	r := &replica{lock: lock}
	work := e.work(r, stopTime)
	e.launch(r, func(ctx context.Context) error { return leader.Run(ctx, lock, work, opts...) })
	return r
}

func (e *election) launch(r *replica, run lifecycle.Runnable) {
	r.worker = lifecycle.FromRunnable(e.t.Context(), "replica", run)
	e.t.Cleanup(func() {
		r.worker.Kill()
		assert.NoError(e.t, r.worker.Wait())
	})
	synctest.Wait()
}

// pass moves the bubble's clock.
func pass(d time.Duration) {
	<-time.After(d)
	synctest.Wait()
}
