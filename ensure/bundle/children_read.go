package bundle

import (
	"context"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/kubekeep/kubekeep/internal/kinds"
	"github.com/kubekeep/kubekeep/internal/mirror"
	"github.com/kubekeep/kubekeep/internal/resource"
)

// declaredKind is one that children may have, and that is served as far as is known.
type declaredKind struct {
	mapping meta.RESTMapping
	// namespaces are where to look if the account may not look in all.
	namespaces []string
}

// declaredKinds also returns a failed listing for each kind that it could not look up.
func (op *operation) declaredKinds(ctx context.Context, given []*member) (declared []declaredKind, failed []*listing) {
	declared = make([]declaredKind, 0, len(op.childSet.Kinds))
	for _, gvk := range op.childSet.Kinds {
		mapping, err := op.mappingOf(ctx, gvk, given)
		if err == nil {
			declared = append(declared, declaredKind{mapping, op.likelyNamespaces(mapping, given)})
		} else if !meta.IsNoMatchError(err) {
			at := resource.PlaceOf(kinds.Guess(gvk, meta.RESTScopeRoot), "")
			failed = append(failed, &listing{place: at, served: at, err: err})
		}
	}
	return declared, failed
}

// mappingOf goes by a given child if there is one, whose CRD may be another child.
func (op *operation) mappingOf(ctx context.Context, gvk schema.GroupVersionKind, given []*member) (meta.RESTMapping, error) {
	for _, m := range given {
		if m.place.GroupVersionKind == gvk {
			scope := kinds.Scope(m.place.Namespace != "")
			return meta.RESTMapping{Resource: gvk.GroupVersion().WithResource(m.place.Plural), GroupVersionKind: gvk, Scope: scope}, nil
		}
	}
	return op.cluster.resolveOptional(ctx, gvk)
}

// likelyNamespaces are the parent's and those of the given children of the kind. For a
// parent that has none, they are those of all its children.
func (op *operation) likelyNamespaces(mapping meta.RESTMapping, given []*member) []string {
	if mapping.Scope.Name() == meta.RESTScopeNameRoot {
		return []string{""}
	}
	namespaces := []string{op.id.Namespace}
	for _, m := range given {
		counts := m.place.GroupVersionKind == mapping.GroupVersionKind || op.id.Namespace == ""
		if counts && m.place.Namespace != op.id.Namespace {
			namespaces = append(namespaces, m.place.Namespace)
		}
	}
	slices.Sort(namespaces)
	namespaces = slices.Compact(namespaces)
	if len(namespaces) > 1 && namespaces[0] == "" {
		return namespaces[1:]
	}
	return namespaces
}

// readChildrenFromWatch reports whether the watch has every declared kind. It asks for
// them all, so that their watches start at once.
func (in *install) readChildrenFromWatch(ctx context.Context) bool {
	watch := mirror.Of(in.cluster)
	if watch == nil || in.options.dryRun || ctx.Err() != nil {
		return false
	}
	given := make(map[identity]*member, len(in.located))
	for _, m := range in.located {
		given[m.identity()] = m
	}
	declared, failed := in.declaredKinds(ctx, in.located)
	complete := len(failed) == 0
	for _, kind := range declared {
		at := resource.PlaceOf(kind.mapping, "")
		entries, current := watch.Members(at, kind.namespaces, memberLabel, in.applySet)
		complete = complete && current
		for _, entry := range entries {
			at.Namespace = entry.Object.GetNamespace()
			m := given[identity{at.GroupKind(), at.Namespace, entry.Object.GetName()}]
			if m == nil {
				in.found.others = append(in.found.others, in.foundMember(at, entry.Object))
			} else {
				m.entry = entry
				m.live = entry.Object
				complete = complete && !metadataOnly(m.live)
			}
		}
	}
	return complete
}

// readChildren lists each declared kind in all namespaces, as nothing records where a
// child was put. If that is forbidden it lists the likely ones.
func (op *operation) readChildren(ctx context.Context, given []*member) readResult {
	declared, listings := op.declaredKinds(ctx, given)
	wide := make([]*listing, len(declared))
	for i, kind := range declared {
		at := resource.PlaceOf(kind.mapping, "")
		wide[i] = &listing{place: at, served: at, form: resource.Typed, timeout: readTimeout(ctx, at)}
	}
	op.listEach(ctx, wide)
	var forbidden []*listing
	for i, all := range wide {
		namespaces := sets.New(declared[i].namespaces...)
		for _, obj := range all.objects {
			namespaces.Insert(obj.GetNamespace())
		}
		parts := all.partsIn(sets.List(namespaces))
		listings = append(listings, parts...)
		if apierrors.IsForbidden(all.err) {
			forbidden = append(forbidden, parts...)
		} else {
			all.divide(parts)
		}
		if all.unserved {
			mirror.Of(op.cluster).Await(all.place.GroupVersionKind)
		}
	}
	op.listEach(ctx, forbidden)
	return op.match(ctx, listings, given)
}

// partsIn returns an empty listing like l for each namespace.
func (l *listing) partsIn(namespaces []string) (parts []*listing) {
	for _, namespace := range namespaces {
		at := l.place
		at.Namespace = namespace
		parts = append(parts, &listing{place: at, served: at, form: l.form, timeout: l.timeout})
	}
	return parts
}
