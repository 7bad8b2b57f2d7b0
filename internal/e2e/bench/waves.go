package main

import (
	"fmt"

	"github.com/kubekeep/kubekeep/ensure"
	"github.com/kubekeep/kubekeep/ensure/bundle"
)

// benchWaves shows what waves add to a call that has nothing to do.
func benchWaves(s *runner) {
	const size = 2000
	for _, count := range []int{4, size} {
		work := fmt.Sprintf("2,000 ConfigMaps, nothing changed: %d waves", count)
		if !s.filter.MatchString(work) {
			continue
		}
		var objects []ensure.Object
		waves := map[ensure.Object]int{}
		for i := range size {
			objects = append(objects, configMap(fmt.Sprint("a", i), 4, 32))
			waves[objects[i]] = i % count
		}
		installed := func(name string, opts ...bundle.Option) contender {
			cluster := must(bundle.Connect(s.plane().Config))
			id := bundle.ID{Namespace: s.namespace(), Name: "bench"}
			call := func() int {
				report, _, err := bundle.Ensure(s.ctx, cluster, id, objects, append(opts, bundle.Prune())...)
				return written(report, err)
			}
			expect(call(), size)
			return contender{name: name, run: func() { expect(call(), 0) }}
		}
		s.compare(work, 0, installed("kubekeep", bundle.Waves(func(obj ensure.Object) int { return waves[obj] })), installed("ours, with no waves"))
	}
}
