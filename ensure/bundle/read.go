package bundle

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubekeep/kubekeep/internal/batch"
	"github.com/kubekeep/kubekeep/internal/kinds"
	"github.com/kubekeep/kubekeep/internal/object"
	"github.com/kubekeep/kubekeep/internal/remote"
	"github.com/kubekeep/kubekeep/internal/resource"
)

// A call reads with a labelled LIST for each place, and then with a GET for each
// object that it knows by name and that the LIST did not settle. So a LIST that
// fails, or an object that lacks the label, costs requests but changes no result.

// listing is the objects in one place that carry the member label.
type listing struct {
	place resource.Place
	form  resource.Form
	// timeout, if set, bounds each request.
	timeout time.Duration

	// served is where they were found: place, unless its version is not served.
	served resource.Place
	// unserved is set if no version is.
	unserved bool
	objects  []object.Object
	err      error
}

func (p places) listings(form resource.Form) []*listing {
	listings := make([]*listing, 0, len(p))
	for _, at := range p.sorted() {
		listings = append(listings, &listing{place: at, served: at, form: form})
	}
	return listings
}

// impatientListings are for metadata, and give up on a custom kind that hangs.
func (p places) impatientListings(ctx context.Context) []*listing {
	listings := p.listings(resource.Metadata)
	for _, l := range listings {
		l.timeout = readTimeout(ctx, l.place)
	}
	return listings
}

// readResult is what a read found besides the members that it was given.
type readResult struct {
	listings []*listing
	// others are the other objects with the member label.
	others []*member
}

// unreadable returns the places that could not be listed.
func (s readResult) unreadable() places {
	failed := places{}
	for _, l := range s.listings {
		if l.err != nil {
			failed[scopeOf(l.place)] = l.place
		}
	}
	return failed
}

func (s readResult) cannotRead(some func(resource.Place) bool) bool {
	return len(s.unreadable().where(some)) > 0
}

// failure joins the errors of those places.
func (s readResult) failure() error {
	var errs []error
	for _, l := range s.listings {
		if l.err == nil {
			continue
		}
		where := l.place.Plural
		if l.place.Namespace != "" {
			where += " in " + l.place.Namespace
		}
		errs = append(errs, fmt.Errorf("read %s: %w", where, l.err))
	}
	return batch.Join(errs...)
}

// read gives each member, whose place must be among the listings, its live object
// or its readErr.
func (op *operation) read(ctx context.Context, listings []*listing, members []*member) readResult {
	op.list(ctx, listings)
	return op.match(ctx, listings, members)
}

// match is the part of a read that follows its LISTs.
func (op *operation) match(ctx context.Context, listings []*listing, members []*member) readResult {
	byScope := listingsByScope(listings)
	unseen := make(map[identity]*member, len(members))
	for _, m := range members {
		m.readErr = nil
		unseen[m.identity()] = m
	}
	found := readResult{listings: listings}
	for _, l := range listings {
		for _, obj := range l.objects {
			id := identity{l.place.GroupKind(), l.place.Namespace, obj.GetName()}
			switch m := unseen[id]; {
			case m == nil:
				found.others = append(found.others, op.foundMember(l.served, obj))
			case m.place == l.place: // else its kind is given in two versions, and this is the other
				m.live = obj
				delete(unseen, id)
			}
		}
	}
	missing := filter(members, func(m *member) bool { return unseen[m.identity()] != nil })
	op.each(missing, func(m *member) { op.get(ctx, byScope[scopeOf(m.place)], m) })
	return found
}

func (op *operation) foundMember(at resource.Place, live object.Object) *member {
	m := op.newMember(at, live.GetName())
	m.live = live
	m.wave = storedWave(live)
	if at.GroupKind() == kinds.ClusterRole && object.WrittenBy(live, "clusterrole-aggregation-controller") {
		m.tier = aggregatedRoles
	}
	return m
}

// readGiven reads for Ensure. It reads a place as metadata if the Cluster holds each
// member there, and then gets those that have changed since.
func (in *install) readGiven(ctx context.Context, where places) readResult {
	held := make(map[*member]object.Object, len(in.located))
	for _, m := range in.located {
		held[m] = in.cluster.recent.get(m.ref())
	}
	whole := placesOf(filter(in.located, func(m *member) bool { return held[m] == nil }))
	listings := where.impatientListings(ctx)
	for _, l := range listings {
		if _, needed := whole[scopeOf(l.place)]; needed {
			l.form = resource.Typed
		}
	}
	return in.readWhole(ctx, listings, in.located, held)
}

// readWhole is read, after which the members in held have whole objects. The one held for a
// member will do if its version is the listed one.
func (op *operation) readWhole(ctx context.Context, listings []*listing, members []*member, held map[*member]object.Object) readResult {
	found := op.read(ctx, listings, members)
	var changed []*member
	for _, m := range members {
		last, wanted := held[m]
		switch {
		case !wanted || !metadataOnly(m.live):
		case isSameVersion(last, m.live):
			m.live = last
		default:
			changed = append(changed, m)
		}
	}
	byScope := listingsByScope(listings)
	op.each(changed, func(m *member) { op.get(ctx, byScope[scopeOf(m.place)], m) })
	return found
}

func isSameVersion(held, listed object.Object) bool {
	return held != nil && held.GetUID() == listed.GetUID() && held.GetResourceVersion() == listed.GetResourceVersion()
}

func listingsByScope(listings []*listing) map[scope]*listing {
	byScope := make(map[scope]*listing, len(listings))
	for _, l := range listings {
		byScope[scopeOf(l.place)] = l
	}
	return byScope
}

// reread lists metadata, but leaves the given members whole, as the report needs them.
func (op *operation) reread(ctx context.Context, members []*member) readResult {
	held := map[*member]object.Object{}
	for _, m := range members {
		if m.source != nil {
			held[m] = m.live
		}
	}
	return op.readWhole(ctx, op.record.places.with(placesOf(members)).impatientListings(ctx), members, held)
}

// readTimeout bounds the read of a kind that others serve or convert. When they are
// down the read hangs, and the call must go on to the writes that may mend them.
func readTimeout(ctx context.Context, at resource.Place) time.Duration {
	if kinds.BuiltIn(at.GroupVersionKind) {
		return 0
	}
	timeout := 10 * time.Second
	if deadline, ok := ctx.Deadline(); ok {
		timeout = min(timeout, time.Until(deadline)/3)
	}
	return timeout
}

// within is context.WithTimeout, for which zero means no limit.
func within(ctx context.Context, timeout time.Duration) (context.Context, context.CancelFunc) {
	if timeout <= 0 {
		return ctx, func() {}
	}
	return context.WithTimeout(ctx, timeout)
}

func metadataOnly(obj object.Object) bool {
	_, partial := obj.(*metav1.PartialObjectMetadata)
	return partial
}

// get reads one whole member of l's place.
func (op *operation) get(ctx context.Context, l *listing, m *member) {
	switch {
	case l.unserved:
		m.live = nil
	case errors.Is(l.err, context.DeadlineExceeded):
		m.readErr = l.err
	default:
		ctx, cancel := within(ctx, l.timeout)
		defer cancel()
		at := m.place
		if at == l.place {
			at = l.served
		}
		live, err := remote.Find(ctx, op.cluster.api.Client(at, min(l.form, resource.Typed)), m.name())
		m.readErr = err
		if err == nil {
			m.live = live
		}
	}
}

// list fills in the listings. A kind in many namespaces gets one cluster-wide LIST,
// if that works.
func (op *operation) list(ctx context.Context, listings []*listing) {
	const manyNamespaces = 8
	byKind := map[resource.Place][]*listing{}
	for _, l := range listings {
		byKind[everywhere(l.place)] = append(byKind[everywhere(l.place)], l)
	}
	var narrow, wide []*listing
	for _, l := range listings {
		parts := byKind[everywhere(l.place)]
		if len(parts) < manyNamespaces {
			narrow = append(narrow, l)
		} else if l == parts[0] {
			wide = append(wide, join(parts))
		}
	}
	op.listEach(ctx, slices.Concat(wide, narrow))
	var forbidden []*listing
	for _, all := range wide {
		if apierrors.IsForbidden(all.err) {
			forbidden = append(forbidden, byKind[all.place]...)
		} else {
			all.divide(byKind[all.place])
		}
	}
	op.listEach(ctx, forbidden)
}

func everywhere(at resource.Place) resource.Place {
	at.Namespace = ""
	return at
}

// join returns the cluster-wide listing that serves these, which are of one kind.
func join(parts []*listing) *listing {
	at := everywhere(parts[0].place)
	all := &listing{place: at, served: at, form: resource.Metadata, timeout: parts[0].timeout}
	for _, part := range parts {
		all.form = min(all.form, part.form)
	}
	return all
}

// divide hands the result of a cluster-wide listing to those of its namespaces.
func (l *listing) divide(parts []*listing) {
	byNamespace := map[string][]object.Object{}
	for _, obj := range l.objects {
		byNamespace[obj.GetNamespace()] = append(byNamespace[obj.GetNamespace()], obj)
	}
	for _, part := range parts {
		part.served = l.served
		part.served.Namespace = part.place.Namespace
		part.unserved = l.unserved
		part.objects = byNamespace[part.place.Namespace]
		part.err = l.err
	}
}

func (op *operation) listEach(ctx context.Context, listings []*listing) {
	batch.Each(len(listings), op.options.concurrency, func(i int) { op.listOne(ctx, listings[i]) })
}

// listOne follows a kind to another version if the place's own is not served.
func (op *operation) listOne(ctx context.Context, l *listing) {
	ctx, cancel := within(ctx, l.timeout)
	defer cancel()
	l.objects, l.err = listItems(ctx, op.cluster.api.Client(l.place, l.form), op.selector)
	if !apierrors.IsNotFound(l.err) {
		return
	}
	mapping, err := op.cluster.api.Resolve(ctx, l.place.GroupKind().WithVersion(""), true)
	if err == nil && mapping.GroupVersionKind != l.place.GroupVersionKind {
		l.served = resource.PlaceOf(mapping, l.place.Namespace)
		l.objects, err = listItems(ctx, op.cluster.api.Client(l.served, l.form), op.selector)
		if !apierrors.IsNotFound(err) {
			l.err = err
			return
		}
	}
	l.err = err
	if err == nil || apierrors.IsNotFound(err) || meta.IsNoMatchError(err) {
		l.err = nil
		l.unserved = true
	}
}

func listItems(ctx context.Context, client resource.Client, selector string) ([]object.Object, error) {
	list, err := client.List(ctx, selector)
	if err != nil {
		return nil, err
	}
	return object.Items(list)
}
