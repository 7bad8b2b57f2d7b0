package admission

import (
	"context"
	"sync"
	"time"
)

// stopGap is the longest pause between the stops of two webhooks that share a drain.
const stopGap = time.Second

// sharedDrain lets the webhooks of a ServeMux, which their owner stops one by one, drain
// once. The whole mux closes connections in the first one's drain, so that time counts for
// all. The zero value is ready to use.
type sharedDrain struct {
	closing closing

	mu sync.Mutex
	// running and stopping count the webhooks.
	running, stopping int
	// began is when the first of the present stops began, and ended when the last stop ended.
	began, ended time.Time
	// unregistered is when a webhook last removed its entries.
	unregistered time.Time
	// silent says that the API server has let one of the present stops time out.
	silent bool
}

// add notes a webhook that has started. Its process is not ending, so earlier stops do not count.
func (d *sharedDrain) add() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.running++
	d.ended = time.Time{}
}

func (d *sharedDrain) isUnderWay() bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.isUnderWayLocked()
}

func (d *sharedDrain) isUnderWayLocked() bool { return d.stopping > 0 || time.Since(d.ended) < stopGap }

// stop has a webhook that was added leave, and waits for what remains of its drain.
func (d *sharedDrain) stop(ctx context.Context, w *Webhook) error {
	first, timeout := d.begin(w.config.Drain)
	defer d.end()
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	err := leaveTogether(ctx, w)
	since := d.left(w, first, ctx.Err() != nil)
	time.Sleep(w.config.Drain - time.Since(since))
	return err
}

// begin reports whether this stop begins a drain, and how long its requests may take.
func (d *sharedDrain) begin(drain time.Duration) (first bool, timeout time.Duration) {
	d.mu.Lock()
	defer d.mu.Unlock()
	first = !d.isUnderWayLocked()
	if first {
		d.began = time.Now()
		d.silent = false
		d.closing.begin(drain)
	}
	d.running--
	d.stopping++
	if d.silent {
		return first, leaveTimeout / 10
	}
	return first, leaveTimeout
}

// left returns when the drain of w counts as having begun. The API server also needs time to
// hear of removed entries. A webhook between the first and the last leaves that wait to the
// last, and stays mounted until then.
func (d *sharedDrain) left(w *Webhook, first, timedOut bool) time.Time {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.silent = d.silent || timedOut
	if w.isUnregistered() {
		d.unregistered = time.Now()
	}
	firstOrLast := first || d.running == 0
	if firstOrLast && d.unregistered.After(d.began) {
		return d.unregistered
	}
	return d.began
}

func (d *sharedDrain) end() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.stopping--
	d.ended = time.Now()
}
