package bundle

import (
	"context"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubekeep/kubekeep/internal/object"
)

// A call of Ensure that has work starts by taking the claim, and records its places with it.

// recordAtStart is what the parent must say before the first member is written.
func (in *install) recordAtStart() record {
	r := in.record
	r.places = r.places.with(in.lost).with(in.wanted)
	r.deleted = false
	r.installing = in.installing
	r.ran = in.withRuns(r.ran)
	return r
}

func (in *install) start(ctx context.Context) error {
	if !in.record.exists() {
		if err := in.createHome(ctx); err != nil {
			return err
		}
	}
	if in.options.dryRun {
		return in.previewParent(ctx)
	}
	if in.hasLeftovers() {
		return in.deleteLeftovers(ctx)
	}
	unguarded := !in.record.exists()
	supersedes := in.mustSupersede()
	if err := in.takeClaim(ctx, in.recordAtStart()); err != nil {
		return err
	}
	if supersedes {
		in.claim.fence.wrote.Store(true)
	}
	// With no parent to compare, a whole install and Delete may have passed unseen.
	for _, m := range in.located {
		if unguarded && m.live != nil && !m.leftAlone {
			m.inSync = ""
			m.mustRead = true
		}
	}
	return nil
}

func (in *install) home() *member {
	for _, m := range in.located {
		if m.identity() == in.id.home() {
			return m
		}
	}
	return nil
}

// createHome creates the bundle's own Namespace, without which there can be no
// parent and so no claim. Changing one that exists has to wait for the claim.
func (in *install) createHome(ctx context.Context) error {
	home := in.home()
	if home == nil || home.live != nil || in.options.dryRun {
		return nil
	}
	home.job.Guard = func(object.Object) error { return errOvertaken }
	defer func() { home.job.Guard = in.guard }()
	return in.claim.fence.waive(func() error {
		in.writeOne(ctx, home, nil)
		if home.failed() {
			return failures([]*member{home})
		}
		home.change.Action = ""
		return nil
	})
}

// previewParent has the server judge the parent's write, if its namespace exists.
func (in *install) previewParent(ctx context.Context) error {
	next := in.recordAtStart()
	home := in.home()
	if (home != nil && home.live == nil) || (next.exists() && next.says(in.record)) {
		return nil
	}
	_, err := in.parent.store(ctx, next, []string{metav1.DryRunAll})
	return err
}
