package keeper

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/kubekeep/kubekeep/ensure/bundle"
	"github.com/kubekeep/kubekeep/internal/kinds"
	"github.com/kubekeep/kubekeep/internal/mirror"
	"github.com/kubekeep/kubekeep/internal/object"
	"github.com/kubekeep/kubekeep/internal/resource"
)

// Bundle watches the members and the parent of a bundle, through the watches of a
// Cluster from [bundle.Cluster.Watch]. The keeper's function must ensure the bundle on
// that Cluster, which is how it learns the kinds. If the bundle reaches into a namespace
// that the Cluster does not watch, [Keeper.Health] says so.
func Bundle(watched *bundle.Cluster, id bundle.ID) Source {
	if watched == nil || mirror.Of(watched) == nil {
		return Source{invalid: errors.New("the Cluster is not watched; pass the result of its Watch")}
	}
	watch := mirror.Of(watched)
	label, set, _ := strings.Cut(id.Selector().String(), "=")
	unwatched := func() error {
		namespaces := slices.DeleteFunc(namespacesOf(watch, id, set), watch.Covers)
		if len(namespaces) > 0 {
			return fmt.Errorf("watch bundle %s: the Cluster does not watch the namespaces %q", id, namespaces)
		}
		return nil
	}
	return Source{name: "bundle " + id.String(), unwatched: unwatched, run: func(ctx context.Context, l listener) error {
		stop := watch.Subscribe(set, &mirror.Subscriber{Label: label, Handler: newHandler(l, kindAndKey, nil), Missed: l.changed, Connected: l.connected})
		defer stop()
		l.changed() // the first run may have ended before the subscription
		select {
		case <-watch.Done():
			l.connected(errors.New("the context of the Cluster's Watch has ended"))
			<-ctx.Done()
		case <-ctx.Done():
		}
		return nil
	}}
}

// namespacesOf returns the bundle's own namespace, and those that its parent records
// as an ApplySet does.
func namespacesOf(watch *mirror.Mirror, id bundle.ID, set string) []string {
	namespaces := []string{id.Namespace}
	configMaps := resource.Place{GroupVersionKind: kinds.ConfigMap.WithVersion("v1"), Plural: "configmaps", Namespace: id.Namespace}
	parents := watch.Follow(configMaps, "applyset.kubernetes.io/id")
	if parents == nil {
		return namespaces
	}
	for _, parent := range parents.List(set, id.Namespace) {
		if others := parent.GetAnnotations()["applyset.kubernetes.io/additional-namespaces"]; others != "" {
			namespaces = append(namespaces, strings.Split(others, ",")...)
		}
	}
	return namespaces
}

// kindAndKey tells apart the members of one name.
func kindAndKey(item any) (string, error) {
	obj := item.(object.Object)
	gvk, _ := object.KindOf(obj) // a watch gives only kinds that are known
	return kinds.Describe(gvk.Kind, obj.GetNamespace(), obj.GetName()), nil
}
