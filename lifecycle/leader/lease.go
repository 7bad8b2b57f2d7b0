package leader

import (
	"context"
	"fmt"
	"reflect"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/leaderelection/resourcelock"
	"k8s.io/client-go/util/retry"
)

type record = resourcelock.LeaderElectionRecord

// lease is one candidate's view of the Lease. The lock makes each update
// conditional on the version that it last read or wrote. Only one goroutine uses it.
type lease struct {
	lock           resourcelock.Interface
	duration       time.Duration
	requestTimeout time.Duration

	// last is the record last read or written. It stays if the Lease is deleted.
	last    record
	missing bool
	// changedAt is when a change was last noticed. Expiry counts from it, since
	// the times in a record are by another machine's clock.
	changedAt time.Time

	// claim is the record with which we took the Lease, or may have if the reply was lost.
	claim *record
	// renewedAt is when the last successful write was sent, which is before any rival saw it.
	renewedAt time.Time
}

// acquire takes the Lease if it is free, has expired or is ours already.
func (l *lease) acquire(ctx context.Context) (acquired bool, err error) {
	if err := l.read(ctx); err != nil {
		return false, err
	}
	if !l.ours() {
		l.claim = nil
		if l.held() {
			return false, nil
		}
		l.claim = l.newClaim()
	}
	err = l.writeClaim(ctx)
	if apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) {
		if !l.ours() {
			l.claim = nil // the winner may have our identity, and the same second
		}
		return false, nil
	}
	return err == nil, err
}

// renew returns ErrLost if the Lease is no longer ours.
func (l *lease) renew(ctx context.Context) error {
	err := l.writeClaim(ctx)
	outdated := apierrors.IsConflict(err) || apierrors.IsNotFound(err) || apierrors.IsAlreadyExists(err)
	if !outdated {
		return err
	}
	if err := l.read(ctx); err != nil {
		return err
	}
	if !l.ours() {
		return fmt.Errorf("%w: its holder is now %q", ErrLost, l.last.HolderIdentity)
	}
	return l.writeClaim(ctx)
}

// release frees the Lease if it is ours.
func (l *lease) release(ctx context.Context) error {
	if l.claim == nil {
		return nil
	}
	return retry.RetryOnConflict(retry.DefaultRetry, func() error {
		if err := l.read(ctx); err != nil {
			return err
		}
		if !l.ours() {
			return nil
		}
		now := metav1.Now()
		// The server refuses a duration of zero.
		return l.write(ctx, record{LeaseDurationSeconds: 1, AcquireTime: now, RenewTime: now, LeaderTransitions: l.last.LeaderTransitions})
	})
}

// ours looks at more than the identity, which another process may have too, and
// that one may still be at work.
func (l *lease) ours() bool {
	return l.claim != nil &&
		l.last.HolderIdentity == l.claim.HolderIdentity &&
		l.last.LeaderTransitions == l.claim.LeaderTransitions &&
		l.last.AcquireTime.Unix() == l.claim.AcquireTime.Unix()
}

// held goes by the holder's duration and not ours: the holder chose it to cover its stop.
func (l *lease) held() bool {
	duration := time.Duration(l.last.LeaseDurationSeconds) * time.Second
	return l.last.HolderIdentity != "" && time.Since(l.changedAt) < duration
}

func (l *lease) newClaim() *record {
	claim := &record{
		HolderIdentity:       l.lock.Identity(),
		LeaseDurationSeconds: int(l.duration / time.Second),
		AcquireTime:          metav1.Now(),
	}
	if !l.missing {
		claim.LeaderTransitions = l.last.LeaderTransitions + 1
	}
	return claim
}

func (l *lease) read(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, l.requestTimeout)
	defer cancel()
	live, _, err := l.lock.Get(ctx)
	missing := apierrors.IsNotFound(err)
	if missing {
		live = &l.last // deleting a Lease does not stop its holder
	} else if err != nil {
		return fmt.Errorf("read: %w", err)
	}
	if missing != l.missing || !reflect.DeepEqual(*live, l.last) {
		l.changedAt = time.Now()
	}
	l.last = *live
	l.missing = missing
	return nil
}

func (l *lease) writeClaim(ctx context.Context) error {
	sent := time.Now()
	renewal := *l.claim
	renewal.RenewTime = metav1.NewTime(sent)
	if err := l.write(ctx, renewal); err != nil {
		return err
	}
	l.renewedAt = sent
	return nil
}

func (l *lease) write(ctx context.Context, r record) error {
	ctx, cancel := context.WithTimeout(ctx, l.requestTimeout)
	defer cancel()
	send := l.lock.Update
	if l.missing {
		send = l.lock.Create
	}
	if err := send(ctx, r); err != nil {
		return fmt.Errorf("write: %w", err)
	}
	l.last = r
	l.missing = false
	l.changedAt = time.Now()
	return nil
}
