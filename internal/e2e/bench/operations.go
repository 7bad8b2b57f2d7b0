package main

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/fluxcd/pkg/ssa"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/kubernetes"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kubekeep/kubekeep/ensure"
	"github.com/kubekeep/kubekeep/ensure/bundle"
	"github.com/kubekeep/kubekeep/internal/batch"
	"github.com/kubekeep/kubekeep/internal/simulate"
	"github.com/kubekeep/kubekeep/internal/test/contract"
	"github.com/kubekeep/kubekeep/labels"
)

// benchOperations times the entry points that have no target.
func benchOperations(s *runner) {
	s.stopPlane()
	for _, row := range []struct {
		work       string
		contenders func(operations) []contender
	}{
		{"Ensure, create", operations.create}, {"Ensure, update", operations.update},
		{"Delete", operations.delete}, {"DeleteAll of 400", operations.deleteAll},
		{"bundle of 400, dry run, 10% changed", operations.dryRun}, {"bundle of 400, wait, all ready", operations.wait},
		{"bundle of 400, prune 40", operations.prune}, {"bundle of 400, update 40 and roll back", operations.rollBack},
		{"bundle of 400, Get", operations.get}, {"bundle of 400, Delete", operations.uninstall},
	} {
		if s.filter.MatchString(row.work) {
			s.compare(row.work, 0, row.contenders(s.operations())...)
		}
	}
}

func (s *runner) operations() operations {
	config := s.plane().Config
	return operations{
		runner: s, namespace: s.namespace(), clientset: kubernetes.NewForConfigOrDie(config),
		peer: must(client.New(config, client.Options{})), cluster: must(bundle.Connect(config)),
	}
}

type operations struct {
	*runner
	namespace string
	clientset kubernetes.Interface
	peer      client.Client
	cluster   *bundle.Cluster
}

func (o operations) configMaps() ensure.ListClient[*corev1.ConfigMap, *corev1.ConfigMapList] {
	return o.clientset.CoreV1().ConfigMaps(o.namespace)
}

// writes races ways to write the ConfigMap that next gives for a contender and a turn.
func (o operations) writes(next func(who string, turn int) *corev1.ConfigMap) []contender {
	flux := newFlux(o.peer)
	turn := 0
	object := func(who string) *corev1.ConfigMap {
		turn++
		return contract.In(o.namespace, next(who, turn))
	}
	return []contender{
		{name: "kubekeep", run: func() {
			_, _, err := ensure.Ensure(o.ctx, o.configMaps(), "bench", object("ours"))
			check(err)
		}},
		{name: "CreateOrUpdate", run: func() { createOrUpdate(o.ctx, o.peer, object("theirs")) }},
		{name: "Flux", run: func() { must(flux.Apply(o.ctx, asManifest(object("flux")), ssa.DefaultApplyOptions())) }},
	}
}

func (o operations) create() []contender {
	return o.writes(func(who string, turn int) *corev1.ConfigMap { return configMap(fmt.Sprint(who, turn), 4, 32) })
}

func (o operations) update() []contender {
	return o.writes(func(who string, turn int) *corev1.ConfigMap { return contract.ConfigMap(who, "turn", fmt.Sprint(turn)) })
}

func (o operations) fill(n int) func() {
	return func() {
		batch.Each(n, 16, func(i int) {
			check(o.peer.Create(o.ctx, contract.In(o.namespace, configMap(fmt.Sprint("a", i), 4, 32))))
		})
	}
}

func (o operations) delete() []contender {
	const n = 50
	each := func(remove func(name string) error) func() {
		return func() { batch.Each(n, 1, func(i int) { check(remove(fmt.Sprint("a", i))) }) }
	}
	return []contender{
		{name: "kubekeep", per: n, before: o.fill(n), run: each(func(name string) error { return ensure.Delete(o.ctx, o.configMaps(), name) })},
		{name: "client.Delete", per: n, before: o.fill(n), run: each(func(name string) error {
			return o.peer.Delete(o.ctx, contract.In(o.namespace, contract.ConfigMap(name)))
		})},
	}
}

func (o operations) deleteAll() []contender {
	return []contender{
		{name: "kubekeep", before: o.fill(400), run: func() { expect(must(ensure.DeleteAll(o.ctx, o.configMaps(), labels.SelectorForApp("bench"))), 400) }},
		{name: "DeleteAllOf", before: o.fill(400), run: func() {
			check(o.peer.DeleteAllOf(o.ctx, &corev1.ConfigMap{}, client.InNamespace(o.namespace), client.MatchingLabels(labels.ForApp("bench"))))
		}},
	}
}

func (o operations) id() bundle.ID { return bundle.ID{Namespace: o.namespace, Name: "bench"} }

func (o operations) install(objects []client.Object, opts ...bundle.Option) bundle.Report {
	report, _, err := bundle.Ensure(o.ctx, o.cluster, o.id(), objects, opts...)
	check(err)
	return report
}

func (o operations) installed() (w workload, reinstall func()) {
	w = newWorkload(o.namespace, 400, 0)
	o.install(w.typed)
	return w, func() { o.install(w.typed) }
}

func (o operations) dryRun() []contender {
	o.installed()
	next := newWorkload(o.namespace, 400, 1)
	flux := newFlux(o.peer)
	return []contender{
		{name: "kubekeep", run: func() { expect(o.install(next.typed, bundle.DryRun()).Count(ensure.Updated), 40) }},
		{name: "Flux Diff, 16 at once", run: func() {
			batch.Each(len(next.manifests), 16, func(i int) {
				_, _, _, err := flux.Diff(o.ctx, next.manifests[i], ssa.DefaultDiffOptions())
				check(err)
			})
		}},
	}
}

func (o operations) wait() []contender {
	w, _ := o.installed()
	for _, member := range must(bundle.Get(o.ctx, o.cluster, o.id())) {
		if member.GetKind() == "Deployment" {
			member.Object["status"] = simulate.ReadyStatus(member)
			check(o.peer.Status().Update(o.ctx, member))
		}
	}
	flux := newFlux(o.peer)
	return []contender{
		{name: "kubekeep", run: func() { o.install(w.typed, bundle.WaitReady()) }},
		{name: "Flux Wait", run: func() {
			check(flux.Wait(w.manifests, ssa.WaitOptions{Interval: 20 * time.Millisecond, Timeout: time.Minute}))
		}},
	}
}

func (o operations) fluxDelete(objects []*unstructured.Unstructured) func() {
	flux := newFlux(o.peer)
	return func() { must(flux.DeleteAll(o.ctx, slices.Clone(objects), ssa.DefaultDeleteOptions())) }
}

func (o operations) prune() []contender {
	w, reinstall := o.installed()
	return []contender{
		{name: "kubekeep", before: reinstall, run: func() { expect(o.install(w.typed[40:], bundle.Prune()).Count(bundle.Deleted), 40) }},
		{name: "Flux DeleteAll", before: reinstall, run: o.fluxDelete(w.manifests[:40])},
	}
}

func (o operations) rollBack() []contender {
	o.installed()
	next := newWorkload(o.namespace, 400, 1)
	refused := errors.New("not ready")
	failing := bundle.For(bundle.Kind("ConfigMap"), ensure.ReadyWhen(func(*corev1.ConfigMap) (bool, error) { return false, refused }))
	return []contender{{name: "kubekeep", run: func() {
		report, _, err := bundle.Ensure(o.ctx, o.cluster, o.id(), next.typed, failing, bundle.RollbackOnError())
		expect(errors.Is(err, refused), true)
		expect(report.Summary(), contract.Summary(0, 0, 360, 0)+", 100 failed")
	}}}
}

func (o operations) get() []contender {
	o.installed()
	return []contender{{name: "kubekeep", run: func() { expect(len(must(bundle.Get(o.ctx, o.cluster, o.id()))), 400) }}}
}

func (o operations) uninstall() []contender {
	w, reinstall := o.installed()
	return []contender{
		{name: "kubekeep", before: reinstall, run: func() { expect(must(bundle.Delete(o.ctx, o.cluster, o.id())).Count(bundle.Deleted), 400) }},
		{name: "Flux DeleteAll", before: reinstall, run: o.fluxDelete(w.manifests)},
	}
}
