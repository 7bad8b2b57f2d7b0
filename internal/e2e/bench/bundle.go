package main

import (
	"fmt"
	"net/http"
	"runtime"
	"slices"
	"time"

	"github.com/fluxcd/pkg/ssa"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kubekeep/kubekeep/ensure"
	"github.com/kubekeep/kubekeep/ensure/bundle"
	"github.com/kubekeep/kubekeep/internal/batch"
)

type phase int

const (
	firstInstall phase = iota
	nothingChanged
	tenthChanged
)

// installer is one way to bring a namespace in line with a workload.
type installer struct {
	name    string
	install func(workload, phase)
	// prepare, if set, comes before each install and is not timed.
	prepare func(workload, phase)
	// loop marks a peer that makes one request at a time.
	loop bool
	// namespace holds its latest install, at revision.
	namespace string
	revision  int
}

func (s *runner) ensureBundle(cluster *bundle.Cluster, w workload, p phase) {
	report, _, err := bundle.Ensure(s.ctx, cluster, bundle.ID{Namespace: w.namespace, Name: "bench"}, w.rebuilt(), bundle.Prune())
	check(err)
	n := len(w.typed)
	expect(report.Count(ensure.Created, ensure.Updated), map[phase]int{firstInstall: n, tenthChanged: n / 10}[p])
}

// installers returns ours, Flux, the other peers, and last the bare requests.
func (s *runner) installers(config *rest.Config) []*installer {
	ctx := s.ctx
	cluster := must(bundle.Connect(config))
	peer := must(client.New(config, client.Options{}))
	flux := newFlux(peer)
	eachAt := func(width int, step func(workload, int)) func(workload, phase) {
		return func(w workload, _ phase) {
			w.typed = w.rebuilt()
			batch.Each(len(w.typed), width, func(i int) { step(w, i) })
		}
	}
	mutate := func(w workload, i int) { createOrUpdate(ctx, peer, w.typed[i]) }
	bare := s.bare(config)
	var reads, applies []*http.Request
	return []*installer{
		{name: "kubekeep", install: func(w workload, p phase) { s.ensureBundle(cluster, w, p) }},
		{name: fluxName, install: func(w workload, _ phase) {
			must(flux.ApplyAll(ctx, slices.Clone(w.manifests), ssa.DefaultApplyOptions()))
		}},
		{name: "CreateOrUpdate, no cache, 16 at once", install: eachAt(16, mutate)},
		{name: "CreateOrUpdate, no cache, a loop", loop: true, install: eachAt(1, mutate)},
		{name: "client.Apply, a loop", loop: true, install: eachAt(1, func(w workload, i int) { clientApply(ctx, peer, w.manifests[i]) })},
		{name: "create, else update", loop: true, install: eachAt(1, func(w workload, i int) {
			err := peer.Create(ctx, w.typed[i].DeepCopyObject().(client.Object))
			if apierrors.IsAlreadyExists(err) {
				err = peer.Update(ctx, w.typed[i].DeepCopyObject().(client.Object))
			}
			check(err)
		})},
		{name: bareName, install: func(workload, phase) { bare.send(reads, applies) }, prepare: func(w workload, p phase) {
			reads = bare.reads(w.manifests, benchSelector, metadataOnly)
			applies = bare.applies(w.toWrite(p))
		}},
	}
}

func (s *runner) contenderFor(in *installer, n int, p phase) contender {
	var w workload
	load := func(p phase) {
		w = newWorkload(in.namespace, n, in.revision)
		if in.prepare != nil {
			in.prepare(w, p)
		}
	}
	return contender{name: in.name, reference: in.name == bareName, run: func() { in.install(w, p) }, before: func() {
		if p == firstInstall || in.namespace == "" {
			in.namespace = s.namespace()
			in.revision = 0
			if p != firstInstall {
				load(firstInstall)
				in.install(w, firstInstall)
			}
		}
		if p == tenthChanged {
			in.revision++
		}
		load(p)
	}}
}

// delayed returns a config whose every request takes that much longer.
func (s *runner) delayed(by time.Duration) *rest.Config {
	if by == 0 {
		return s.plane().Config
	}
	return s.plane().Through(func(r *http.Request, next http.RoundTripper) (*http.Response, error) {
		time.Sleep(by)
		return next.RoundTrip(r)
	})
}

func benchBundles(s *runner) {
	s.benchBundle(400, 0)
	s.benchGrowth()
	if !s.all {
		return
	}
	s.benchBundle(400, 5*time.Millisecond)
	for _, n := range []int{40, 4000} {
		s.benchBundle(n, 0)
		s.benchBundle(n, 5*time.Millisecond)
	}
	s.benchBusy()
}

func (s *runner) benchBundle(n int, latency time.Duration) {
	subject := fmt.Sprintf("bundle of %d, loopback, ", n)
	if latency > 0 {
		subject = fmt.Sprintf("bundle of %d, +%v, ", n, latency)
	}
	targets := map[phase]float64{}
	if n == 400 && latency == 0 {
		targets = map[phase]float64{firstInstall: 2, nothingChanged: 8, tenthChanged: 2.5}
	}
	var installers []*installer
	for p, name := range []string{firstInstall: "first install", nothingChanged: "nothing changed", tenthChanged: "10% changed"} {
		work := subject + name
		if !s.filter.MatchString(work) {
			continue
		}
		if installers == nil {
			s.stopPlane()
			installers = s.installers(s.delayed(latency))
		}
		switch contenders := s.bundleContenders(installers, n, latency, phase(p)); phase(p) {
		case firstInstall: // its target names only Flux
			s.compare(work, targets[firstInstall], contenders[0], contenders[1], contenders[len(contenders)-1])
		case nothingChanged:
			config := s.delayed(latency)
			ours := installers[0]
			contenders[0].before()
			w := newWorkload(ours.namespace, n, ours.revision)
			fresh := contender{name: "kubekeep, new Cluster", run: func() { s.ensureBundle(must(bundle.Connect(config)), w, nothingChanged) }}
			s.compareUnchanged(work, [2]float64{targets[nothingChanged], 0}, contenders[0], fresh, s.bare(config), w.manifests, benchSelector, contenders[1:len(contenders)-1]...)
		case tenthChanged:
			s.compare(work, targets[tenthChanged], contenders...)
		}
	}
}

func (s *runner) bundleContenders(installers []*installer, n int, latency time.Duration, p phase) (contenders []contender) {
	for _, in := range installers {
		c := s.contenderFor(in, n, p)
		if in.loop && n > 400 && latency > 0 { // a minute each, spent waiting
			c = s.contenderFor(in, n/10, p)
			c.name = c.name + " (ten times a tenth)"
			c.per = 0.1
		}
		contenders = append(contenders, c)
	}
	return contenders
}

// compareUnchanged reports on a used and a new Cluster. Nothing is written, so
// each contender is set up once and then runs in batches.
func (s *runner) compareUnchanged(work string, targets [2]float64, used, fresh contender, b bare, objects []*unstructured.Unstructured, selector string, peers ...contender) {
	contenders := append([]contender{used, fresh, b.reading(objects, selector, whole), b.reading(objects, selector, metadataOnly)}, peers...)
	for i, c := range contenders {
		if c.before != nil {
			c.before()
			contenders[i].before = nil
		}
	}
	t := s.race(work, contenders...)
	s.report(qualified(work, "used Cluster"), targets[0], t[0], t[3:]...)
	s.report(qualified(work, "new Cluster"), targets[1], t[1], append(t[4:], t[2])...)
}

// benchBusy calls again and again while another client writes, as in a real
// cluster. The API server then holds up a LIST that closely follows another.
func (s *runner) benchBusy() {
	for _, n := range []int{40, 400} {
		work := fmt.Sprintf("bundle of %d, nothing changed, 20 calls in a row beside another writer", n)
		if !s.filter.MatchString(work) {
			continue
		}
		s.stopPlane()
		o := s.operations()
		installers := s.installers(s.plane().Config)
		turn := 0
		var contenders []contender
		for _, in := range []*installer{installers[0], installers[2]} {
			c := s.contenderFor(in, n, nothingChanged)
			call := c.run
			c.per = 20
			c.run = func() {
				for range 20 {
					turn++
					check(o.peer.Create(s.ctx, &corev1.ServiceAccount{Namespace: o.namespace, Name: fmt.Sprint("a", turn)}))
					call()
				}
			}
			contenders = append(contenders, c)
		}
		s.compare(work, 0, contenders...)
	}
}

// growthTarget allows ten times the work to cost 11 times as much.
const growthTarget = 10.0 / 11

// benchGrowth sets ten times the objects against ten calls.
func (s *runner) benchGrowth() {
	for p, name := range []string{firstInstall: "first install", nothingChanged: "nothing changed"} {
		work := "growth from 400 to 4,000 objects, " + name
		if !s.filter.MatchString(work) {
			continue
		}
		s.stopPlane()
		var allocated [2]float64
		sized := func(i, n int) contender {
			c := s.contenderFor(s.installers(s.plane().Config)[0], n, phase(p))
			run := c.run
			c.run = func() {
				var before, after runtime.MemStats
				runtime.ReadMemStats(&before)
				run()
				runtime.ReadMemStats(&after)
				allocated[i] = float64(after.TotalAlloc-before.TotalAlloc) / 1e6
			}
			return c
		}
		t := s.race(work, sized(0, 4000), sized(1, 400))
		s.report(work+": time", growthTarget, t[0], timing{"ours, 10 times 400", 10 * t[1].each})
		s.reportMemory(work+": memory allocated", growthTarget, allocated[0], 10*allocated[1], "ours, 10 times 400")
	}
}
