package ensure

import (
	"context"
	"sync"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/kubekeep/kubekeep/internal/apply"
	"github.com/kubekeep/kubekeep/internal/bounded"
	"github.com/kubekeep/kubekeep/internal/object"
	"github.com/kubekeep/kubekeep/internal/remote"
)

// Lister reads from an informer's cache, as lister.ConfigMaps("shop") does.
type Lister[T Object] interface {
	Get(name string) (T, error)
}

// Cached returns a client that reads from l, which must list what c reaches.
// With it, [Ensure] makes no request while nothing but the status has changed. Keep
// the client between calls: it remembers its verdicts on the last 65,536 objects.
//
// It asks the server when l has no such object or has not yet seen this
// client's own last write. Someone else's change counts once l has it. If the
// informer strips managedFields, each such change costs one read.
func Cached[T Object](c Client[T], l Lister[T]) Client[T] {
	const size = 1 << 16
	return &cached[T]{
		Client:     uncached(c),
		lister:     l,
		verdicts:   apply.NewMemo(size),
		given:      bounded.NewLRU[givenKey, given](size),
		lastWrites: bounded.NewLRU[string, lastWrite](size),
	}
}

type cached[T Object] struct {
	Client[T]
	lister   Lister[T]
	verdicts *apply.Memo
	given    *lru.Cache[givenKey, given]

	mu         sync.Mutex // orders the changes to lastWrites
	lastWrites *lru.Cache[string, lastWrite]
}

// lastWrite gives the oldest version of an object that the lister may give.
type lastWrite struct {
	// version is empty when a write left the object in an unknown state.
	version string
	// writes counts them, so that a slow read cannot take the version back.
	writes int
	// absentUntil is how long the server's word holds that there is no such object.
	absentUntil time.Time
}

// listed returns the lister's own copy of the object, if it is recent enough.
func (c *cached[T]) listed(name string) (T, bool) {
	last, _ := c.lastWrites.Peek(name)
	obj, err := c.lister.Get(name)
	if err != nil {
		return obj, false
	}
	if last.writes == 0 {
		return obj, true
	}
	return obj, obj.GetUID() != "" && object.AtLeast(obj.GetResourceVersion(), last.version)
}

// knownAbsent reports whether both the lister and, lately, the server have no such
// object. The lister's word alone will not do, as its informer may have a selector.
func (c *cached[T]) knownAbsent(name string) bool {
	last, _ := c.lastWrites.Peek(name)
	if !time.Now().Before(last.absentUntil) {
		return false
	}
	_, err := c.lister.Get(name)
	return apierrors.IsNotFound(err)
}

func (c *cached[T]) Get(ctx context.Context, name string, opts metav1.GetOptions) (T, error) {
	before, _ := c.lastWrites.Peek(name)
	listed, ok := c.listed(name)
	if ok && (!remote.NeedsManagers(ctx) || object.HasManagers(listed)) {
		return listed.DeepCopyObject().(T), nil
	}
	obj, err := c.Client.Get(ctx, name, opts)
	next := lastWrite{writes: before.writes}
	switch {
	case err == nil:
		next.version = obj.GetResourceVersion()
	case remote.IsAbsent(err, name):
		next.absentUntil = time.Now().Add(apply.TrustWritesFor)
	default:
		return obj, err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if now, _ := c.lastWrites.Peek(name); now == before {
		c.lastWrites.Add(name, next)
	}
	return obj, err
}

// wrote notes a write that returned obj and err.
func (c *cached[T]) wrote(name string, obj T, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	last, _ := c.lastWrites.Peek(name)
	next := lastWrite{writes: last.writes + 1}
	if err == nil && !object.IsNil(obj) && !object.AtLeast(last.version, obj.GetResourceVersion()) {
		next.version = obj.GetResourceVersion()
	}
	c.lastWrites.Add(name, next)
}

func (c *cached[T]) Create(ctx context.Context, obj T, opts metav1.CreateOptions) (T, error) {
	created, err := c.Client.Create(ctx, obj, opts)
	c.wrote(obj.GetName(), created, err)
	return created, err
}

func (c *cached[T]) Update(ctx context.Context, obj T, opts metav1.UpdateOptions) (T, error) {
	updated, err := c.Client.Update(ctx, obj, opts)
	c.wrote(obj.GetName(), updated, err)
	return updated, err
}

func (c *cached[T]) Patch(ctx context.Context, name string, pt types.PatchType, data []byte, opts metav1.PatchOptions, subresources ...string) (T, error) {
	patched, err := c.Client.Patch(ctx, name, pt, data, opts, subresources...)
	c.wrote(name, patched, err)
	return patched, err
}

func (c *cached[T]) Delete(ctx context.Context, name string, opts metav1.DeleteOptions) error {
	err := c.Client.Delete(ctx, name, opts)
	c.wrote(name, *new(T), err)
	return err
}

func (c *cached[T]) Watch(ctx context.Context, opts metav1.ListOptions) (watch.Interface, error) {
	return remote.Watch(ctx, c.Client, opts)
}
