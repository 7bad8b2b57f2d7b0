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

// prepareAndRead first builds the bodies that decide how much to read, and then
// the others while it reads.
func (in *install) prepareAndRead(ctx context.Context) error {
	listings, undecided := in.plan()
	var first []*member
	for _, l := range undecided {
		first = append(first, in.groups[l.place]...)
	}
	in.prepare(first)
	rest := slices.DeleteFunc(slices.Clone(in.members), func(m *member) bool { return m.job.Body != nil })
	if failures(in.members) != nil {
		in.prepare(rest) // for their errors too
		return failures(in.members)
	}
	for _, l := range undecided {
		in.decide(l)
	}
	reading, cancel := context.WithCancel(ctx)
	defer cancel()
	var preparing sync.WaitGroup
	preparing.Go(func() {
		if in.prepare(rest); failures(rest) != nil {
			cancel()
		}
	})
	parentErr := in.fetchWithParent(reading, listings)
	preparing.Wait()
	if err := failures(in.members); err != nil {
		return err
	}
	return batch.Join(append([]error{parentErr}, in.seeAll(ctx, listings)...)...)
}

// fetchWithParent reads the parent beside the listings, and returns its error.
func (in *install) fetchWithParent(ctx context.Context, listings []*listing) (err error) {
	var reading sync.WaitGroup
	readParent := func() { err = in.parent.read(ctx) }
	if in.concurrency > 1 {
		reading.Go(readParent)
	} else {
		readParent()
	}
	in.list(ctx, listings)
	reading.Wait()
	return err
}

// seeAll gives the members what the listings found, and reads again where
// metadata settled too few.
func (in *install) seeAll(ctx context.Context, listings []*listing) (errs []error) {
	if in.dryRun {
		in.readOlderVersions(ctx, listings)
	}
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
	return errs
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
			m.fail(m.job.Vet(m.live))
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
