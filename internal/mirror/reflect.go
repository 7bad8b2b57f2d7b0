package mirror

import (
	"context"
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

// run follows the kind until the mirror ends, or the kind is no longer served.
func (k *Kind) run() {
	ctx, stop := context.WithCancel(k.mirror.ctx)
	defer stop()
	client := k.mirror.api.Client(k.from.place, resource.Typed)
	connect := &cache.ListWatch{
		// It ignores the reflector's options, which would allow a list that is out of date.
		ListWithContextFunc: func(ctx context.Context, _ metav1.ListOptions) (runtime.Object, error) {
			list, err := client.List(ctx, k.from.label)
			if apierrors.IsNotFound(err) { // the next use starts it again
				stop()
				k.unserved()
			} else if err != nil {
				k.setFailure(err)
			}
			return list, err
		},
		WatchFuncWithContext: func(ctx context.Context, opts metav1.ListOptions) (watch.Interface, error) {
			return k.watch(ctx, client, opts)
		},
	}
	reflector := cache.NewReflectorWithOptions(ListFirst{connect}, nil, store{k}, cache.ReflectorOptions{
		Name: k.from.place.Plural, Logger: new(logr.FromContextOrDiscard(ctx)),
	})
	reflector.RunWithContext(ctx)
}

// watch also ends by this process's clock, as a silent connection would never bring
// the server's own timeout.
func (k *Kind) watch(ctx context.Context, client resource.Client, opts metav1.ListOptions) (watch.Interface, error) {
	opts.LabelSelector = k.from.label
	w, err := client.Watch(ctx, opts)
	k.setFailure(err)
	if err != nil {
		return nil, err
	}
	k.current.Store(true)
	open := &openWatch{Interface: w, kind: k}
	open.overdue = time.AfterFunc(time.Duration(*opts.TimeoutSeconds)*time.Second+time.Minute, w.Stop)
	return open, nil
}

// openWatch marks the copy as current for as long as the reflector reads it.
type openWatch struct {
	watch.Interface
	kind    *Kind
	overdue *time.Timer
}

func (w *openWatch) Stop() {
	w.kind.current.Store(false)
	w.overdue.Stop()
	w.Interface.Stop()
}

func (k *Kind) setFailure(err error) {
	var failure *error
	if err != nil {
		failure = new(fmt.Errorf("%s: %w", k.from.place.Plural, err))
	}
	if k.failure.Swap(failure) == nil && err == nil {
		return
	}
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
		k.missed()
	}
}

func (k *Kind) missed() {
	for _, s := range k.mirror.allSubscribers() {
		s.Missed()
	}
}
