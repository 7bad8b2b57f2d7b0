package admission

import (
	"context"
	"net/http"
	"slices"
	"sync"
	"time"
)

// stopGap is the longest pause between the stops of two webhooks that share a drain.
const stopGap = time.Second

// drain is the time for which stopped webhooks serve on, for callers that have not yet heard:
// of the Pod's end, or of an entry that was removed just now. The webhooks of a ServeMux share
// one, also if their owner stops them one by one. The whole mux closes connections in the
// first one's drain, so that time counts for all. The zero value is ready to use.
type drain struct {
	closing closing

	mu sync.Mutex
	// running counts the webhooks from Start, and stopping the stops under way.
	running, stopping int
	// began is when the first of the present stops began, and ended when the last stop ended.
	began, ended time.Time
	// unregistered is when a webhook last removed its entries.
	unregistered time.Time
	// silent says that the API server has let one of the present stops time out.
	silent bool
}

// add notes a webhook that has started. Its process is not ending, so earlier stops do not count.
func (d *drain) add() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.running++
	d.ended = time.Time{}
}

func (d *drain) remove() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.running--
}

func (d *drain) closeIfDue(w http.ResponseWriter) {
	if d.closing.hasBegun() && d.isUnderWay() {
		d.closing.closeIfDue(w)
	}
}

func (d *drain) isUnderWay() bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.isUnderWayLocked()
}

func (d *drain) isUnderWayLocked() bool { return d.stopping > 0 || time.Since(d.ended) < stopGap }

// stop has the webhooks leave together, and waits for what remains of the period.
func (d *drain) stop(ctx context.Context, period time.Duration, webhooks ...*Webhook) error {
	first, timeout := d.begin(period)
	defer d.end()
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	err := leaveTogether(ctx, webhooks...)
	since := d.left(webhooks, first, ctx.Err() != nil)
	neverCalled := len(webhooks) > 0 && !slices.ContainsFunc(webhooks, (*Webhook).wasRegistered)
	if !neverCalled {
		time.Sleep(period - time.Since(since))
	}
	return err
}

// begin reports whether this stop begins a drain, and how long its requests may take.
func (d *drain) begin(period time.Duration) (first bool, timeout time.Duration) {
	d.mu.Lock()
	defer d.mu.Unlock()
	first = !d.isUnderWayLocked()
	if first {
		d.began = time.Now()
		d.silent = false
		d.closing.begin(period)
	}
	d.stopping++
	if d.silent {
		return first, leaveTimeout / 10
	}
	return first, leaveTimeout
}

// left returns when the drain of these webhooks counts as having begun. The API server also
// needs time to hear of removed entries. A webhook between the first and the last leaves that
// wait to the last, and stays mounted until then.
func (d *drain) left(webhooks []*Webhook, first, timedOut bool) time.Time {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.silent = d.silent || timedOut
	if slices.ContainsFunc(webhooks, (*Webhook).isUnregistered) {
		d.unregistered = time.Now()
	}
	firstOrLast := first || d.running == 0
	if firstOrLast && d.unregistered.After(d.began) {
		return d.unregistered
	}
	return d.began
}

func (d *drain) end() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.stopping--
	d.ended = time.Now()
}
