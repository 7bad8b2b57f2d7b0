package mirror_test

import (
	"context"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-logr/logr"
	"github.com/go-logr/logr/funcr"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"

	"github.com/kubekeep/kubekeep/internal/mirror"
	"github.com/kubekeep/kubekeep/internal/object"
	"github.com/kubekeep/kubekeep/internal/resource"
)

func TestMain(m *testing.M) {
	// The first one logs. The other paces errors by the real clock, and would sleep for
	// years in a bubble.
	utilruntime.ErrorHandlers = utilruntime.ErrorHandlers[:1]
	goleak.VerifyTestMain(m)
}

const label = "set"

func pods(namespace string) resource.Place {
	return resource.Place{GroupVersionKind: corev1.SchemeGroupVersion.WithKind("Pod"), Plural: "pods", Namespace: namespace}
}

func pod(name, set string, version int) *corev1.Pod {
	return &corev1.Pod{
		Namespace:       "shop",
		Name:            name,
		ResourceVersion: strconv.Itoa(version),
		Labels:          map[string]string{label: set},
		Spec:            corev1.PodSpec{NodeName: "node"},
	}
}

// call is a request of a mirror, which hangs until the test answers or the mirror gives up.
type call struct {
	verb   string
	place  resource.Place
	opts   metav1.ListOptions
	answer chan any
}

// client sends each request to the test.
type client struct {
	resource.Client
	place resource.Place
	calls chan *call
}

func ask[T any](ctx context.Context, c client, verb string, opts metav1.ListOptions) (none T, err error) {
	request := &call{verb, c.place, opts, make(chan any, 1)}
	c.calls <- request
	select {
	case answer := <-request.answer:
		if err, failed := answer.(error); failed {
			return none, err
		}
		return answer.(T), nil
	case <-ctx.Done():
		logr.FromContextOrDiscard(ctx).Error(ctx.Err(), "cut short") // as client-go does
		return none, ctx.Err()
	}
}

func (c client) List(ctx context.Context, selector string) (runtime.Object, error) {
	return ask[runtime.Object](ctx, c, "list", metav1.ListOptions{LabelSelector: selector})
}

func (c client) Watch(ctx context.Context, opts metav1.ListOptions) (watch.Interface, error) {
	return ask[watch.Interface](ctx, c, "watch", opts)
}

// server is the other end of one mirror, in a bubble.
type server struct {
	resource.API
	t      *testing.T
	mirror *mirror.Mirror
	stop   func()
	calls  chan *call
	logged notes
}

func (s *server) Client(at resource.Place, _ resource.Form) resource.Client {
	return client{place: at, calls: s.calls}
}

func newServer(t *testing.T, namespaces ...string) *server {
	s := &server{t: t, calls: make(chan *call, 16)}
	logger := funcr.New(func(_, line string) { s.logged.add(line) }, funcr.Options{})
	ctx, stop := context.WithCancel(logr.NewContext(t.Context(), logger))
	s.stop = stop
	s.mirror = mirror.New(ctx, s, namespaces, func(obj object.Object) bool { return obj.GetName() != "foreign" })
	return s
}

func (s *server) follow() *mirror.Kind {
	synctest.Wait()
	return s.mirror.Follow(pods("shop"), label)
}

// next moves the bubble's clock on to the mirror's next request.
func (s *server) next(verb string) *call {
	s.t.Helper()
	select {
	case c := <-s.calls:
		require.Equal(s.t, verb, c.verb)
		require.Equal(s.t, label, c.opts.LabelSelector)
		return c
	case <-time.After(time.Hour):
		require.FailNow(s.t, "no "+verb)
		return nil
	}
}

func (s *server) requireNoRequest() {
	s.t.Helper()
	time.Sleep(time.Hour)
	require.Empty(s.t, s.calls)
}

func (c *call) reply(answer any) {
	c.answer <- answer
	synctest.Wait()
}

func (c *call) list(version int, items ...*corev1.Pod) {
	list := &corev1.PodList{ResourceVersion: strconv.Itoa(version)}
	for _, item := range items {
		list.Items = append(list.Items, *item)
	}
	c.reply(list)
}

// open answers with a watch that ends only if it is stopped.
func (c *call) open() *watch.RaceFreeFakeWatcher {
	w := watch.NewRaceFreeFake()
	c.reply(w)
	return w
}

// start returns the open watch of a mirror that has listed these at version 10.
func (s *server) start(items ...*corev1.Pod) *watch.RaceFreeFakeWatcher {
	s.t.Helper()
	require.Nil(s.t, s.follow())
	s.next("list").list(10, items...)
	return s.next("watch").open()
}

// notes collects lines from any goroutine.
type notes struct {
	mu    sync.Mutex
	lines []string
}

func (n *notes) add(line string) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.lines = append(n.lines, line)
}

func (n *notes) take() []string {
	synctest.Wait()
	n.mu.Lock()
	defer n.mu.Unlock()
	lines := n.lines
	n.lines = nil
	return lines
}

// subscriber notes what it is told.
type subscriber struct {
	notes
	stop    func()
	failure error
}

func (s *server) subscribe(set, ofLabel string) *subscriber {
	sub := &subscriber{}
	note := func(verb string, obj any) { sub.add(verb + " " + obj.(object.Object).GetName()) }
	sub.stop = s.mirror.Subscribe(set, &mirror.Subscriber{
		Label: ofLabel,
		Handler: cache.ResourceEventHandlerFuncs{
			AddFunc:    func(obj any) { note("add", obj) },
			UpdateFunc: func(_, obj any) { note("update", obj) },
			DeleteFunc: func(obj any) { note("delete", obj) },
		},
		Missed: func() { sub.add("missed") },
		Connected: func(err error) {
			sub.mu.Lock()
			defer sub.mu.Unlock()
			sub.failure = err
		},
	})
	return sub
}

func (s *subscriber) health() error {
	synctest.Wait()
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.failure
}
