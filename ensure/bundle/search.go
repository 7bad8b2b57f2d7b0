package bundle

import (
	"cmp"
	"context"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/kubekeep/kubekeep/internal/await"
	"github.com/kubekeep/kubekeep/internal/batch"
	"github.com/kubekeep/kubekeep/internal/kinds"
	"github.com/kubekeep/kubekeep/internal/resource"
)

// search finds where a bundle has members when its parent is gone, as after its
// namespace was deleted. That costs a LIST for each kind that the server has. So
// once a Delete has dealt with the bundle, it is repeated only if a Namespace or a
// cluster role or binding shows that someone has installed the bundle again.
func (op *operation) search(ctx context.Context) (places, error) {
	if remains, known := op.cluster.remains.Get(op.id); known {
		found, err := op.probe(ctx)
		if len(found.without(remains)) == 0 {
			return remains, err
		}
	}
	all, err := op.cluster.api.Listable(ctx)
	if err != nil {
		return nil, err
	}
	return op.searchKinds(ctx, all)
}

// probe looks only for the cluster-scoped kinds that most applications have.
func (op *operation) probe(ctx context.Context) (places, error) {
	var likely []meta.RESTMapping
	for _, kind := range []schema.GroupKind{kinds.Namespace, kinds.ClusterRole, kinds.ClusterRoleBinding} {
		mapping, err := op.cluster.api.Resolve(ctx, kind.WithVersion("v1"), false)
		if err == nil {
			likely = append(likely, mapping)
		}
	}
	return op.searchKinds(ctx, likely)
}

// searchKinds looks in every namespace, or else in the bundle's own. It passes over
// a kind that it may not list, and a broken API unless the bundle defines it.
func (op *operation) searchKinds(ctx context.Context, mappings []meta.RESTMapping) (places, error) {
	results := make([]*listing, len(mappings))
	batch.Each(len(mappings), op.options.concurrency, func(i int) {
		for _, namespace := range []string{"", op.id.Namespace} {
			at := resource.PlaceOf(mappings[i], namespace)
			results[i] = &listing{place: at, served: at, form: resource.Metadata, timeout: readTimeout(ctx, at)}
			if at.Kind == "Event" && kinds.BuiltIn(at.GroupVersionKind) { // there are many, and they expire
				return
			}
			op.listOne(ctx, results[i])
			if !apierrors.IsForbidden(results[i].err) || mappings[i].Scope.Name() == meta.RESTScopeNameRoot {
				return
			}
		}
	})
	found := places{}
	defined := sets.New[string]()
	for _, l := range results {
		for _, obj := range l.objects {
			at := l.served
			at.Namespace = obj.GetNamespace()
			found[scopeOf(at)] = at
			if at.GroupKind() == kinds.CRD {
				defined.Insert(obj.GetName())
			}
		}
	}
	for _, l := range results {
		refused := apierrors.IsForbidden(l.err) || apierrors.IsMethodNotSupported(l.err)
		foreign := isCustom(l.place) && !defined.Has(crdOf(l.place).name)
		if l.err != nil && !refused && foreign {
			op.searchFailed = true
		}
		if refused || foreign {
			l.err = nil
		}
	}
	return found, cmp.Or(await.Reason(ctx), readResult{listings: results}.failure())
}
