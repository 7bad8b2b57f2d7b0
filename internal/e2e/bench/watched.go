package main

import (
	"context"
	"fmt"
	"net/http"
	"runtime"
	"sync/atomic"
	"time"

	"github.com/kubekeep/kubekeep/ensure"
	"github.com/kubekeep/kubekeep/ensure/bundle"
)

// watcher is a watched Cluster whose requests are counted, apart from the watches.
type watcher struct {
	ctx      context.Context
	cluster  *bundle.Cluster
	requests atomic.Int64
}

func (s *runner) watcher(ctx context.Context, namespaces ...string) *watcher {
	w := &watcher{ctx: ctx}
	config := s.plane().Through(func(r *http.Request, next http.RoundTripper) (*http.Response, error) {
		if !r.URL.Query().Has("watch") {
			w.requests.Add(1)
		}
		return next.RoundTrip(r)
	})
	w.cluster = must(bundle.Connect(config)).Watch(ctx, namespaces...)
	return w
}

// ensure returns how many of the objects it had to write.
func (w *watcher) ensure(id bundle.ID, objects []ensure.Object) int {
	report, _, err := bundle.Ensure(w.ctx, w.cluster, id, objects, bundle.Prune())
	check(err)
	return len(objects) - report.Count(ensure.Unchanged)
}

// settle repeats work until the watches have caught up. If they never do, the row
// shows its requests.
func (w *watcher) settle(work func()) {
	for range 10 {
		before := w.requests.Load()
		work()
		if w.requests.Load() == before {
			return
		}
		time.Sleep(listPause)
	}
}

// compareIdle is compare for work that must also make no request.
func (s *runner) compareIdle(work string, target float64, w *watcher, contenders ...contender) {
	before := w.requests.Load()
	s.compare(work, target, contenders...)
	requests := w.requests.Load() - before
	last := &s.rows[len(s.rows)-1]
	last.ours += fmt.Sprintf(", %d requests", requests)
	last.missed = requests > 0
}

// heapOf returns the megabytes that stay in use after start. The caller must still
// hold what start made.
func heapOf(start func()) float64 {
	inUse := func() float64 {
		runtime.GC()
		runtime.GC() // the first only sets aside what is in a sync.Pool
		var stats runtime.MemStats
		runtime.ReadMemStats(&stats)
		return float64(stats.HeapAlloc) / 1e6
	}
	before := inUse()
	start()
	return inUse() - before
}
