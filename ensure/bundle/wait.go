package bundle

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/kubekeep/kubekeep/internal/apply"
	"github.com/kubekeep/kubekeep/internal/await"
	"github.com/kubekeep/kubekeep/internal/batch"
	"github.com/kubekeep/kubekeep/internal/resource"
)

// maxWatches bounds how many places one call watches at a time.
const maxWatches = 64

var errOtherFailed = errors.New("another object failed")

// awaitAll waits for members with one watch for each place. pendingOf returns
// what a member waits for, or no Check if it waits for nothing. The first
// failure ends every wait.
func (op *operation) awaitAll(ctx context.Context, members []*member, form resource.Form, pendingOf func(*member) await.Pending) error {
	waiting, checks := map[resource.Place][]*member{}, map[resource.Place]map[string]await.Pending{}
	count := 0
	for _, m := range members {
		if pending := pendingOf(m); pending.Check != nil {
			count++
			if checks[m.place] == nil {
				checks[m.place] = map[string]await.Pending{}
			}
			waiting[m.place], checks[m.place][m.Name] = append(waiting[m.place], m), pending
		}
	}
	if err := failures(members); err != nil {
		return err
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	where := slices.Collect(maps.Keys(waiting))
	batch.Each(len(where), maxWatches, func(i int) {
		client := op.cluster.api.Client(where[i], form)
		source := apply.Listed(client, metav1.ListOptions{LabelSelector: op.selector}, op.concurrency, func(ctx context.Context) (runtime.Object, error) {
			if op.getsBeatList(where[i], count) {
				return &metav1.List{}, nil
			}
			return client.List(ctx, op.selector)
		})
		failed := await.All(ctx, source, checks[where[i]])
		for _, m := range waiting[where[i]] {
			if err := failed[m.Name]; err != nil && !errors.Is(err, errOtherFailed) {
				m.Err = fmt.Errorf("wait: %w", err)
				cancel(errOtherFailed)
			}
		}
	})
	return failures(members)
}

// awaitReady waits until the job that jobOf gives for a member, if any, is ready.
func (in *install) awaitReady(ctx context.Context, members []*member, jobOf func(*member) *apply.Job) error {
	if in.dryRun {
		return nil
	}
	return in.awaitAll(ctx, members, resource.Typed, func(m *member) await.Pending {
		job := jobOf(m)
		if job.Ready == nil || job.DryRun {
			return await.Pending{}
		}
		// On a copy: a rollback needs the object as it was written.
		check := job.ReadyCheck(new(m.outcome))
		state, err := check(m.outcome.Object)
		if err != nil {
			m.Err = fmt.Errorf("wait: %w", err)
		}
		if state == "" {
			return await.Pending{}
		}
		return await.Pending{State: state, Check: check}
	})
}

func (in *install) awaitEstablished(ctx context.Context, crds []*member) error {
	return in.awaitReady(ctx, crds, func(m *member) *apply.Job {
		job := &apply.Job{Body: m.job.Body, Options: &apply.Options{DryRun: m.job.DryRun}}
		// One seen only as metadata has a verdict, which a CRD gets only once established.
		if !metadataOnly(m.outcome.Object) {
			job.Ready = apply.Readiness
		}
		return job
	})
}

func (op *operation) awaitGone(ctx context.Context, members []*member) error {
	return op.awaitAll(ctx, members, resource.Metadata, func(m *member) await.Pending {
		if m.Action != Deleted {
			return await.Pending{}
		}
		check := apply.Gone(m.live.GetUID())
		state, _ := check(m.live)
		return await.Pending{State: state, Check: check}
	})
}
