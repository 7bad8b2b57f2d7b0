package bundle_test

import (
	"cmp"
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/dynamic"

	"github.com/kubekeep/kubekeep/ensure/bundle"
	"github.com/kubekeep/kubekeep/ensure/ensuretest"
	"github.com/kubekeep/kubekeep/internal/kinds"
)

// condition is the state of the watches of one resource.
type condition string

const (
	sound     condition = ""
	lagging   condition = "lagging"
	broken    condition = "broken"
	expired   condition = "expired"
	forbidden condition = "forbidden"
)

// wires carries the watches of a Cluster, and can spoil those of each resource.
type wires struct {
	mu    sync.Mutex
	state map[string]condition
	// refusing keeps every watch from opening, as while the server is down.
	refusing atomic.Bool
	// changed is closed and replaced when state changes.
	changed chan struct{}
}

func newWires() *wires { return &wires{state: map[string]condition{}, changed: make(chan struct{})} }

// everyResource stands for those that have no condition of their own.
const everyResource = ""

func (w *wires) set(resource string, to condition) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.state[resource] = to
	close(w.changed)
	w.changed = make(chan struct{})
}

func (w *wires) get(resource string) (condition, <-chan struct{}) {
	w.mu.Lock()
	defer w.mu.Unlock()
	return cmp.Or(w.state[resource], w.state[everyResource]), w.changed
}

func fewResources() (resources []string) {
	for _, gvk := range fewKinds() {
		resources = append(resources, kinds.Guess(gvk, nil).Resource.Resource)
	}
	return resources
}

// shake gives one resource a random condition, which it returns.
func (w *wires) shake(random *rand.Rand) condition {
	resources := fewResources()
	to := []condition{sound, sound, sound, lagging, lagging, lagging, broken, expired, forbidden}[random.IntN(9)]
	w.set(resources[random.IntN(len(resources))], to)
	return to
}

// mend returns once every watch has had the time to open again and catch up.
func (w *wires) mend() {
	for _, resource := range fewResources() {
		w.set(resource, sound)
	}
	outwaitBackoff()
}

// outwaitBackoff moves the clock of a bubble past a reflector's longest delay.
func outwaitBackoff() {
	time.Sleep(3 * time.Minute)
	synctest.Wait()
}

// watchKey marks the context of a Cluster's Watch, to tell its requests from a call's.
type watchKey struct{}

// watch returns a watched Cluster. The requests of its calls go through around.
func (w *wires) watch(ctx context.Context, c *ensuretest.Cluster, mapper meta.RESTMapper, around hook) *bundle.Cluster {
	client := wiredClient{interceptedClient{c.Dynamic, around}, w}
	return bundle.NewCluster(client, mapper).Watch(context.WithValue(ctx, watchKey{}, true))
}

type wiredClient struct {
	interceptedClient
	wires *wires
}

func (c wiredClient) Resource(gvr schema.GroupVersionResource) dynamic.NamespaceableResourceInterface {
	calls := c.interceptedClient.Resource(gvr)
	return wiredResource{calls, calls, c.next.Resource(gvr), gvr.GroupResource(), c.wires}
}

// wiredResource serves only watches of all namespaces.
type wiredResource struct {
	dynamic.ResourceInterface
	calls, direct dynamic.NamespaceableResourceInterface
	resource      schema.GroupResource
	wires         *wires
}

func (c wiredResource) Namespace(namespace string) dynamic.ResourceInterface {
	c.ResourceInterface = c.calls.Namespace(namespace)
	return c
}

func (c wiredResource) List(ctx context.Context, opts metav1.ListOptions) (*unstructured.UnstructuredList, error) {
	if ctx.Value(watchKey{}) == nil {
		return c.ResourceInterface.List(ctx, opts)
	}
	return c.direct.List(ctx, opts)
}

func (c wiredResource) Watch(ctx context.Context, opts metav1.ListOptions) (watch.Interface, error) {
	if ctx.Value(watchKey{}) == nil {
		return c.ResourceInterface.Watch(ctx, opts)
	}
	if state, _ := c.wires.get(c.resource.Resource); state == forbidden {
		return nil, apierrors.NewForbidden(c.resource, "", errors.New("no watch"))
	}
	if c.wires.refusing.Load() {
		return nil, io.ErrClosedPipe
	}
	source, err := c.direct.Watch(ctx, opts)
	if err != nil {
		return nil, err
	}
	events := make(chan watch.Event)
	proxy := watch.NewProxyWatcher(events)
	go c.relay(source, events, proxy.StopChan())
	return proxy, nil
}

func (c wiredResource) relay(source watch.Interface, events chan<- watch.Event, stop <-chan struct{}) {
	defer close(events)
	defer source.Stop()
	send := func(event watch.Event) {
		select {
		case events <- event:
		case <-stop:
		}
	}
	for {
		incoming := source.ResultChan()
		state, changed := c.wires.get(c.resource.Resource)
		switch state {
		case lagging:
			incoming = nil
		case expired:
			send(watch.Event{Type: watch.Error, Object: &apierrors.NewResourceExpired("too old").ErrStatus})
			return
		case broken, forbidden:
			return
		}
		select {
		case event, open := <-incoming:
			if !open {
				return
			}
			send(event)
		case <-changed:
		case <-stop:
			return
		}
	}
}

// inBubble runs a test on a clock that moves only when every goroutine is blocked.
func inBubble(t *testing.T, name string, test func(*testing.T)) {
	t.Run(name, func(t *testing.T) { synctest.Test(t, test) })
}
