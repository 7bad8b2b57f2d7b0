package bundle

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/kubekeep/kubekeep/ensure"
	"github.com/kubekeep/kubekeep/internal/await"
	"github.com/kubekeep/kubekeep/internal/mirror"
	"github.com/kubekeep/kubekeep/internal/tree"
)

// plan reads the members and finds what each needs. It fails, before any write, on
// a bad object and on one that is someone else's.
func (in *install) plan(ctx context.Context) (work bool, err error) {
	in.before = in.record
	if err := in.readAll(ctx); err != nil {
		return false, err
	}
	if err := in.checkServed(ctx); err != nil {
		return false, err
	}
	in.planRuns()
	if err := in.planMembers(ctx, in.located); err != nil {
		return false, err
	}
	work = slices.ContainsFunc(in.located, in.needsWrite) || !in.recordAtStart().says(in.record)

	work = work || len(in.late) > 0 || in.record.installing || in.hasLeftovers()
	in.stale = in.newGate(in.notGiven(in.found.others), in.located, in.found)
	if in.options.prune {
		in.stale.pruning = true
		in.stale.judgeAll(ctx)
		work = work || in.stale.hasWork() || len(in.emptyPlaces()) > 0 || in.hasRunsToPrune()
	}
	return work || !in.record.exists() || in.mustSupersede(), nil
}

func (in *install) planMembers(ctx context.Context, members []*member) error {
	// A change to a CRD may add the fields of its resources, and one to a ConfigMap may
	// change a workload, so those come first.
	for _, first := range []bool{true, false} {
		turn := filter(members, func(m *member) bool { return (m.tier == definitions || isConfig(m)) == first })
		in.each(turn, func(m *member) { in.planOne(ctx, m) })
	}
	for _, m := range members {
		if m.failed() && !errors.Is(m.change.Err, ensure.ErrTerminating) {
			in.nameOtherBundles(ctx, members)
			return failures(in.members)
		}
	}
	return nil
}

// mustSupersede reports whether a call with other objects is waiting, and would go
// on to delete or overwrite some of these although they need no write now.
func (in *install) mustSupersede() bool {
	waiter := in.record.waiter
	return waiter != "" && waiter != in.namesDigest() && waiter != in.bodiesDigest
}

// waiterDigest is "" for a call that changes no member after its wait.
func (in *install) waiterDigest() string {
	switch {
	case in.bodiesDigest != "" && in.hasMoreToWrite():
		return in.bodiesDigest
	case in.options.prune || in.options.rollback:
		return in.namesDigest()
	}
	return ""
}

func (in *install) namesDigest() string {
	names := make(map[string]any, len(in.located))
	for _, m := range in.located {
		names[fmt.Sprint(m.identity())] = nil
	}
	return tree.Hash(names)
}

// readAll also finds the members that a lost parent no longer records.
func (in *install) readAll(ctx context.Context) error {
	where := in.wanted
	if in.readsAllPlaces {
		where = in.record.places.with(in.wanted)
	}
	var probing sync.WaitGroup
	var remnants places
	if !in.record.exists() {
		probe := func() { remnants, _ = in.probe(ctx) } // a first install must not depend on it
		if in.options.concurrency > 1 {
			probing.Go(probe)
		} else {
			probe()
		}
	}
	in.found = in.readGiven(ctx, where)
	probing.Wait()
	in.lost = nil
	if !in.record.exists() && (in.hasMembers() || len(remnants.without(in.wanted)) > 0) {
		in.cluster.remains.Remove(in.id)
		var err error
		if in.lost, err = in.search(ctx); err != nil {
			return err
		}
		in.found = in.readGiven(ctx, in.lost.with(where))
	}
	return await.Reason(ctx)
}

// hasMembers does not count the bundle's own Namespace, which comes before the parent.
func (in *install) hasMembers() bool {
	return slices.ContainsFunc(slices.Concat(in.located, in.found.others), func(m *member) bool {
		return m.live != nil && m.live.GetLabels()[memberLabel] == in.applySet && m.identity() != in.id.home()
	})
}

// checkServed refuses a version that is not served and that no member defines. It
// skips or puts off the members that can do without.
func (in *install) checkServed(ctx context.Context) error {
	for _, l := range in.found.listings {
		at, given := in.wanted[scopeOf(l.place)]
		served := !l.unserved && l.served == l.place
		if !given || served || in.crds[at.GroupVersionKind] != nil {
			continue
		}
		_, err := in.cluster.api.Resolve(ctx, at.GroupVersionKind, true) // it also forgets the stale mapping
		err = cmp.Or[error](err, &meta.NoKindMatchError{GroupKind: at.GroupKind(), SearchedVersions: []string{at.Version}})
		here := filter(in.located, func(m *member) bool { return m.place == at })
		for _, m := range here {
			if !meta.IsNoMatchError(err) || !in.doWithoutKind(m) {
				m.fail(err)
			}
		}
		if failures(here) != nil {
			return failures(in.members)
		}
		mirror.Of(in.cluster).Await(at.GroupVersionKind)
		in.located = filter(in.located, func(m *member) bool { return m.place != at })
		in.wanted = placesOf(in.located)
	}
	return nil
}

func (in *install) planOne(ctx context.Context, m *member) {
	m.change.Action = ""
	m.change.Err = nil
	m.change.heldBack = ""
	m.inSync = ""
	if m.leftAlone {
		m.fail(in.planLeftAlone(m))
		return
	}
	// A dry run cannot have a new version served, and so compares with the old one.
	m.mustRead = m.readErr != nil || (inOtherVersion(m) && !m.job.Settings.DryRun)
	if m.job.Body == nil && m.live != nil && !m.mustRead {
		m.inSync = m.job.Recall(m.summary, m.live)
	}
	if m.inSync == "" {
		m.fail(in.planFromBody(ctx, m))
	}
}

// planFromBody compares a member with its live object, and checks it if it is to be written.
func (in *install) planFromBody(ctx context.Context, m *member) error {
	err := in.requireBody(m)
	switch {
	case err != nil:
	case m.readErr != nil:
		m.live = nil
	case m.live != nil && (m.mustRead || !in.configIsFinal(m)):
		err = m.job.CheckWritable(m.live)
	case m.live != nil:
		if err = in.stampPods(m); err == nil {
			m.inSync, err = m.job.Settled(m.live)
		}
	}
	if m.isBlockedBy(err) {
		err = nil
		m.mustRead = true // it may be gone by its turn
	}
	if err == nil && m.inSync == "" {
		crd := in.crds[m.place.GroupVersionKind]
		schemaIsFinal := crd == nil || crd.inSync != ""
		err = m.job.Preflight(ctx, m.live != nil, schemaIsFinal && m.readErr == nil)
	}
	return err
}

// inOtherVersion reports whether the member was read in a version other than its own.
func inOtherVersion(m *member) bool {
	u, untyped := m.live.(*unstructured.Unstructured)
	return untyped && u.GroupVersionKind() != m.place.GroupVersionKind
}

func (in *install) needsWrite(m *member) bool {
	onlyPreviewed := m.job.Settings.DryRun && !in.options.dryRun
	return !m.failed() && !onlyPreviewed && (m.inSync == "" || in.needsMark(m) || in.needsLabel(m))
}

// notGiven returns those of the labelled objects that are not among the given ones.
func (in *install) notGiven(others []*member) []*member {
	if len(others) == 0 {
		return nil
	}
	given := sets.New[types.UID]() // some kinds are served by two groups
	for _, m := range in.located {
		if m.live != nil && m.live.GetUID() != "" {
			given.Insert(m.live.GetUID())
		}
	}
	return filter(others, func(m *member) bool { return !given.Has(m.live.GetUID()) })
}
