package bundle

import (
	"slices"

	"github.com/kubekeep/kubekeep/internal/resource"
)

// plan returns a listing for each group, in the cheapest form that does not depend
// on the members' bodies. It leaves in undecided those whose form does.
func (in *install) plan() (listings, undecided []*listing) {
	for at, group := range in.groups {
		l := &listing{place: at, form: resource.Metadata}
		if in.readsByName(group) {
			for _, m := range group {
				l.only = append(l.only, m.Name)
			}
		}
		if listings = append(listings, l); slices.ContainsFunc(group, in.needsWhole) {
			l.form = resource.Typed
		} else if group[0].tier != definitions { // a CRD is slow to hash, and seldom changes
			undecided = append(undecided, l)
		}
	}
	return listings, undecided
}

// readsByName reports whether GETs serve a group better than a LIST, which makes
// the server go through the whole namespace, other bundles and all, and may wait.
func (in *install) readsByName(group []*member) bool {
	if in.prune {
		return false
	}
	return len(group) <= 2 && group[0].tier != definitions || in.getsBeatList(group[0].place, len(in.members))
}

func (in *install) needsWhole(m *member) bool {
	return m.job.Ready != nil || len(m.job.TakeOver) > 0 || !in.cluster.memo.Knows(in.manager, m.ref())
}

// decide keeps to metadata only where that is likely to settle every member.
func (in *install) decide(l *listing) {
	group := in.groups[l.place]
	l.small = l.only != nil && !slices.ContainsFunc(group, func(m *member) bool { return m.job.Large() })
	if slices.ContainsFunc(group, func(m *member) bool { return !in.cluster.memo.Expects(m.job.Body) }) {
		l.form = resource.Typed
	}
}
