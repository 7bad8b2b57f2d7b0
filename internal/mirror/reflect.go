package mirror

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/go-logr/logr"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"

	"github.com/kubekeep/kubekeep/internal/resource"
)

// ListFirst makes a reflector list and then watch. Streaming its initial state instead
// would hide each fresh start, and hangs on fakes.
type ListFirst struct{ *cache.ListWatch }

// IsWatchListSemanticsUnSupported is how a reflector asks.
func (ListFirst) IsWatchListSemanticsUnSupported() bool { return true }

// answerTimeout bounds a list, and the opening of a watch. It is well above the minute
// that a server gives itself by default.
const answerTimeout = 5 * time.Minute

var errSilent = errors.New("the server did not answer")

// run follows the kind until the mirror ends, or the kind is no longer served.
func (k *Kind) run() {
	ctx, stop := context.WithCancel(k.mirror.ctx)
	defer stop()
	ctx = resource.Quiet(ctx)
	client := k.mirror.api.Client(k.from.place, resource.Typed)
	// A server may list a kind and yet answer that it has no watch. To take that for
	// unserved would have each use start it again, with no backoff.
	hasWatched := false
	noteAnswer := func(err error, mayBeUnserved bool) {
		switch {
		case ctx.Err() != nil: // the request was cut short on purpose
		case mayBeUnserved && apierrors.IsNotFound(err): // the next use starts it again
			stop()
			k.unserved()
		case apierrors.IsForbidden(err) && k.mirror.narrow(k.from):
			stop()
			k.setFailure(nil)
		default:
			k.setFailure(err)
		}
	}
	connect := &cache.ListWatch{
		// It ignores the reflector's options, which would allow a list that is out of date.
		ListWithContextFunc: func(ctx context.Context, _ metav1.ListOptions) (runtime.Object, error) {
			k.forgetWrites()
			list, end, err := request(ctx, k, func(ctx context.Context) (runtime.Object, error) { return client.List(ctx, k.from.label) })
			end()
			if err != nil { // only an open watch ends a failure
				noteAnswer(err, true)
			}
			return list, err
		},
		WatchFuncWithContext: func(ctx context.Context, opts metav1.ListOptions) (watch.Interface, error) {
			w, err := k.watch(ctx, client, opts)
			noteAnswer(err, hasWatched)
			hasWatched = hasWatched || err == nil
			return w, err
		},
	}
	reflector := cache.NewReflectorWithOptions(ListFirst{connect}, nil, store{k}, cache.ReflectorOptions{
		Name: k.from.place.Plural, Logger: new(logr.FromContextOrDiscard(ctx)),
	})
	reflector.RunWithContext(ctx)
}

// request gives up on a server that does not answer. The context of an answer lasts
// until end is called, as a watch needs it to.
func request[T any](ctx context.Context, k *Kind, send func(context.Context) (T, error)) (answer T, end func(), err error) {
	k.wanted.Store(false)
	ctx, cancel := context.WithCancel(ctx)
	timer := time.AfterFunc(answerTimeout, cancel)
	answer, err = send(ctx)
	late := !timer.Stop()
	if err != nil && late {
		err = errSilent
	}
	return answer, cancel, err
}

// watch also ends by this process's clock, as a silent connection would never bring
// the server's own timeout.
func (k *Kind) watch(ctx context.Context, client resource.Client, opts metav1.ListOptions) (watch.Interface, error) {
	opts.LabelSelector = k.from.label
	w, end, err := request(ctx, k, func(ctx context.Context) (watch.Interface, error) { return client.Watch(ctx, opts) })
	if err != nil {
		end()
		return nil, err
	}
	k.current.Store(true)
	open := &openWatch{Interface: w, kind: k, end: end}
	open.overdue = time.AfterFunc(time.Duration(*opts.TimeoutSeconds)*time.Second+time.Minute, w.Stop)
	return open, nil
}

// openWatch marks the copy as current for as long as the reflector reads it.
type openWatch struct {
	watch.Interface
	kind    *Kind
	overdue *time.Timer
	end     func()
}

func (w *openWatch) Stop() {
	w.kind.current.Store(false)
	w.overdue.Stop()
	w.Interface.Stop()
	w.end()
}

func (k *Kind) setFailure(err error) {
	var failure *error
	if err != nil {
		failure = new(fmt.Errorf("%s: %w", k.from.place.Plural, err))
	}
	if k.failure.Swap(failure) == nil && err == nil {
		return
	}
	k.mirror.reporting.Lock()
	defer k.mirror.reporting.Unlock()
	all := k.mirror.failures()
	for _, s := range k.mirror.allSubscribers() {
		s.Connected(all)
	}
}

// unserved tells of a kind that has gone with its objects, but not of one that never came.
func (k *Kind) unserved() {
	k.setFailure(nil)
	k.mu.RLock()
	wasListed := k.entries != nil
	k.mu.RUnlock()
	if wasListed {
		k.mirror.missed()
	}
}

func (m *Mirror) missed() {
	for _, s := range m.allSubscribers() {
		s.Missed()
	}
}
