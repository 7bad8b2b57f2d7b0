package ensure

import (
	"context"
	"reflect"
	"slices"
	"sync"

	lru "github.com/hashicorp/golang-lru/v2"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/kubekeep/kubekeep/internal/apply"
	"github.com/kubekeep/kubekeep/internal/bounded"
	"github.com/kubekeep/kubekeep/internal/object"
	"github.com/kubekeep/kubekeep/internal/option"
	"github.com/kubekeep/kubekeep/internal/remote"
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
// client's own last write. Someone else's change counts once l has it. If the
// informer strips managedFields, each such change costs one read.
func Cached[T Object](c Client[T], l Lister[T]) Client[T] {
	const size = 4096
	return &cached[T]{
		Client: uncached(c), lister: l, verdicts: apply.NewMemo(size),
		bodies: bounded.NewLRU[bodyKey, *prepared[T]](size), lastWrites: bounded.NewLRU[string, lastWrite](size),
	}
}

type cached[T Object] struct {
	Client[T]
	lister   Lister[T]
	verdicts *apply.Memo
	bodies   *lru.Cache[bodyKey, *prepared[T]]

	mu         sync.Mutex // orders the changes to lastWrites
	lastWrites *lru.Cache[string, lastWrite]
}

// lastWrite gives the oldest version of an object that the lister may give.
type lastWrite struct {
	// version is empty when a write left the object in an unknown state.
	version string
	// writes counts them, so that a slow read cannot take the version back.
	writes int
}

// listed returns the lister's own copy of the object, if it is recent enough.
func (c *cached[T]) listed(name string) (T, bool) {
	last, written := c.lastWrites.Peek(name)
	obj, err := c.lister.Get(name)
	if err != nil {
		return obj, false
	}
	caughtUp := obj.GetUID() != "" && object.AtLeast(obj.GetResourceVersion(), last.version)
	return obj, !written || caughtUp
}

func (c *cached[T]) Get(ctx context.Context, name string, opts metav1.GetOptions) (T, error) {
	before, written := c.lastWrites.Peek(name)
	listed, ok := c.listed(name)
	if ok && (!remote.NeedsManagers(ctx) || object.HasManagers(listed)) {
		return listed.DeepCopyObject().(T), nil
	}
	obj, err := c.Client.Get(ctx, name, opts)
	if err == nil && written {
		c.mu.Lock()
		defer c.mu.Unlock()
		if now, _ := c.lastWrites.Peek(name); now == before {
			c.lastWrites.Add(name, lastWrite{obj.GetResourceVersion(), now.writes})
		}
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

// prepareJob gives the job its body and the verdicts. It returns the lister's object
// if a verdict settles that, which needs no managedFields.
func (c *cached[T]) prepareJob(job *apply.Job, owner string, desired T) (read apply.LastRead, err error) {
	job.Memo = c.verdicts
	if job.Body, err = c.prepare(owner, desired, job.Settings); err != nil {
		return read, err
	}
	if listed, ok := c.listed(desired.GetName()); ok && (job.Settings.CreateOnly || job.Remembers(listed)) {
		read = apply.LastRead{Known: true, Object: listed.DeepCopyObject().(T)}
	}
	return read, nil
}

func (c *cached[T]) prepare(owner string, desired T, opts *option.Settings) (*apply.Body, error) {
	if object.IsNil(desired) || opts.Controlled && (object.IsNil(opts.Parent) || opts.Parent.GetUID() == "") {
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
	snapshot, err := object.Snapshot(desired)
	if err != nil {
		return nil, err
	}
	body, err := prepare(c, owner, snapshot.(T), opts)
	if err == nil {
		c.bodies.Add(key, &prepared[T]{snapshot.(T), now.initial, now.parent, now.readyType, body})
	}
	return body, err
}
