package main

import (
	"context"
	"fmt"
	"runtime"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	k8slabels "k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kubekeep/kubekeep/ensure"
	"github.com/kubekeep/kubekeep/ensure/bundle"
	"github.com/kubekeep/kubekeep/internal/batch"
	"github.com/kubekeep/kubekeep/internal/test/contract"
)

const (
	fleetSize = 400
	// workers is how many parents are reconciled at once while the clock runs.
	workers = 4
	// setUpWorkers is larger, so that many calls share the server's wait for a LIST.
	setUpWorkers = 64
)

// fleet is many parents in one namespace, and one contender's way to keep them.
type fleet struct {
	namespace string
	parents   int
	// reconcile returns how many of a parent's children it had to write.
	reconcile func(parent int) int
	// counter is set for ours.
	counter *counter
	// heap is the megabytes that the contender holds for it.
	heap float64
}

func (f fleet) install() {
	batch.Each(f.parents, setUpWorkers, func(i int) { f.reconcile(i) })
}

func (f fleet) unchanged(name string) contender {
	return contender{name: name, run: func() {
		batch.Each(f.parents, workers, func(i int) { expect(f.reconcile(i), 0) })
	}}
}

func (s *runner) bundleFleet(ctx context.Context, namespace string, parents int) fleet {
	f := fleet{namespace: namespace, parents: parents}
	f.heap = heapOf(func() {
		w := s.watcher(ctx, namespace)
		f.counter = &w.counter
		f.reconcile = func(i int) int {
			name := parentName(i)
			report, _, err := bundle.Ensure(ctx, w.cluster, bundle.ID{Namespace: namespace, Name: name}, buildChildren(namespace, name), bundle.Prune())
			return written(report, err)
		}
		w.settle(f.install)
	})
	return f
}

// peerFleet gives each child a controller reference if controlled is set.
func (s *runner) peerFleet(ctx context.Context, namespace string, parents int, options cache.Options, controlled bool) fleet {
	f := fleet{namespace: namespace, parents: parents}
	f.heap = heapOf(func() {
		peer := cachedClient(ctx, s.plane().Config, onlyIn(namespace, options))
		f.reconcile = func(i int) int {
			var parent client.Object
			if controlled {
				parent = parentOf(namespace, i)
			}
			return len(createOrUpdateAll(ctx, peer, parent, buildChildren(namespace, parentName(i))))
		}
		f.install()
		time.Sleep(catchUp)
	})
	return f
}

// catchUp is ample time for the peer's cache to see the last write.
const catchUp = time.Second

// leanCache holds only the peer's own objects, without their managedFields.
func leanCache() cache.Options {
	return cache.Options{
		DefaultLabelSelector: must(k8slabels.Parse(benchSelector)),
		DefaultTransform:     cache.TransformStripManagedFields(),
	}
}

// fleetKeeper is one of our ways to keep a fleet.
type fleetKeeper struct {
	name  string
	start func(s *runner, ctx context.Context, namespace string, parents int) fleet
	// controlled means that children refer to their parents, and so must the peer's.
	controlled bool
}

func benchFleets(s *runner) {
	s.benchFleet(fleetKeeper{"watched fleet", (*runner).bundleFleet, false})
	s.benchFleet(fleetKeeper{"Children", (*runner).childrenFleet, true})
}

// benchFleet installs each contender's fleet once, for all the rows.
func (s *runner) benchFleet(keeper fleetKeeper) {
	ctx, cancel := context.WithCancel(s.ctx)
	defer cancel()
	install := sync.OnceValue(func() fleets {
		s.stopPlane()
		// What a process loads once, such as schemas, is no part of a fleet's heap.
		warmUp, stop := context.WithCancel(ctx)
		keeper.start(s, warmUp, s.namespace(), 1)
		s.peerFleet(warmUp, s.namespace(), 1, leanCache(), keeper.controlled)
		stop()
		return fleets{
			runner: s, watching: ctx, keeper: keeper,
			tenth:  keeper.start(s, ctx, s.namespace(), fleetSize/10),
			writer: must(client.New(s.plane().Config, client.Options{})),
			ours:   keeper.start(s, ctx, s.namespace(), fleetSize),
			peer:   s.peerFleet(ctx, s.namespace(), fleetSize, leanCache(), keeper.controlled),
		}
	})
	for _, row := range []struct {
		name string
		run  func(fleets, string)
	}{
		{"nothing changed", fleets.idle},
		{"beside 50 other writes a second", fleets.besideWrites},
		{"after every status changed", fleets.afterStatusChanges},
		{"heap", fleets.heap},
		{"growth from 40 to 400 parents", fleets.growth},
		{"heap beside 20,000 foreign Secrets", fleets.heapBesideSecrets}, // last, as they stay
	} {
		if work := keeper.name + ", " + row.name; s.filter.MatchString(work) {
			row.run(install(), work)
		}
	}
}

// fleets is the same fleet twice: ours and the peer's.
type fleets struct {
	*runner
	watching   context.Context
	keeper     fleetKeeper
	writer     client.Client
	ours, peer fleet
	// tenth is a smaller one of ours.
	tenth fleet
}

func (f fleets) contenders() (ours, peer contender) {
	return f.ours.unchanged("kubekeep"), f.peer.unchanged("CreateOrUpdate, label-filtered cache")
}

func (f fleets) idle(work string) {
	ours, peer := f.contenders()
	f.compareIdle(work, 4, f.ours.counter, ours, peer)
}

func (f fleets) besideWrites(work string) {
	ticker := time.NewTicker(time.Second / 50)
	defer ticker.Stop()
	done := make(chan struct{})
	var writing sync.WaitGroup
	writing.Go(func() {
		for i := 0; ; i++ {
			select {
			case <-done:
				return
			case <-ticker.C:
				namespace := []string{f.ours.namespace, f.peer.namespace}[i%2]
				check(f.writer.Create(f.ctx, contract.In(namespace, contract.ConfigMap(fmt.Sprint("other-", i)))))
			}
		}
	})
	defer writing.Wait()
	defer close(done)
	f.idle(work)
}

func (f fleets) afterStatusChanges(work string) {
	ours, peer := f.contenders()
	ours.before = func() { f.changeStatuses(f.ours) }
	peer.before = func() { f.changeStatuses(f.peer) }
	f.compareIdle(work, 4, f.ours.counter, ours, peer)
}

// changeStatuses writes to every child that has a status.
func (f fleets) changeStatuses(of fleet) {
	const condition = `{"status":{"conditions":[{"type":"Seen","status":"True","reason":"Bench","message":"%d","lastTransitionTime":"2020-01-01T00:00:00Z"}]}}`
	patch := client.RawPatch(types.MergePatchType, fmt.Appendf(nil, condition, time.Now().UnixNano()))
	batch.Each(of.parents, setUpWorkers, func(i int) {
		name := parentName(i)
		for _, child := range []ensure.Object{service(name), statefulSet(name)} {
			check(f.writer.Status().Patch(f.ctx, contract.In(of.namespace, child), patch))
		}
	})
}

func (f fleets) heap(work string) {
	f.reportMemory(work, 1/1.5, f.ours.heap, f.peer.heap, "label-filtered cache, no managedFields")
}

func (f fleets) growth(work string) {
	t := f.race(work, f.ours.unchanged("kubekeep"), f.tenth.unchanged("kubekeep, a tenth"))
	f.report(work+": time", growthTarget, t[0], timing{"ours, 10 times 40", 10 * t[1].each})
	f.reportMemory(work+": heap", growthTarget, f.ours.heap, 10*f.tenth.heap, "ours, 10 times 40")
}

// heapBesideSecrets starts both contenders anew on our fleet, which the peer finds in sync.
func (f fleets) heapBesideSecrets(work string) {
	data := map[string][]byte{"value": []byte(strings.Repeat("s", 4<<10))}
	batch.Each(20_000, setUpWorkers, func(i int) {
		meta := metav1.ObjectMeta{Namespace: f.ours.namespace, Name: fmt.Sprint("foreign-", i)}
		check(f.writer.Create(f.ctx, &corev1.Secret{ObjectMeta: meta, Data: data}))
	})
	ours := f.keeper.start(f.runner, f.watching, f.ours.namespace, fleetSize)
	peer := f.peerFleet(f.watching, f.ours.namespace, fleetSize, cache.Options{}, f.keeper.controlled)
	f.reportMemory(work, 10, ours.heap, peer.heap, "the manager's default cache")
	runtime.KeepAlive(ours) // or its release would count in the peer's favour
}
