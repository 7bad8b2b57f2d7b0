package bundle

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubekeep/kubekeep/internal/apply"
	"github.com/kubekeep/kubekeep/internal/batch"
	"github.com/kubekeep/kubekeep/internal/resource"
)

// listings says how to read each group.
func (in *install) listings(formFor func(group []*member, byName bool) resource.Form) []*listing {
	listings := make([]*listing, 0, len(in.groups))
	for at, group := range in.groups {
		l := &listing{place: at}
		if in.readsByName(group) {
			for _, m := range group {
				l.only = append(l.only, m.Name)
			}
		}
		l.form, listings = formFor(group, l.only != nil), append(listings, l)
	}
	return listings
}

// read fetches the parent and the live members, all at once. It needs their
// bodies only for a listing of metadata.
func (in *install) read(ctx context.Context, listings []*listing) error {
	var parentErr error
	var reading sync.WaitGroup
	readParent := func() { parentErr = in.parent.read(ctx) }
	if in.concurrency > 1 {
		reading.Go(readParent)
	} else {
		readParent()
	}
	in.list(ctx, listings)
	reading.Wait()

	if in.dryRun {
		in.readOlderVersions(ctx, listings)
	}
	errs := []error{parentErr}
	var again []*listing
	for _, l := range listings {
		if errs = append(errs, in.see(ctx, l)); in.mostlyUnseen(l) {
			l.form = resource.Typed
			again = append(again, l)
		}
	}
	in.list(ctx, again)
	for _, l := range again {
		errs = append(errs, in.see(ctx, l))
	}
	return batch.Join(errs...)
}

// readsByName reports whether GETs serve a group better than a LIST, which makes
// the server go through the whole namespace, other bundles and all, and may wait.
func (in *install) readsByName(group []*member) bool {
	if in.prune {
		return false
	}
	return len(group) <= 2 && group[0].tier != definitions || in.listMayWait(group[0].place, len(in.members))
}

// readOlderVersions finds members that are moving to a version which a dry run
// cannot have served.
func (in *install) readOlderVersions(ctx context.Context, listings []*listing) {
	for _, l := range listings {
		if recorded, ok := in.parent.places[scopeOf(l.place)]; ok && apierrors.IsNotFound(l.err) && in.definers[l.place.GroupVersionKind] != nil {
			l.objects, l.err = listItems(ctx, in.cluster.api.Client(recorded, resource.Typed), in.selector)
		}
	}
}

// formFor asks only for metadata where that is likely to settle every member.
func (in *install) formFor(group []*member, byName bool) resource.Form {
	// In a GET of a small object, that saves too little to risk a second one.
	if byName && !slices.ContainsFunc(group, func(m *member) bool { return m.job.Large() }) {
		return resource.Typed
	}
	if slices.ContainsFunc(group, func(m *member) bool {
		return m.job.Ready != nil || len(m.job.TakeOver) > 0 || !in.cluster.memo.Expects(m.job.Body)
	}) {
		return resource.Typed
	}
	return resource.Metadata
}

// see gives a listing's objects to their members. A member left unseen is read
// by GET when its turn comes.
func (in *install) see(ctx context.Context, l *listing) error {
	group := in.groups[l.place]
	switch {
	case apierrors.IsForbidden(l.err):
		return nil
	case apierrors.IsNotFound(l.err) && in.definers[l.place.GroupVersionKind] == nil:
		_, err := in.cluster.api.Resolve(ctx, l.place.GroupVersionKind, true) // it also forgets the stale mapping
		return fmt.Errorf("%s: its kind is not served: %w", group[0].ref(), cmp.Or(err, l.err))
	case l.err != nil && !apierrors.IsNotFound(l.err):
		return l.failure()
	case l.err == nil:
		in.listed[scopeOf(l.place)] = l
	}
	byName := make(map[string]apply.Object, len(l.objects))
	for _, obj := range l.objects {
		byName[obj.GetName()] = obj
	}
	for _, m := range group {
		m.live, m.seen = byName[m.Name], true
		if metadataOnly(m.live) && !in.cluster.memo.Has(m.job.Body, m.live) {
			m.live, m.seen = nil, false
		}
	}
	return nil
}

func metadataOnly(obj apply.Object) bool {
	_, partial := obj.(*metav1.PartialObjectMetadata)
	return partial
}

// mostlyUnseen reports whether so many members changed behind a metadata
// listing that a full one is cheaper than their GETs.
func (in *install) mostlyUnseen(l *listing) bool {
	unseen := 0
	for _, m := range in.groups[l.place] {
		if !m.seen {
			unseen++
		}
	}
	return l.err == nil && unseen > 1+len(in.groups[l.place])/10
}
