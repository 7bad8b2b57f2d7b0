package contract

import (
	"cmp"
	"context"
	"maps"
	"reflect"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/kubekeep/kubekeep/internal/kinds"
	"github.com/kubekeep/kubekeep/internal/mirror"
	"github.com/kubekeep/kubekeep/internal/object"
	"github.com/kubekeep/kubekeep/internal/resource"
)

// Watched returns the backend with a watched Cluster, whose installs wait for its watch.
// So each call that can go by the watch does.
func (b Backend) Watched(t testing.TB, namespaces ...string) Backend {
	b.Bundles = b.Bundles.Watch(t.Context(), namespaces...)
	b.aroundInstall = func(t testing.TB, b Backend, objects Objects, install func()) {
		b.catchUp(t, objects)
		install()
	}
	return b
}

// LosingItsWatch is for a backend whose Cluster is watched. It calls lose once the watch
// has the first install, so that every later call has a copy that is out of date.
func (b Backend) LosingItsWatch(lose func()) Backend {
	var installed atomic.Bool
	b.aroundInstall = func(t testing.TB, b Backend, objects Objects, install func()) {
		first := !installed.Swap(true)
		install()
		if first {
			b.catchUp(t, objects)
			lose()
			b.awaitLoss(t, objects)
		}
	}
	return b
}

// WithALaggingWatch is for a backend whose Cluster is watched. The watch is held back once
// it has the first install. It gets later ones only along with a change by someone else,
// which no call could otherwise know of.
func (b Backend) WithALaggingWatch(hold func(held bool)) Backend {
	var mu sync.Mutex
	// left is what the last install left on the server.
	var left map[copied]map[string]string
	deliver := func(t testing.TB, b Backend, objects Objects) {
		hold(false)
		b.catchUp(t, objects)
		hold(true)
	}
	b.aroundInstall = func(t testing.TB, b Backend, objects Objects, install func()) {
		mu.Lock()
		if !reflect.DeepEqual(left, b.versionsOnServer(t, objects)) {
			deliver(t, b, objects)
		}
		mu.Unlock()
		install()
		mu.Lock()
		defer mu.Unlock()
		if left == nil {
			deliver(t, b, objects)
		}
		left = b.versionsOnServer(t, objects)
	}
	return b
}

// copied is what one of a Cluster's watches follows.
type copied struct {
	place resource.Place
	label string
}

// copiedFor returns the bundle's parent, and its members of these objects' kinds.
func (b Backend) copiedFor(objects Objects) sets.Set[copied] {
	parents := resource.Place{GroupVersionKind: kinds.ConfigMap.WithVersion("v1"), Plural: "configmaps", Namespace: b.Namespace}
	all := sets.New(copied{parents, "applyset.kubernetes.io/id"})
	for _, obj := range objects {
		gvk, err := object.KindOf(obj)
		if err != nil {
			continue
		}
		at := resource.Place{GroupVersionKind: gvk, Plural: kinds.Guess(gvk, nil).Resource.Resource}
		if gvk.Kind == "Mouse" {
			at.Plural = "mice"
		}
		if !kinds.ClusterScoped(gvk.GroupKind()) {
			at.Namespace = cmp.Or(obj.GetNamespace(), b.Namespace)
		}
		all.Insert(copied{at, "applyset.kubernetes.io/part-of"})
	}
	return all
}

func (b Backend) applySet() string {
	_, set, _ := strings.Cut(b.ID().Selector().String(), "=")
	return set
}

// versionsAt returns the server's resourceVersions by name, or nil if the kind is not served.
func (b Backend) versionsAt(ctx context.Context, c copied) map[string]string {
	client := b.Dynamic.Resource(c.place.GroupVersion().WithResource(c.place.Plural)).Namespace(c.place.Namespace)
	list, err := client.List(ctx, metav1.ListOptions{LabelSelector: c.label + "=" + b.applySet()})
	if err != nil {
		return nil
	}
	versions := map[string]string{}
	for _, obj := range list.Items {
		versions[obj.GetName()] = obj.GetResourceVersion()
	}
	return versions
}

func (b Backend) versionsOnServer(t testing.TB, objects Objects) map[copied]map[string]string {
	all := map[copied]map[string]string{}
	for c := range b.copiedFor(objects) {
		all[c] = b.versionsAt(t.Context(), c)
	}
	return all
}

// catchUp waits until the watch has what the server has.
func (b Backend) catchUp(t testing.TB, objects Objects) {
	t.Helper()
	for c := range b.copiedFor(objects) {
		var live, seen map[string]string
		err := poll(t, func(ctx context.Context) bool {
			live = b.versionsAt(ctx, c)
			if live == nil {
				return ctx.Err() == nil // a kind that is not served has no watch
			}
			kind := mirror.Of(b.Bundles).Follow(c.place, c.label)
			if kind == nil {
				return false
			}
			seen = map[string]string{}
			for _, obj := range kind.List(b.applySet(), c.place.Namespace) {
				seen[obj.GetName()] = obj.GetResourceVersion()
			}
			return maps.Equal(live, seen)
		})
		require.NoError(t, err, "the watch of %s has %v, and the server %v", c.place.Plural, seen, live)
	}
}

// awaitLoss waits until the Cluster has noticed that its watches have ended.
func (b Backend) awaitLoss(t testing.TB, objects Objects) {
	t.Helper()
	for c := range b.copiedFor(objects) {
		err := poll(t, func(context.Context) bool { return mirror.Of(b.Bundles).Follow(c.place, c.label) == nil })
		require.NoError(t, err, "the watch of %s still counts as open", c.place.Plural)
	}
}

func poll(t testing.TB, done func(context.Context) bool) error {
	return wait.PollUntilContextTimeout(t.Context(), time.Millisecond, time.Minute, true, func(ctx context.Context) (bool, error) {
		return done(ctx), nil
	})
}
