package main

import (
	"debug/buildinfo"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
)

// benchFootprint builds the programs in bench/minimal, stripped, and counts the
// modules that each links.
func benchFootprint(s *runner) {
	dir := must(os.MkdirTemp("", "kubekeep-bench"))
	defer func() { check(os.RemoveAll(dir)) }()
	measure := func(program string) (megabytes, modules float64) {
		binary := filepath.Join(dir, program)
		build := exec.CommandContext(s.ctx, "go", "build", "-ldflags=-s -w", "-o", binary, "./bench/minimal/"+program)
		build.Stderr = os.Stderr
		check(build.Run())
		return float64(must(os.Stat(binary)).Size()) / 1e6, float64(len(must(buildinfo.ReadFile(binary)).Deps))
	}
	for _, pair := range [][2]string{{"ensure", "createorupdate"}, {"bundle", "flux"}, {"webhookclient", "apiserver"}} {
		if work := "minimal program on " + pair[0]; s.filter.MatchString(work) {
			size, modules := measure(pair[0])
			peerSize, peerModules := measure(pair[1])
			s.rows = append(s.rows,
				row{work: work + ", binary", ours: fmt.Sprintf("%.1f MB", size), peer: fmt.Sprintf("%.1f MB (%s)", peerSize, pair[1]), ratio: peerSize / size},
				row{work: work + ", modules", ours: fmt.Sprint(modules), peer: fmt.Sprintf("%v (%s)", peerModules, pair[1]), ratio: peerModules / modules})
		}
	}
}
