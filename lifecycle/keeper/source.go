package keeper

import (
	"context"
	"errors"

	"github.com/go-logr/logr"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"

	"github.com/kubekeep/kubekeep/internal/mirror"
	"github.com/kubekeep/kubekeep/internal/object"
	"github.com/kubekeep/kubekeep/internal/resource"
	"github.com/kubekeep/kubekeep/labels"
)

// Source is a set of objects to watch. Make one with [Object], [Selected], [Informer]
// or [Bundle].
type Source struct {
	name    string
	run     func(context.Context, listener) error
	invalid error
	// unwatched, if set, says which of its objects the source does not watch.
	unwatched func() error
}

// listener is how a source tells its keeper what it sees.
type listener struct {
	changed   func()
	reverted  func(object string, r relevance)
	connected func(error)
}

// Client lists and watches one kind, as generated and dynamic clients do.
type Client[L runtime.Object] interface {
	List(ctx context.Context, opts metav1.ListOptions) (L, error)
	Watch(ctx context.Context, opts metav1.ListOptions) (watch.Interface, error)
}

// Object watches the object of this name, whether or not it exists yet.
func Object[L runtime.Object](c Client[L], name string) Source {
	if err := object.CheckName(name); err != nil {
		return Source{invalid: err}
	}
	return watched(c, name, metav1.ListOptions{FieldSelector: fields.OneTermEqualSelector("metadata.name", name).String()})
}

// Selected watches the objects that s selects. One that loses its labels counts
// as changed.
func Selected[L runtime.Object](c Client[L], s labels.Selector) Source {
	if s == nil {
		return Source{invalid: errors.New("the selector is nil")}
	}
	return watched(c, s.String(), metav1.ListOptions{LabelSelector: s.String()})
}

// Informer watches through an informer that the caller runs, such as the one
// behind an ensure.Cached client. If it also holds objects that are not the
// keeper's, give the keeper's keys: "namespace/name", or "name" for no namespace.
func Informer(informer cache.SharedInformer, keys ...string) Source {
	if informer == nil {
		return Source{invalid: errors.New("the informer is nil")}
	}
	return Source{name: "informer", run: func(ctx context.Context, l listener) error {
		registration, err := informer.AddEventHandler(newHandler(l, cache.DeletionHandlingMetaNamespaceKeyFunc, sets.New(keys...)))
		if err != nil {
			return err
		}
		select {
		case <-registration.HasSyncedChecker().Done():
			l.changed() // the first run may have read an empty cache
		case <-ctx.Done():
		}
		<-ctx.Done()
		return informer.RemoveEventHandler(registration)
	}}
}

func watched[L runtime.Object](c Client[L], name string, selection metav1.ListOptions) Source {
	if c == nil {
		return Source{invalid: errors.New("the client is nil")}
	}
	narrow := func(opts metav1.ListOptions) metav1.ListOptions {
		opts.LabelSelector = selection.LabelSelector
		opts.FieldSelector = selection.FieldSelector
		return opts
	}
	return Source{name: name, run: func(ctx context.Context, l listener) error {
		ctx = resource.Quiet(ctx)
		connect := &cache.ListWatch{
			ListWithContextFunc: func(ctx context.Context, opts metav1.ListOptions) (runtime.Object, error) {
				list, err := c.List(ctx, narrow(opts))
				if err != nil {
					l.connected(err)
					return nil, err
				}
				l.changed() // an object made and deleted while nobody watched gives no event
				return list, nil
			},
			WatchFuncWithContext: func(ctx context.Context, opts metav1.ListOptions) (watch.Interface, error) {
				w, err := c.Watch(ctx, narrow(opts))
				l.connected(err)
				return w, err
			},
		}
		_, informer := cache.NewInformerWithOptions(cache.InformerOptions{
			Logger:        new(logr.FromContextOrDiscard(ctx)),
			ListerWatcher: mirror.ListFirst{ListWatch: connect},
			Handler:       newHandler(l, cache.DeletionHandlingMetaNamespaceKeyFunc, nil),
		})
		informer.RunWithContext(ctx)
		return nil
	}}
}
