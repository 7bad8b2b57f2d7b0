package operator

import (
	"context"
	"errors"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"github.com/kubekeep/kubekeep/internal/childset"
	"github.com/kubekeep/kubekeep/internal/mirror"
	"github.com/kubekeep/kubekeep/internal/object"
	"github.com/kubekeep/kubekeep/internal/resource"
)

// Source reconciles a parent when one of its children is changed or deleted or its status
// changes, also a child that is cluster-scoped or in another namespace. It also does when a
// declared kind comes to be served, and shows [Children.Finalize] how a parent was deleted.
// Pass it to WatchesRawSource in place of Owns. It needs an Operator from [New].
func (c *Children) Source() source.Source { return childSource{c} }

type childSource struct{ children *Children }

type queue = workqueue.TypedRateLimitingInterface[reconcile.Request]

func (s childSource) String() string { return "children of " + s.children.parent.Kind }

func (s childSource) Start(ctx context.Context, q queue) error {
	op := s.children.op
	if op.manager == nil {
		return errors.New("an Operator from ForClient has no watch; use operator.New")
	}
	select {
	case <-op.started:
	case <-ctx.Done():
		return nil
	}
	// The parents may be another cluster's, and their children must still be watched.
	if err := s.children.deletions.follow(ctx, op.manager.GetCache(), s.children.example); err != nil {
		op.manager.GetLogger().Error(err, "cannot watch for orphaning deletes", "kind", s.children.parent.Kind)
	}
	enqueue := func(child any) { s.enqueueParent(q, child.(object.Object)) }
	stop := op.watch.Load().Subscribe(mirror.EverySet, &mirror.Subscriber{
		Label: childset.Label,
		Handler: cache.ResourceEventHandlerFuncs{
			AddFunc:    enqueue,
			DeleteFunc: enqueue,
			UpdateFunc: func(before, after any) { // the edit may have taken the parent's name off
				enqueue(before)
				enqueue(after)
			},
		},
		Missed:    func() { s.enqueueAll(q) },
		Connected: func(error) {}, // the watch logs its failures, and calls read from the server meanwhile
	})
	context.AfterFunc(ctx, stop)
	return nil
}

// WaitForSync holds the controller back until the server has answered for each kind.
// Its first reconciles would otherwise all read from the server.
func (s childSource) WaitForSync(ctx context.Context) error {
	op := s.children.op
	watch := op.watch.Load()
	if watch == nil { // the manager has stopped
		return nil
	}
	var places []resource.Place
	for _, gvk := range s.children.kinds {
		mapping, err := op.api.Resolve(ctx, gvk, true)
		if meta.IsNoMatchError(err) {
			watch.Await(gvk)
		} else if err == nil {
			places = append(places, resource.PlaceOf(mapping, ""))
		}
	}
	err := watch.WaitForAnswers(ctx, places, childset.Label)
	if errors.Is(err, context.Canceled) {
		return nil
	}
	return err
}

func (s childSource) enqueueParent(q queue, child object.Object) {
	kind := s.children.parent.GroupKind()
	if parent, found := childset.ParentOf(child, kind); found {
		q.Add(reconcile.Request{NamespacedName: parent})
	}
}

// enqueueAll forgets the parents too, so that one that was deleted is called only once.
func (s childSource) enqueueAll(q queue) {
	for _, parent := range s.children.reconciled.Keys() {
		s.children.reconciled.Remove(parent)
		q.Add(reconcile.Request{NamespacedName: parent})
	}
}
