package ensure

import (
	"context"
	"reflect"
	"slices"
	"sync"

	lru "github.com/hashicorp/golang-lru/v2"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/resourceversion"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/kubekeep/kubekeep/internal/apply"
)

// Lister reads from an informer's cache, as lister.ConfigMaps("shop") does.
type Lister[T Object] interface {
	Get(name string) (T, error)
}

// Cached returns a client that reads from l, which must list what c reaches.
// With it, [Ensure] makes no request while nothing has changed. Keep the client
// between calls: it remembers its verdicts on the last 4,096 objects.
//
// It asks the server when l has no such object or has not yet seen this
// client's own last write. Someone else's change counts once l has it.
func Cached[T Object](c Client[T], l Lister[T]) Client[T] {
	const size = 4096
	return &cached[T]{
		Client: uncached(c), lister: l, verdicts: apply.NewMemo(size),
		bodies: apply.NewLRU[bodyKey, *prepared[T]](size), floors: apply.NewLRU[string, floor](size),
	}
}

type cached[T Object] struct {
	Client[T]
	lister   Lister[T]
	verdicts *apply.Memo
	bodies   *lru.Cache[bodyKey, *prepared[T]]

	mu     sync.Mutex // orders the changes to floors
	floors *lru.Cache[string, floor]
}

// floor is the oldest version of an object that the lister may give.
type floor struct {
	// version is empty when a write left the object in an unknown state.
	version string
	// writes counts them, so that a slow read cannot lower the floor.
	writes int
}

func atLeast(version, floor string) bool {
	order, err := resourceversion.CompareResourceVersion(version, floor)
	return err == nil && order >= 0
}

func (c *cached[T]) Get(ctx context.Context, name string, opts metav1.GetOptions) (T, error) {
	before, written := c.floors.Peek(name)
	if obj, err := c.lister.Get(name); err == nil && (!written || obj.GetUID() != "" && atLeast(obj.GetResourceVersion(), before.version)) {
		return obj.DeepCopyObject().(T), nil
	}
	obj, err := c.Client.Get(ctx, name, opts)
	if err == nil && written {
		c.mu.Lock()
		defer c.mu.Unlock()
		if now, _ := c.floors.Peek(name); now == before {
			c.floors.Add(name, floor{obj.GetResourceVersion(), now.writes})
		}
	}
	return obj, err
}

// wrote raises the floor after a write that returned obj and err.
func (c *cached[T]) wrote(name string, obj T, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	last, _ := c.floors.Peek(name)
	next := floor{writes: last.writes + 1}
	if err == nil && !apply.IsNil(obj) && !atLeast(last.version, obj.GetResourceVersion()) {
		next.version = obj.GetResourceVersion()
	}
	c.floors.Add(name, next)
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
	return apply.Watch(ctx, c.Client, opts)
}

type bodyKey struct{ owner, name string }

// prepared is a body with a copy of all that it was made from. Comparing with
// the copy is far cheaper than converting and hashing again.
type prepared[T Object] struct {
	desired   T
	initial   []string
	parent    types.UID
	readyType reflect.Type
	body      *apply.Body
}

func (c *cached[T]) prepare(owner string, desired T, opts *apply.Options) (*apply.Body, error) {
	if apply.IsNil(desired) || opts.Controlled && (apply.IsNil(opts.Parent) || opts.Parent.GetUID() == "") {
		return prepare(c, owner, desired, opts) // for its error
	}
	key, now := bodyKey{owner, desired.GetName()}, prepared[T]{initial: opts.Initial, readyType: reflect.TypeOf(opts.ReadyType)}
	if opts.Controlled {
		now.parent = opts.Parent.GetUID()
	}
	last, ok := c.bodies.Get(key)
	if ok && last.parent == now.parent && last.readyType == now.readyType && slices.Equal(last.initial, now.initial) && reflect.DeepEqual(last.desired, desired) {
		return last.body, nil
	}
	// The body shares bytes with its source, which the caller may go on to change.
	snapshot, err := apply.Snapshot(desired)
	if err != nil {
		return nil, err
	}
	body, err := prepare(c, owner, snapshot.(T), opts)
	if err == nil {
		c.bodies.Add(key, &prepared[T]{snapshot.(T), now.initial, now.parent, now.readyType, body})
	}
	return body, err
}
