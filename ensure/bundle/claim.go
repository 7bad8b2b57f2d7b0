package bundle

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/go-logr/logr"
	"k8s.io/apimachinery/pkg/util/uuid"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/kubekeep/kubekeep/internal/await"
	"github.com/kubekeep/kubekeep/internal/remote"
)

// Errors to test for with errors.Is.
var (
	// ErrBusy means that the context ended while another call was writing to the bundle.
	ErrBusy = errors.New("another call is writing to the bundle")
	// ErrSuperseded means that another call wrote to the bundle after this one. This
	// call has pruned and undone nothing since.
	ErrSuperseded = errors.New("another call has written to the bundle since")
)

const (
	renewEvery = 2 * time.Second
	// claimTerm is how long after it sent a renewal the holder may write.
	claimTerm = 10 * time.Second
	// takeOverAfter is how long another call must see a claim unrenewed. The margin
	// over claimTerm lets the holder's last requests finish.
	takeOverAfter = 15 * time.Second
	// closingTimeout bounds the requests with which a call ends, whose context may be over.
	closingTimeout = 5 * time.Second
)

// claim is a call's sole right to write to a bundle, which it takes in the parent.
type claim struct {
	fence fence
	// token is new for each claim. It stays after the release, when the revision is
	// either it or earlier.
	token, earlier string
	// stopRenewing is nil unless the claim is held. It returns the parent as it is by now.
	stopRenewing func() record
	// forgetting is set if the parent has forgotten runs ahead of the call's deletes.
	forgetting *forgetting
}

func (c *claim) held() bool { return c.stopRenewing != nil }

// taken reports whether the call holds the claim or has held it.
func (c *claim) taken() bool { return c.token != "" }

// seenClaim is what a Cluster remembers of a claim, so that calls with short
// deadlines can outlast one between them.
type seenClaim struct {
	// text is the claim, as first seen at since.
	text  string
	since time.Time
	// abandoned is the token of a call of this Cluster's that ended without a release.
	abandoned string
}

// expired notes the claim in r, and reports whether its holder must have stopped.
func (c *Cluster) expired(id ID, r record) bool {
	seen, _ := c.claims.Get(id)
	if seen.abandoned == r.holder() {
		return true
	}
	if seen.text != r.claim {
		c.claims.Add(id, seenClaim{text: r.claim, since: time.Now()})
		return false
	}
	return time.Since(seen.since) >= takeOverAfter
}

// awaitFree reads the parent until no other call holds the claim. A dry run does
// not wait.
func (op *operation) awaitFree(ctx context.Context) (record, error) {
	delay := wait.Backoff{Duration: 5 * time.Millisecond, Factor: 1.5, Steps: 20, Cap: 500 * time.Millisecond}.DelayFunc()
	for busy := false; ; busy = true {
		r, err := op.parent.read(ctx)
		if err != nil && busy && ctx.Err() != nil {
			return record{}, fmt.Errorf("%w: %w", ErrBusy, await.Reason(ctx))
		}
		if err != nil || r.claim == "" || op.options.dryRun {
			return r, err
		}
		if op.cluster.expired(op.id, r) {
			free := r
			free.claim = ""
			free, err = op.parent.store(ctx, free, nil)
			if err == nil {
				return free, nil
			}
			if !errors.Is(err, errOvertaken) { // only a call that must write needs the parent writable
				return r, nil
			}
		} else if await.Sleep(ctx, delay()) != nil {
			return record{}, fmt.Errorf("%w: %w", ErrBusy, await.Reason(ctx))
		}
	}
}

// takeClaim stores next with a claim. It gives errOvertaken if the parent is no
// longer the version that next came from.
func (op *operation) takeClaim(ctx context.Context, next record) error {
	token := string(uuid.NewUUID())
	earlier := next.revision
	next.revision = token
	next.claim = token + " 0"
	sent := time.Now()
	stored, err := op.parent.store(ctx, next, nil)
	if err != nil {
		if !errors.Is(err, errOvertaken) && remote.MayBeStored(err) {
			op.withdraw(ctx, token, earlier)
		}
		return err
	}
	op.cluster.remains.Remove(op.id)
	op.record = stored
	op.claim.token = token
	op.claim.earlier = earlier
	op.claim.fence.openUntil(sent.Add(claimTerm))

	renewing, stop := context.WithCancel(context.WithoutCancel(ctx))
	latest := make(chan record)
	go func() { latest <- op.renew(renewing, stored) }()
	op.claim.stopRenewing = func() record {
		stop()
		return <-latest
	}
	return nil
}

// withdraw takes back a claim whose write got no answer, so that others need not
// wait it out.
func (op *operation) withdraw(ctx context.Context, token, earlier string) {
	ctx, cancel := closing(ctx)
	defer cancel()
	op.cluster.claims.Add(op.id, seenClaim{abandoned: token})
	if r, err := op.parent.read(ctx); err == nil {
		_, _ = op.amend(ctx, r, token, func(r *record) { // if this fails too, the claim expires
			r.claim = ""
			r.revision = earlier
			op.claim.forgetting.takeBack(r)
		})
	}
}

// renew keeps the claim in r until ctx ends. After an outage the call may write
// again, unless another has taken over.
func (op *operation) renew(ctx context.Context, r record) record {
	token := r.holder()
	ticker := time.NewTicker(renewEvery)
	defer ticker.Stop()
	for renewals := 1; ; renewals++ {
		select {
		case <-ctx.Done():
			return r
		case <-ticker.C:
		}
		expires := time.Now().Add(claimTerm)
		attempt, cancel := context.WithDeadline(ctx, expires)
		renewed, err := op.amend(attempt, r, token, func(r *record) { r.claim = fmt.Sprint(token, " ", renewals) })
		cancel()
		switch {
		case err == nil:
			r = renewed
			op.claim.fence.openUntil(expires)
		case errors.Is(err, ErrSuperseded):
			op.claim.fence.close(ErrSuperseded)
			return r
		default:
			op.claim.fence.renewalFailed(err)
		}
	}
}

// amend changes the parent, last seen as r, provided that token still holds the claim.
func (op *operation) amend(ctx context.Context, r record, token string, change func(*record)) (record, error) {
	const attempts = 8
	var err error
	for range attempts {
		if r.holder() != token {
			return r, ErrSuperseded
		}
		change(&r)
		r, err = op.parent.store(ctx, r, nil)
		if !errors.Is(err, errOvertaken) {
			return r, err
		}
		var readErr error
		if r, readErr = op.parent.read(ctx); readErr != nil {
			return r, readErr
		}
	}
	return r, err
}

// release gives up the claim, if the call holds it, and makes one last change to
// the record, if there is one. It works after ctx has ended.
func (op *operation) release(ctx context.Context, change func(*record)) error {
	c := &op.claim
	if !c.held() {
		return nil
	}
	latest := c.stopRenewing()
	c.stopRenewing = nil
	expires := c.fence.close(nil)

	ctx, cancel := closing(ctx)
	defer cancel()
	wrote := c.fence.wrote.Swap(false)
	forgetting := c.forgetting
	c.forgetting = nil
	var intended record
	released, err := op.amend(ctx, latest, c.token, func(r *record) {
		if wrote {
			r.waiter = ""
		} else {
			r.revision = c.earlier
			forgetting.takeBack(r)
		}
		if op.atRelease != nil {
			op.atRelease(r)
		}
		if wrote {
			forgetting.repeat(r)
		}
		if change != nil {
			change(r)
		}
		r.claim = ""
		intended = *r
	})
	switch {
	case err == nil:
		op.noteRecord(released)
		return nil
	case errors.Is(err, ErrSuperseded) && intended.deleted && !released.exists():
		op.record = released // the parent went with its namespace
		return nil
	case errors.Is(err, ErrSuperseded):
		return err
	}
	op.cluster.claims.Add(op.id, seenClaim{abandoned: c.token})
	if time.Now().After(expires) || intended.deleted {
		return err
	}
	// The work was done under the claim, which will expire by itself. A new webhook
	// of the bundle's may refuse this write until its Pods are up.
	logr.FromContextOrDiscard(ctx).Error(err, "cannot release the claim", "bundle", op.id.String())
	return nil
}

// yield releases the claim for a wait. It leaves word if the call may then write, prune or
// roll back, so that a call with other objects knows to supersede it.
func (op *operation) yield(ctx context.Context) error {
	return op.release(ctx, func(r *record) {
		if op.intent != nil {
			r.waiter = cmp.Or(op.intent(), r.waiter)
		}
	})
}

func closing(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(context.WithoutCancel(ctx), closingTimeout)
}

// checkLatest gives ErrSuperseded if r shows that another call has written since
// this one last read or released the parent.
func (op *operation) checkLatest(r record) error {
	c := &op.claim
	failedRelease := c.taken() && op.record.holder() == c.token
	known := r.revision == op.record.revision || (failedRelease && r.revision == c.earlier)
	sameParent := r.exists() && op.record.exists() && r.stored.UID == op.record.stored.UID
	if !known || !sameParent || r.deleted != op.record.deleted {
		return ErrSuperseded
	}
	return nil
}

// confirm is for a call that does not hold the claim. It gives ErrSuperseded if
// another has written meanwhile.
func (op *operation) confirm(ctx context.Context) error {
	r, err := op.awaitFree(ctx)
	if err == nil {
		err = op.checkLatest(r)
	}
	if err == nil {
		op.record = r
	}
	return err
}

// reclaim takes the claim again, unless the call holds it or needs none.
func (op *operation) reclaim(ctx context.Context) error {
	for !op.claim.held() && !op.claim.fence.waived && !op.options.dryRun {
		err := op.confirm(ctx)
		if err == nil {
			next := op.record
			next.places = next.places.with(op.latePlaces)
			err = op.takeClaim(ctx, next)
		}
		if err != nil && !errors.Is(err, errOvertaken) {
			return err
		}
	}
	return nil
}
