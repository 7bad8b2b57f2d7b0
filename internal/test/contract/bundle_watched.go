package contract

import (
	"cmp"
	"context"
	"maps"
	"strings"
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
func (b Backend) Watched(t testing.TB, namespaces ...string) Backend {
	b.Bundles = b.Bundles.Watch(t.Context(), namespaces...)
	b.catchesUp = true
	return b
}

// catchUp waits until a watched Cluster has seen what others did to the bundle's parent
// and to its members of these kinds. So each call that can go by the watch does.
func (b Backend) catchUp(t testing.TB, objects Objects) {
	t.Helper()
	watch := mirror.Of(b.Bundles)
	if watch == nil || !b.catchesUp {
		return
	}
	label, set, _ := strings.Cut(b.ID().Selector().String(), "=")
	places := sets.New[resource.Place]()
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
		places.Insert(at)
	}
	for at := range places {
		b.catchUpAt(t, watch, at, label, set)
	}
	parents := resource.Place{GroupVersionKind: kinds.ConfigMap.WithVersion("v1"), Plural: "configmaps", Namespace: b.Namespace}
	b.catchUpAt(t, watch, parents, "applyset.kubernetes.io/id", set)
}

func (b Backend) catchUpAt(t testing.TB, watch *mirror.Mirror, at resource.Place, label, set string) {
	t.Helper()
	client := b.Dynamic.Resource(at.GroupVersion().WithResource(at.Plural)).Namespace(at.Namespace)
	var live, seen map[string]string
	err := wait.PollUntilContextTimeout(t.Context(), time.Millisecond, time.Minute, true, func(ctx context.Context) (bool, error) {
		list, err := client.List(ctx, metav1.ListOptions{LabelSelector: label + "=" + set})
		if err != nil {
			return true, ctx.Err() // a kind that is not served has no watch
		}
		kind := watch.Follow(at, label)
		if kind == nil {
			return false, nil
		}
		live = map[string]string{}
		for _, obj := range list.Items {
			live[obj.GetName()] = obj.GetResourceVersion()
		}
		seen = map[string]string{}
		for _, obj := range kind.List(set, at.Namespace) {
			seen[obj.GetName()] = obj.GetResourceVersion()
		}
		return maps.Equal(live, seen), nil
	})
	require.NoError(t, err, "the watch of %s has %v, and the server %v", at.Plural, seen, live)
}
