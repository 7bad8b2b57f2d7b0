package main

import (
	"context"
	"sync"

	"github.com/oklog/run"
	"golang.org/x/sync/errgroup"

	"github.com/kubekeep/kubekeep/lifecycle"
)

// catacombOf returns a catacomb whose n children are all running.
func catacombOf(ctx context.Context, n int) *lifecycle.Catacomb {
	c := must(lifecycle.Invoke(ctx, lifecycle.Plan{Name: "bench", Work: func(ctx context.Context, _ *lifecycle.Catacomb) error {
		<-ctx.Done()
		return nil
	}}))
	startAll(n, func(child func(context.Context) error) { check(c.Go("child", child)) })
	return c
}

// startAll returns once each of n children runs.
func startAll(n int, start func(child func(context.Context) error)) {
	var started sync.WaitGroup
	started.Add(n)
	for range n {
		start(func(ctx context.Context) error {
			started.Done()
			<-ctx.Done()
			return nil
		})
	}
	started.Wait()
}

func benchLifecycle(s *runner) {
	const children = 10_000
	if work := "catacomb, 10,000 children started and stopped"; s.all && s.filter.MatchString(work) {
		t := s.race(work,
			contender{name: "kubekeep", run: func() {
				c := catacombOf(s.ctx, children)
				c.Kill()
				check(c.Wait())
			}},
			contender{name: "errgroup", run: func() {
				ctx, cancel := context.WithCancel(s.ctx)
				group, ctx := errgroup.WithContext(ctx)
				startAll(children, func(child func(context.Context) error) { group.Go(func() error { return child(ctx) }) })
				cancel()
				check(group.Wait())
			}},
			contender{name: "oklog/run", run: func() {
				var group run.Group
				var started sync.WaitGroup
				started.Add(children)
				for range children {
					ctx, cancel := context.WithCancel(context.Background())
					group.Add(func() error { started.Done(); <-ctx.Done(); return nil }, func(error) { cancel() })
				}
				group.Add(func() error { started.Wait(); return nil }, func(error) {})
				check(group.Run())
			}})
		s.report(work, 0, t[0], t[1:]...)
	}
	if work := "catacomb, add and release a child among 100,000"; s.filter.MatchString(work) {
		among := func(name string, n int) (contender, *lifecycle.Catacomb) {
			c := catacombOf(s.ctx, n)
			ran := make(chan struct{})
			return contender{name: name, run: func() {
				check(c.Go("short", func(context.Context) error { ran <- struct{}{}; return nil }))
				<-ran
			}}, c
		}
		many, large := among("kubekeep", 100_000)
		few, small := among("among 10", 10)
		s.compare(work, 0.8, many, few)
		large.Kill()
		small.Kill()
		check(large.Wait(), small.Wait())
	}
}
