package bundle

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"

	"github.com/kubekeep/kubekeep/internal/apply"
	"github.com/kubekeep/kubekeep/internal/batch"
	"github.com/kubekeep/kubekeep/internal/kinds"
	"github.com/kubekeep/kubekeep/internal/resource"
)

// listing is the objects in one place that carry the member label.
type listing struct {
	place resource.Place
	form  resource.Form
	// only, if set, names all that is wanted of the place, members or not.
	only []string
	// small says that those are all small objects.
	small   bool
	objects []apply.Object
	err     error
}

// manyNamespaces is how many of one kind make a single cluster-wide LIST worth trying.
const manyNamespaces = 8

// list fills in the listings.
func (op *operation) list(ctx context.Context, listings []*listing) {
	byKind := map[resource.Place][]*listing{}
	for _, l := range listings {
		everywhere := l.place
		everywhere.Namespace = ""
		byKind[everywhere] = append(byKind[everywhere], l)
	}
	var wide, narrow []*listing
	for everywhere, parts := range byKind {
		if len(parts) < manyNamespaces {
			narrow = append(narrow, parts...)
			continue
		}
		whole := &listing{place: everywhere, form: resource.Metadata}
		for _, part := range parts {
			whole.form = min(whole.form, part.form)
		}
		wide = append(wide, whole)
	}
	op.fetch(ctx, slices.Concat(wide, narrow))
	narrow = nil
	for _, whole := range wide {
		if apierrors.IsForbidden(whole.err) {
			narrow = append(narrow, byKind[whole.place]...)
			continue
		}
		byNamespace := map[string][]apply.Object{}
		for _, obj := range whole.objects {
			byNamespace[obj.GetNamespace()] = append(byNamespace[obj.GetNamespace()], obj)
		}
		for _, part := range byKind[whole.place] {
			part.objects, part.err = byNamespace[part.place.Namespace], whole.err
		}
	}
	op.fetch(ctx, narrow)
}

// fetch makes the requests of all the listings side by side.
func (op *operation) fetch(ctx context.Context, listings []*listing) {
	type request struct {
		*listing
		// name is empty for a LIST.
		name    string
		found   []apply.Object
		failure error
	}
	var requests []request
	for _, l := range listings {
		if l.objects, l.err = nil, nil; l.only == nil {
			requests = append(requests, request{listing: l})
		}
		for _, name := range l.only {
			requests = append(requests, request{listing: l, name: name})
		}
	}
	batch.Each(len(requests), op.concurrency, func(i int) {
		r := &requests[i]
		form := r.form
		if r.name != "" && r.small { // metadata would save too little to risk a second GET
			form = resource.Typed
		}
		if client := op.cluster.api.Client(r.place, form); r.name == "" {
			r.found, r.failure = listItems(ctx, client, op.selector)
		} else {
			r.found, r.failure = getItem(ctx, client, r.name)
		}
	})
	for _, r := range requests {
		r.objects, r.err = append(r.objects, r.found...), cmp.Or(r.err, r.failure)
	}
}

func getItem(ctx context.Context, client resource.Client, name string) ([]apply.Object, error) {
	obj, err := client.Get(ctx, name)
	switch {
	case err == nil:
		return []apply.Object{obj}, nil
	case apierrors.IsNotFound(err) && !apply.IsUnserved(err):
		return nil, nil
	}
	return nil, err
}

// getsBeatList reports whether to avoid a LIST of a place, in a step that wants
// so many objects in all. However long it would wait, a LIST loads the server
// less than many GETs.
func (op *operation) getsBeatList(at resource.Place, wanted int) bool {
	const fewGets = 128
	return wanted <= fewGets && op.cluster.api.GetsBeatList(at, 1+(wanted-1)/op.concurrency)
}

func listItems(ctx context.Context, client resource.Client, selector string) ([]apply.Object, error) {
	list, err := client.List(ctx, selector)
	if err != nil {
		return nil, err
	}
	return apply.Items(list)
}

func (l *listing) failure() error {
	if l.err == nil {
		return nil
	}
	where := l.place.Plural
	if l.place.Namespace != "" {
		where += " in " + l.place.Namespace
	}
	return fmt.Errorf("read %s: %w", where, l.err)
}

func (p places) listings(form resource.Form) (listings []*listing) {
	for _, at := range p.sorted() {
		l := &listing{place: at, form: form}
		if at.GroupKind() == kinds.StatefulSet { // its spec says whether its claims go with it
			l.form = min(form, resource.Typed)
		}
		listings = append(listings, l)
	}
	return listings
}

// survey returns the members that the listings find. It follows a kind whose
// recorded version is no longer served; a kind that is gone has none.
func (op *operation) survey(ctx context.Context, listings []*listing) (found []*member, err error) {
	var moved []*listing
	op.list(ctx, listings)
	for _, l := range listings {
		if !apierrors.IsNotFound(l.err) {
			continue
		}
		mapping, err := op.cluster.api.Resolve(ctx, l.place.GroupKind().WithVersion(""), true)
		if err == nil && mapping.GroupVersionKind != l.place.GroupVersionKind {
			l.place.GroupVersionKind, l.place.Plural = mapping.GroupVersionKind, mapping.Resource.Resource
			moved = append(moved, l)
		} else if l.err = err; meta.IsNoMatchError(err) {
			l.err = nil
		}
	}
	op.list(ctx, moved)
	var errs []error
	for _, l := range listings {
		errs = append(errs, l.failure())
		found = op.appendMembers(found, l.place, l.objects)
	}
	return found, batch.Join(errs...)
}

// appendMembers leaves out children that only inherited the member label.
func (op *operation) appendMembers(found []*member, at resource.Place, objects []apply.Object) []*member {
	for _, obj := range objects {
		if obj.GetLabels()[memberLabel] == op.applySet && apply.WrittenBy(obj, op.manager) {
			m := newMember(at, obj.GetName())
			m.live, found = obj, append(found, m)
			if at.GroupKind() == kinds.ClusterRole && apply.WrittenBy(obj, "clusterrole-aggregation-controller") {
				m.tier = aggregatedRoles
			}
		}
	}
	return found
}
