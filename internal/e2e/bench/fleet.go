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
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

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
	// watcher is set for ours.
	watcher *watcher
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

func (s *runner) ourFleet(ctx context.Context, namespace string, parents int) fleet {
	f := fleet{namespace: namespace, parents: parents}
	f.heap = heapOf(func() {
		w := s.watcher(ctx, namespace)
		f.watcher = w
		f.reconcile = func(i int) int {
			name := parentName(i)
			return w.ensure(bundle.ID{Namespace: namespace, Name: name}, buildChildren(namespace, name))
		}
		w.settle(f.install)
	})
	return f
}

func (s *runner) peerFleet(ctx context.Context, namespace string, parents int, options cache.Options) fleet {
	options.DefaultNamespaces = map[string]cache.Config{namespace: {}}
	f := fleet{namespace: namespace, parents: parents}
	f.heap = heapOf(func() {
		peer := cachedClient(ctx, s.plane().Config, options)
		f.reconcile = func(i int) (written int) {
			for _, child := range buildChildren(namespace, parentName(i)) {
				if createOrUpdate(ctx, peer, child) != controllerutil.OperationResultNone {
					written++
				}
			}
			return written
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

// benchFleet installs each contender's fleet once, for all the rows.
func benchFleet(s *runner) {
	ctx, cancel := context.WithCancel(s.ctx)
	defer cancel()
	install := sync.OnceValue(func() fleets {
		s.stopPlane()
		// What a process loads once, such as schemas, is no part of a fleet's heap.
		s.ourFleet(ctx, s.namespace(), 1)
		s.peerFleet(ctx, s.namespace(), 1, leanCache())
		return fleets{
			runner: s, watching: ctx,
			writer: must(client.New(s.plane().Config, client.Options{})),
			ours:   s.ourFleet(ctx, s.namespace(), fleetSize),
			peer:   s.peerFleet(ctx, s.namespace(), fleetSize, leanCache()),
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
		if work := "watched fleet, " + row.name; s.filter.MatchString(work) {
			row.run(install(), work)
		}
	}
}

// fleets is the same fleet twice: ours and the peer's.
type fleets struct {
	*runner
	watching   context.Context
	writer     client.Client
	ours, peer fleet
}

func (f fleets) contenders() (ours, peer contender) {
	return f.ours.unchanged("kubekeep"), f.peer.unchanged("CreateOrUpdate, cached")
}

func (f fleets) idle(work string) {
	ours, peer := f.contenders()
	f.compareIdle(work, 4, f.ours.watcher, ours, peer)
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
	f.compareIdle(work, 4, f.ours.watcher, ours, peer)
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
	f.reportMemory(work, 1/1.5, f.ours.heap, f.peer.heap, "label-filtered cache")
}

func (f fleets) growth(work string) {
	tenth := f.ourFleet(f.watching, f.namespace(), fleetSize/10)
	t := f.race(work, f.ours.unchanged("kubekeep"), tenth.unchanged("kubekeep, a tenth"))
	f.report(work+", time", growthTarget, t[0], timing{"10 x 40", 10 * t[1].each})
	f.reportMemory(work+", heap", growthTarget, f.ours.heap, 10*tenth.heap, "10 x 40")
}

// heapBesideSecrets starts both contenders anew on our fleet, which the peer finds in sync.
func (f fleets) heapBesideSecrets(work string) {
	data := map[string][]byte{"value": []byte(strings.Repeat("s", 4<<10))}
	batch.Each(20_000, setUpWorkers, func(i int) {
		meta := metav1.ObjectMeta{Namespace: f.ours.namespace, Name: fmt.Sprint("foreign-", i)}
		check(f.writer.Create(f.ctx, &corev1.Secret{ObjectMeta: meta, Data: data}))
	})
	ours := f.ourFleet(f.watching, f.ours.namespace, fleetSize)
	peer := f.peerFleet(f.watching, f.ours.namespace, fleetSize, cache.Options{})
	f.reportMemory(work, 10, ours.heap, peer.heap, "default cache")
	runtime.KeepAlive(ours) // or its release would count in the peer's favour
}
