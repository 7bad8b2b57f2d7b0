package main

import (
	"fmt"
	"net/http"
	"runtime"
	"slices"
	"time"

	"github.com/fluxcd/pkg/ssa"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kubekeep/kubekeep/ensure"
	"github.com/kubekeep/kubekeep/ensure/bundle"
	"github.com/kubekeep/kubekeep/internal/batch"
	"github.com/kubekeep/kubekeep/labels"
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
	// loop marks a peer that makes one request at a time.
	loop bool
	// namespace holds its latest install, at revision.
	namespace string
	revision  int
}

func (s *runner) ensureBundle(cluster *bundle.Cluster, w workload, p phase) {
	report, _, err := bundle.Ensure(s.ctx, cluster, bundle.ID{Namespace: w.namespace, Name: "bench"}, w.typed)
	check(err)
	n := len(w.typed)
	expect(report.Count(ensure.Created, ensure.Updated), map[phase]int{firstInstall: n, tenthChanged: n / 10}[p])
}

// installers returns ours, Flux, the other peers, and last the floor.
func (s *runner) installers(config *rest.Config) []*installer {
	ctx, cluster, peer := s.ctx, must(bundle.Connect(config)), must(client.New(config, client.Options{}))
	flux := newFlux(peer)
	eachAt := func(width int, step func(workload, int)) func(workload, phase) {
		return func(w workload, _ phase) { batch.Each(len(w.typed), width, func(i int) { step(w, i) }) }
	}
	mutate := func(w workload, i int) { createOrUpdate(ctx, peer, w.typed[i]) }
	return []*installer{
		{name: "kubekeep", install: func(w workload, p phase) { s.ensureBundle(cluster, w, p) }},
		{name: "Flux", install: func(w workload, _ phase) {
			must(flux.ApplyAll(ctx, slices.Clone(w.manifests), ssa.DefaultApplyOptions()))
		}},
		{name: "CreateOrUpdate, 16 at once", install: eachAt(16, mutate)},
		{name: "CreateOrUpdate, a loop", loop: true, install: eachAt(1, mutate)},
		{name: "client.Apply, a loop", loop: true, install: eachAt(1, func(w workload, i int) { clientApply(ctx, peer, w.manifests[i]) })},
		{name: "create, else update", loop: true, install: eachAt(1, func(w workload, i int) {
			err := peer.Create(ctx, w.typed[i].DeepCopyObject().(client.Object))
			if apierrors.IsAlreadyExists(err) {
				err = peer.Update(ctx, w.typed[i].DeepCopyObject().(client.Object))
			}
			check(err)
		})},
		{name: "floor", install: func(w workload, p phase) {
			lists := []client.ObjectList{&corev1.ConfigMapList{}, &corev1.SecretList{}, &corev1.ServiceList{}, &appsv1.DeploymentList{}}
			batch.Each(len(lists), 4, func(i int) {
				check(peer.List(ctx, lists[i], client.InNamespace(w.namespace), client.MatchingLabels(labels.ForApp("bench"))))
			})
			batch.Each(len(w.typed), 16, func(i int) {
				if p == firstInstall || p == tenthChanged && w.edited[i] {
					clientApply(ctx, peer, w.manifests[i])
				}
			})
		}},
	}
}

func (s *runner) contenderFor(in *installer, n int, p phase) contender {
	var w workload
	return contender{name: in.name, run: func() { in.install(w, p) }, before: func() {
		if p == firstInstall || in.namespace == "" {
			in.namespace, in.revision = s.namespace(), 0
			if p != firstInstall {
				in.install(newWorkload(in.namespace, n, 0), firstInstall)
			}
		}
		if p == tenthChanged {
			in.revision++
		}
		w = newWorkload(in.namespace, n, in.revision)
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
	for _, n := range []int{40, 400, 4000} {
		for _, latency := range []time.Duration{0, 5 * time.Millisecond} {
			s.benchBundle(n, latency)
		}
	}
	s.benchGrowth()
}

func (s *runner) benchBundle(n int, latency time.Duration) {
	subject := fmt.Sprintf("bundle of %d, loopback, ", n)
	if latency > 0 {
		subject = fmt.Sprintf("bundle of %d, +%v, ", n, latency)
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
		var contenders []contender
		for _, in := range installers {
			c := s.contenderFor(in, n, phase(p))
			if in.loop && n > 400 && latency > 0 { // a minute each, spent waiting
				c = s.contenderFor(in, n/10, phase(p))
				c.name, c.per = c.name+" (ten times a tenth)", 0.1
			}
			contenders = append(contenders, c)
		}
		last := len(contenders) - 1
		if config := s.delayed(latency); phase(p) == nothingChanged {
			var w workload
			contenders = append(contenders, contender{
				name:   "kubekeep, new Cluster",
				before: func() { w = newWorkload(installers[0].namespace, n, installers[0].revision) },
				run:    func() { s.ensureBundle(must(bundle.Connect(config)), w, nothingChanged) },
			})
		}
		contenders[last].reference, contenders[1].reference = true, phase(p) == firstInstall
		switch t := s.race(work, contenders...); phase(p) {
		case firstInstall:
			s.report(work, 2.5, t[0], t[1])
			s.report(work, 1/1.15, t[0], t[last])
		case nothingChanged:
			s.report(work+", used Cluster", 8, t[0], t[1:last]...)
			s.report(work+", new Cluster", 3, t[last+1], t[1:last]...)
		case tenthChanged:
			s.report(work, 2.5, t[0], t[1:last]...)
		}
	}
}

// benchGrowth sets ten times the objects against ten calls, so that 10/11 is the
// target of at most 11 times the cost.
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
		s.report(work+", time", 10.0/11, t[0], timing{"10 x 400", 10 * t[1].each})
		s.rows = append(s.rows, row{
			work + ", memory allocated", fmt.Sprintf("%.3g MB", allocated[0]), fmt.Sprintf("%.3g MB (10 x 400)", 10*allocated[1]), 10 * allocated[1] / allocated[0], 10.0 / 11,
		})
	}
}
