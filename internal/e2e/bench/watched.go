package main

import (
	"context"
	"net/http"
	"runtime"
	"strings"
	"sync/atomic"
	"time"

	"k8s.io/client-go/rest"

	"github.com/kubekeep/kubekeep/ensure"
	"github.com/kubekeep/kubekeep/ensure/bundle"
	"github.com/kubekeep/kubekeep/internal/e2e/controlplane"
)

// counter counts our requests, apart from the watches and Events.
type counter struct{ requests atomic.Int64 }

func (c *counter) config(plane *controlplane.Plane) *rest.Config {
	return plane.Through(func(r *http.Request, next http.RoundTripper) (*http.Response, error) {
		if !r.URL.Query().Has("watch") && !strings.HasPrefix(r.URL.Path, "/apis/events.k8s.io/") {
			c.requests.Add(1)
		}
		return next.RoundTrip(r)
	})
}

// watcher is a watched Cluster whose requests are counted.
type watcher struct {
	counter
	ctx     context.Context
	cluster *bundle.Cluster
}

func (s *runner) watcher(ctx context.Context, namespaces ...string) *watcher {
	w := &watcher{ctx: ctx}
	w.cluster = must(bundle.Connect(w.config(s.plane()))).Watch(ctx, namespaces...)
	return w
}

// ensure returns how many of the objects it had to write.
func (w *watcher) ensure(id bundle.ID, objects []ensure.Object) int {
	report, _, err := bundle.Ensure(w.ctx, w.cluster, id, objects, bundle.Prune())
	return written(report, err)
}

func written(report bundle.Report, err error) int {
	check(err)
	return len(report.Changes) - report.Count(ensure.Unchanged)
}

// settle repeats work until the watches have caught up. If they never do, the row
// shows its requests.
func (c *counter) settle(work func()) {
	for range 10 {
		before := c.requests.Load()
		work()
		if c.requests.Load() == before {
			return
		}
		time.Sleep(listPause)
	}
}

// compareIdle is compare for work that must also make no request.
func (s *runner) compareIdle(work string, target float64, c *counter, contenders ...contender) {
	before := c.requests.Load()
	s.compare(work, target, contenders...)
	s.noteRequests(c.requests.Load() - before)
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
