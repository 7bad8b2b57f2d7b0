package operator

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kubekeep/kubekeep/internal/bounded"
	"github.com/kubekeep/kubekeep/internal/object"
)

// deletions remembers how parents were deleted. The garbage collector takes the finalizer
// of an orphaning delete off within moments, so a reconciler may never be given a parent
// that has it. An informer's handler is given every version.
type deletions struct {
	following atomic.Bool
	seen      *lru.Cache[types.UID, deletion]
}

type deletion struct {
	// version is the parent's latest that the handler has seen.
	version   string
	orphaning bool
}

func newDeletions() *deletions {
	return &deletions{seen: bounded.NewLRU[types.UID, deletion](maxParents)}
}

// follow shares the informer that the controller has for its parents.
func (d *deletions) follow(ctx context.Context, informers cache.Informers, example client.Object) error {
	informer, err := informers.GetInformer(ctx, example, cache.BlockUntilSynced(false))
	if err != nil {
		return err
	}
	if d.following.Swap(true) {
		return nil
	}
	_, err = informer.AddEventHandler(toolscache.ResourceEventHandlerFuncs{
		AddFunc:    d.note,
		UpdateFunc: func(_, parent any) { d.note(parent) },
	})
	return err
}

func (d *deletions) note(item any) {
	parent := item.(client.Object)
	if parent.GetDeletionTimestamp() == nil {
		return
	}
	earlier, _ := d.seen.Get(parent.GetUID())
	d.seen.Add(parent.GetUID(), deletion{parent.GetResourceVersion(), earlier.orphaning || isOrphaning(parent)})
}

// wasOrphaning first lets the handler reach this version of the parent. It gives up on
// that after a while, as the informer may not select the parent at all.
func (d *deletions) wasOrphaning(ctx context.Context, parent object.Object) (bool, error) {
	const patience = 5 * time.Second
	if slices.Contains(parent.GetFinalizers(), metav1.FinalizerOrphanDependents) {
		return true, nil
	}
	if !d.following.Load() || parent.GetDeletionTimestamp() == nil {
		return false, nil
	}
	var last deletion
	err := wait.PollUntilContextTimeout(ctx, 5*time.Millisecond, patience, true, func(context.Context) (bool, error) {
		last, _ = d.seen.Get(parent.GetUID())
		return last.orphaning || object.AtLeast(last.version, parent.GetResourceVersion()), nil
	})
	if errors.Is(err, context.DeadlineExceeded) {
		err = ctx.Err()
	}
	return last.orphaning, err
}
