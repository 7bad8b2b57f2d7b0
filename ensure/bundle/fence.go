package bundle

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kubekeep/kubekeep/internal/object"
	"github.com/kubekeep/kubekeep/internal/remote"
	"github.com/kubekeep/kubekeep/internal/resource"
)

// errLapsed is why a request under way is cut off when its claim runs out.
var errLapsed = errors.New("the claim on the bundle was not renewed in time")

// fence lets a call's writes through only while its claim is sure to hold. The
// zero value is closed.
type fence struct {
	mu sync.Mutex
	// term ends at expires, and cuts off the requests that are under way.
	term    context.Context
	endTerm context.CancelFunc
	timer   *time.Timer
	expires time.Time
	// failure is why the last renewal failed.
	failure error
	// waived lets writes through with no claim, where nobody can have one.
	waived bool

	// wrote is set once a write may have been stored.
	wrote atomic.Bool
}

// openUntil starts a term, or extends the present one.
func (f *fence) openUntil(expires time.Time) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.timer == nil || !f.timer.Stop() {
		f.term, f.endTerm = context.WithCancel(context.Background())
	}
	f.timer = time.AfterFunc(time.Until(expires), f.endTerm)
	f.expires = expires
	f.failure = nil
}

// close ends the term now, and returns when it would have. Writes then fail with
// cause, if there is one.
func (f *fence) close(cause error) (expires time.Time) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.timer != nil {
		f.timer.Stop()
		f.endTerm()
	}
	expires = f.expires
	f.expires = time.Time{}
	f.failure = cause
	return expires
}

func (f *fence) renewalFailed(err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.failure = err
}

// waive runs writes that need no claim.
func (f *fence) waive(writes func() error) error {
	f.waived = true
	defer func() { f.waived = false }()
	return writes()
}

// currentTerm returns the term, or why there is none. It reads the clock, as a
// process that was paused may get here before its timer fires.
func (f *fence) currentTerm() (context.Context, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	switch {
	case f.waived:
		return context.Background(), nil
	case time.Now().Before(f.expires):
		return f.term, nil
	case errors.Is(f.failure, ErrSuperseded):
		return nil, f.failure
	}
	return nil, fmt.Errorf("%w: %w", errLapsed, cmp.Or(f.failure, context.DeadlineExceeded))
}

// pass makes one write. A dry run needs no claim.
func (f *fence) pass(ctx context.Context, dryRun []string, write func(context.Context) (object.Object, error)) (object.Object, error) {
	if len(dryRun) > 0 {
		return write(ctx)
	}
	term, err := f.currentTerm()
	if err != nil {
		return nil, remote.NotSent(err)
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(term, cancel)()
	obj, err := write(ctx)
	if err == nil || remote.MayBeStored(err) {
		f.wrote.Store(true)
	}
	if err != nil && term.Err() != nil {
		if _, cause := f.currentTerm(); cause != nil {
			err = cause
		}
	}
	return obj, err
}

// fencedClient sends every write through a fence.
type fencedClient struct {
	resource.Client
	fence *fence
}

func (c fencedClient) Create(ctx context.Context, data []byte, opts metav1.CreateOptions) (object.Object, error) {
	return c.fence.pass(ctx, opts.DryRun, func(ctx context.Context) (object.Object, error) {
		return c.Client.Create(ctx, data, opts)
	})
}

func (c fencedClient) Update(ctx context.Context, name string, data []byte, opts metav1.UpdateOptions) (object.Object, error) {
	return c.fence.pass(ctx, opts.DryRun, func(ctx context.Context) (object.Object, error) {
		return c.Client.Update(ctx, name, data, opts)
	})
}

func (c fencedClient) Patch(ctx context.Context, name string, pt types.PatchType, data []byte, opts metav1.PatchOptions) (object.Object, error) {
	return c.fence.pass(ctx, opts.DryRun, func(ctx context.Context) (object.Object, error) {
		return c.Client.Patch(ctx, name, pt, data, opts)
	})
}

func (c fencedClient) Delete(ctx context.Context, name string, opts metav1.DeleteOptions) error {
	_, err := c.fence.pass(ctx, opts.DryRun, func(ctx context.Context) (object.Object, error) {
		return nil, c.Client.Delete(ctx, name, opts)
	})
	return err
}
