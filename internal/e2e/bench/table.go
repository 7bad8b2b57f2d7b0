package main

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/ptr"
)

// row is one result. Rows whose work is "name: variant" share one line of the table.
type row struct {
	work, ours, peer, peerName string
	// ratio is the peer's cost over ours; a target of zero is none.
	ratio, target float64
	// bareRatio is what the bare requests would get, or zero if they were not timed.
	bareRatio float64
	// requests is set if the work must make none besides its writes.
	requests *int64
}

func (r row) isShort() bool { return r.ratio < r.target || ptr.Deref(r.requests, 0) > 0 }

// report adds a row that sets ours against the fastest of the others, of which
// one may be the bare requests.
func (s *runner) report(work string, target float64, ours timing, others ...timing) {
	r := row{work: work, ours: ours.String(), target: target}
	isBare := func(t timing) bool { return t.name == bareName }
	if peers := slices.DeleteFunc(slices.Clone(others), isBare); len(peers) > 0 {
		best := slices.MinFunc(peers, func(a, b timing) int { return cmp.Compare(a.each, b.each) })
		r.peer = best.String()
		r.peerName = best.name
		r.ratio = best.each / ours.each
		if i := slices.IndexFunc(others, isBare); i >= 0 {
			r.bareRatio = best.each / others[i].each
		}
	}
	s.rows = append(s.rows, r)
}

// reportMemory adds a row that sets two sizes in megabytes against each other.
func (s *runner) reportMemory(work string, target, ours, peer float64, peerName string) {
	s.rows = append(s.rows, row{
		work: work, ours: fmt.Sprintf("%.3g MB", ours), peer: fmt.Sprintf("%.3g MB", peer), peerName: peerName,
		ratio: peer / ours, target: target,
	})
}

// compare races the contenders, ours first, and reports the result.
func (s *runner) compare(work string, target float64, contenders ...contender) {
	timings := s.race(work, contenders...)
	s.report(work, target, timings[0], timings[1:]...)
}

// noteRequests adds to the last row a count that must be zero.
func (s *runner) noteRequests(count int64) { s.rows[len(s.rows)-1].requests = &count }

func (s *runner) printTable() {
	var names []string
	lines := map[string][]row{}
	for _, r := range s.rows {
		if r.target == 0 && !s.all {
			continue
		}
		name, _, _ := strings.Cut(r.work, ": ")
		if lines[name] == nil {
			names = append(names, name)
		}
		lines[name] = append(lines[name], r)
	}
	fmt.Println("\n| work | ours | fastest peer | ratio | target | verdict | bare |")
	fmt.Println("| --- | --- | --- | --- | --- | --- | --- |")
	for _, name := range names {
		fmt.Println("|", strings.Join(cells(name, lines[name]), " | "), "|")
	}
}

// cells lists the figures of the variants in their order.
func cells(name string, variants []row) []string {
	each := func(figure func(row) string) string {
		var figures []string
		for _, r := range variants {
			if text := figure(r); text != "" {
				figures = append(figures, text)
			}
		}
		return strings.Join(figures, "; ")
	}
	ours := each(func(r row) string { return r.ours })
	peers := sets.New[string]()
	var requests int64
	for _, r := range variants {
		peers.Insert(r.peerName)
		requests += ptr.Deref(r.requests, 0)
	}
	if variants[0].requests != nil {
		ours += fmt.Sprintf(", with %d extra requests", requests)
	}
	return []string{
		name,
		ours,
		strings.Join(sets.List(peers), ", or ") + ": " + each(func(r row) string { return r.peer }),
		each(func(r row) string { return strings.TrimPrefix(variantOf(r)+": "+times(r.ratio), ": ") }),
		times(variants[0].target),
		verdict(variants),
		each(func(r row) string { return times(r.bareRatio) }),
	}
}

func variantOf(r row) string {
	_, variant, _ := strings.Cut(r.work, ": ")
	return variant
}

func times(ratio float64) string {
	if ratio == 0 {
		return ""
	}
	return fmt.Sprintf("%.3gx", ratio)
}

func verdict(variants []row) string {
	var short []string
	for _, r := range variants {
		if r.isShort() {
			short = append(short, variantOf(r))
		}
	}
	switch {
	case variants[0].target == 0:
		return ""
	case len(short) == 0:
		return "ok"
	case len(short) == len(variants):
		return "short"
	}
	return "short: " + strings.Join(short, "; ")
}

// qualified adds to the name of the work, before any variant.
func qualified(work, detail string) string {
	name, variant, hasVariant := strings.Cut(work, ": ")
	if !hasVariant {
		return name + ", " + detail
	}
	return name + ", " + detail + ": " + variant
}
