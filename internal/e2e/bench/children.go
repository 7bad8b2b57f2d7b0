package main

import (
	"context"
	"fmt"
	"net/http"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/events"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"

	"github.com/kubekeep/kubekeep/ensure/operator"
	"github.com/kubekeep/kubekeep/internal/batch"
)

// startManager runs a manager with an Operator until ctx ends.
func startManager(ctx context.Context, config *rest.Config, options cache.Options) (manager.Manager, *operator.Operator) {
	mgr := must(manager.New(config, manager.Options{Cache: options, Metrics: metricsserver.Options{BindAddress: "0"}}))
	op := must(operator.New(mgr, "bench"))
	go func() { check(mgr.Start(ctx)) }()
	<-mgr.Elected()
	return mgr, op
}

// parentOf stands for a custom resource. No garbage collector runs, so it need not exist.
func parentOf(namespace string, i int) client.Object {
	name := parentName(i)
	return &corev1.PodTemplate{Namespace: namespace, Name: name, UID: types.UID("00000000-0000-0000-0000-" + name)}
}

func (s *runner) startChildren(ctx context.Context, requests *counter) *operator.Children {
	_, op := startManager(ctx, requests.config(s.plane()), cache.Options{})
	return must(op.Children(&corev1.PodTemplate{}, buildChildren("", "")...))
}

// childrenFleet installs under one manager and goes on under another. The first holds
// its Events for some minutes, which the peer in these rows has none of.
func (s *runner) childrenFleet(ctx context.Context, namespace string, parents int) fleet {
	f := fleet{namespace: namespace, parents: parents, counter: &counter{}}
	start := func(ctx context.Context) {
		children := s.startChildren(ctx, f.counter)
		f.reconcile = func(i int) int {
			return written(children.Ensure(ctx, parentOf(namespace, i), buildChildren(namespace, parentName(i))))
		}
		f.counter.settle(f.install)
	}
	installing, stop := context.WithCancel(ctx)
	start(installing)
	stop()
	f.reconcile = nil
	time.Sleep(catchUp)
	f.heap = heapOf(func() { start(ctx) })
	return f
}

// createOrUpdateAll returns the children that it had to write. The parent may be nil.
func createOrUpdateAll(ctx context.Context, c client.Client, parent client.Object, children []client.Object) (written []client.Object) {
	for _, child := range children {
		live, mutate := mutatorFor(child)
		result := createOrUpdateWith(ctx, c, child, live, func(exists bool) {
			mutate(exists)
			if parent != nil {
				check(controllerutil.SetControllerReference(parent, live, c.Scheme()))
			}
		})
		if result != controllerutil.OperationResultNone {
			written = append(written, live)
		}
	}
	return written
}

// writingFleet is one contender's fleet for the rows that write.
type writingFleet struct {
	name string
	// keep returns how many of the children it had to write.
	keep      func(parent client.Object, children []client.Object) int
	namespace string
	revision  int
	writes    atomic.Int64
}

// pass reconciles each parent. One in ten has the revision in its children's labels.
func (f *writingFleet) pass(wantWrites int) {
	before := f.writes.Load()
	batch.Each(fleetSize, workers, func(i int) {
		children := buildChildren(f.namespace, parentName(i))
		if i%10 == 0 {
			children[0].GetLabels()["revision"] = fmt.Sprint(f.revision) // they share the map
		}
		f.writes.Add(int64(f.keep(parentOf(f.namespace, i), children)))
	})
	expect(int(f.writes.Load()-before), wantWrites)
}

// bareFleetInstall sends an apply and an Event for each child of a new fleet.
func (s *runner) bareFleetInstall(recorder events.EventRecorder) contender {
	bare := s.bare(s.plane().Config)
	var parents []client.Object
	var children []*unstructured.Unstructured
	var applies []*http.Request
	prepare := func() {
		namespace := s.namespace()
		parents = nil
		children = nil
		for i := range fleetSize {
			parent := parentOf(namespace, i)
			for _, child := range buildChildren(namespace, parentName(i)) {
				check(controllerutil.SetControllerReference(parent, child, scheme.Scheme))
				parents = append(parents, parent)
				children = append(children, asManifest(child))
			}
		}
		applies = bare.applies(children)
		time.Sleep(catchUp)
	}
	return contender{name: bareName, reference: true, before: prepare, run: func() {
		batch.Each(len(applies), batch.DefaultWidth, func(i int) {
			discard(bare.client.Do(applies[i]))
			recordWrite(recorder, parents[i], children[i])
		})
	}}
}

func recordWrite(recorder events.EventRecorder, parent, child client.Object) {
	recorder.Eventf(parent, child, corev1.EventTypeNormal, "Written", "Ensure", "%s written", child.GetName())
}

// benchChildrenWrites has the peer record an Event for each write, as Children does.
func benchChildrenWrites(s *runner) {
	const install, change = "Children, first install", "Children, 10% changed"
	if !s.filter.MatchString(install) && !s.filter.MatchString(change) {
		return
	}
	s.stopPlane()
	ctx, cancel := context.WithCancel(s.ctx)
	defer cancel()
	requests := &counter{}
	children := s.startChildren(ctx, requests)
	ours := &writingFleet{name: "kubekeep", keep: func(parent client.Object, objects []client.Object) int {
		return written(children.Ensure(ctx, parent, objects))
	}}
	mgr, _ := startManager(ctx, s.plane().Config, leanCache())
	recorder := mgr.GetEventRecorder("bench")
	peer := &writingFleet{name: "CreateOrUpdate, label-filtered cache, with Events", keep: func(parent client.Object, objects []client.Object) int {
		changed := createOrUpdateAll(ctx, mgr.GetClient(), parent, objects)
		for _, child := range changed {
			recordWrite(recorder, parent, child)
		}
		return len(changed)
	}}
	warmUp := s.namespace()
	requests.settle(func() { ours.keep(parentOf(warmUp, 0), buildChildren(warmUp, parentName(0))) })
	peer.keep(parentOf(warmUp, 1), buildChildren(warmUp, parentName(1)))

	all := fleetSize * len(buildChildren("", ""))
	compare := func(work string, writes int, prepare func(*writingFleet), references ...contender) {
		turn := func(f *writingFleet) contender {
			return contender{name: f.name, run: func() { f.pass(writes) }, before: func() {
				prepare(f)
				time.Sleep(catchUp)
			}}
		}
		extraBefore := requests.requests.Load() - ours.writes.Load()
		s.compare(work, 0.8, append([]contender{turn(ours), turn(peer)}, references...)...)
		extra := requests.requests.Load() - ours.writes.Load() - extraBefore
		s.noteRequests(extra)
	}
	compare(install, all, func(f *writingFleet) { f.namespace = s.namespace() }, s.bareFleetInstall(recorder))
	compare(change, all/10, func(f *writingFleet) { f.revision++ })
}
