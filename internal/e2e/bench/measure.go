package main

import (
	"cmp"
	"context"
	"fmt"
	"runtime"
	"runtime/debug"
	"runtime/pprof"
	"slices"
	"strings"
	"syscall"
	"time"
)

// contender is one way to do a piece of work.
type contender struct {
	name string
	run  func()
	// before, if set, prepares each run and is not timed.
	before func()
	// per is how many operations one run makes; zero means one.
	per float64
	// reference marks a contender that is no peer, and always gets its turns.
	reference bool
}

// timing is a contender's median time for one operation.
type timing struct {
	name string
	each float64 // nanoseconds
}

func (t timing) String() string {
	for _, unit := range []struct {
		size float64
		name string
	}{{1e9, "s"}, {1e6, "ms"}, {1e3, "µs"}} {
		if t.each >= unit.size {
			return fmt.Sprintf("%.3g %s", t.each/unit.size, unit.name)
		}
	}
	return fmt.Sprintf("%.3g ns", t.each)
}

// listPause keeps a contender's LIST from being held up by the one before it.
// After a write, the API server lets each kind's cache catch up ten times a second.
const listPause = 100 * time.Millisecond

// cost is time by the clock, and this process's share of it on all cores.
type cost struct{ wall, cpu time.Duration }

func cpuTime() time.Duration {
	var usage syscall.Rusage
	check(syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

// sample runs c n times and returns the time that they took.
func (c contender) sample(ctx context.Context, n int) (took cost) {
	check(ctx.Err())
	if c.before != nil {
		c.before()
		runtime.GC()
		time.Sleep(listPause)
	}
	pprof.Do(ctx, pprof.Labels("contender", c.name), func(context.Context) {
		start := time.Now()
		cpu := cpuTime()
		for range n {
			c.run()
		}
		took = cost{time.Since(start), cpuTime() - cpu}
	})
	return took
}

// race times the contenders in turns, so that a slow spell of the machine hits
// them all. Each turn is a batch long enough to include its garbage collection.
func (s *runner) race(work string, contenders ...contender) []timing {
	const minTurns, maxTurns = 3, 21
	batches := make([]int, len(contenders))
	samples := make([][]float64, len(contenders))
	spent := make([]cost, len(contenders))
	for i, c := range contenders {
		batches[i] = s.batchSize(c, s.budget/maxTurns/2)
	}
	deadline := time.Now().Add((2*s.budget + maxTurns*listPause/2) * time.Duration(len(contenders)))
	for turn := range maxTurns {
		if turn >= minTurns && time.Now().After(deadline) {
			break
		}
		for offset := range contenders {
			i := (turn + offset) % len(contenders)
			c := contenders[i]
			if turn > 0 && outclassed(contenders, samples, i) {
				continue
			}
			took := c.sample(s.ctx, batches[i])
			spent[i] = cost{spent[i].wall + took.wall, spent[i].cpu + took.cpu}
			samples[i] = append(samples[i], float64(took.wall)/float64(batches[i])/cmp.Or(c.per, 1))
		}
	}
	fmt.Print(work, ":")
	timings := make([]timing, len(contenders))
	for i, c := range contenders {
		slices.Sort(samples[i])
		n := len(samples[i])
		timings[i] = timing{c.name, (samples[i][(n-1)/2] + samples[i][n/2]) / 2}
		fmt.Printf("  %s %s (%.0f%% CPU);", c.name, timings[i], 100*float64(spent[i].cpu)/float64(spent[i].wall))
	}
	fmt.Println()
	return timings
}

// batchSize warms a contender up, and returns how many runs take at least that long and
// include some garbage collections. With fewer, a turn's time depends on where one falls.
func (s *runner) batchSize(c contender, least time.Duration) int {
	const collections, longEnough = 3, 100 * time.Millisecond
	if c.before != nil {
		return 1
	}
	c.sample(s.ctx, 1) // the first run may wait for a cache
	for size := 1; ; size *= 2 {
		before := collectionsSoFar()
		took := c.sample(s.ctx, size).wall
		collected := collectionsSoFar()-before >= collections
		if took >= least && (collected || took >= longEnough) {
			return size
		}
	}
}

func collectionsSoFar() int64 {
	var stats debug.GCStats
	debug.ReadGCStats(&stats)
	return stats.NumGC
}

// outclassed reports whether a peer is so slow, and so far behind another, that
// more turns would not change the result.
func outclassed(contenders []contender, samples [][]float64, i int) bool {
	isPeer := func(i int) bool {
		return !contenders[i].reference && !strings.HasPrefix(contenders[i].name, "kubekeep")
	}
	own := slices.Min(samples[i])
	for other := range contenders {
		if own > 250e6 && isPeer(i) && isPeer(other) && 2*slices.Min(samples[other]) < own {
			return true
		}
	}
	return false
}
