package keeper

import (
	"context"
	"errors"
	"strings"

	"github.com/kubekeep/kubekeep/ensure/bundle"
	"github.com/kubekeep/kubekeep/internal/kinds"
	"github.com/kubekeep/kubekeep/internal/mirror"
	"github.com/kubekeep/kubekeep/internal/object"
)

// Bundle watches the members and the parent of a bundle, through the watches of a
// Cluster from [bundle.Cluster.Watch]. The keeper's function must ensure the bundle on
// that Cluster, which is how it learns the kinds.
func Bundle(watched *bundle.Cluster, id bundle.ID) Source {
	if watched == nil || mirror.Of(watched) == nil {
		return Source{invalid: errors.New("the Cluster is not watched; pass the result of its Watch")}
	}
	watch := mirror.Of(watched)
	label, set, _ := strings.Cut(id.Selector().String(), "=")
	return Source{name: "bundle " + id.String(), run: func(ctx context.Context, l listener) error {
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

// kindAndKey tells apart the members of one name.
func kindAndKey(item any) (string, error) {
	obj := item.(object.Object)
	gvk, _ := object.KindOf(obj) // a watch gives only kinds that are known
	return kinds.Describe(gvk.Kind, obj.GetNamespace(), obj.GetName()), nil
}
