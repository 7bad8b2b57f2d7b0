package contract

import (
	"context"
	"testing"

	"github.com/stretchr/testify/require"
	batchv1 "k8s.io/api/batch/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/kubekeep/kubekeep/ensure"
	"github.com/kubekeep/kubekeep/ensure/bundle"
)

// migrating has a Job with a TTL, whose image is the version, and one other member.
func migrating(version string) Objects {
	return Objects{ConfigMap("app", "v", version), ExpiringJob("migrate", "job:"+version)}
}

// runs tests the Jobs that run once because they have a TTL.
func runs() map[string]func(*testing.T, Backend) {
	order := InWaves("app")
	installed := steps{"created migrate", "created app"}
	return map[string]func(*testing.T, Backend){
		"a Job that has expired runs again only for another body": func(t *testing.T, b Backend) {
			b.release(t, migrating("1"), installed, order, bundle.Prune())
			b.Expire(t, "migrate")
			report := b.requireNoWrite(t, migrating("1"), order, bundle.Prune(), bundle.WaitReady())
			require.Equal(t, Summary(0, 0, 2, 0), report.Summary())
			require.Equal(t, metav1.ConditionTrue, report.Condition("Ready", 1).Status)
			b.Replica().Install(t, migrating("1"), Summary(0, 0, 2, 0), order)

			b.release(t, migrating("2"), steps{"created migrate", "updated app"}, order)
			b.release(t, migrating("3"), steps{"recreated migrate", "updated app"}, order)
		},
		"a Job that is in the middle of expiring is no error": func(t *testing.T, b Backend) {
			b.release(t, migrating("1"), installed, order)
			// The TTL controller deletes in the foreground, so the Job outlasts its Pods.
			b.Change(t, Job("migrate", ""), func(u *unstructured.Unstructured) { u.SetFinalizers([]string{"example.com/hold"}) })
			b.Expire(t, "migrate")
			b.release(t, append(migrating("1"), Secret("more")), steps{"created more"}, InWaves("app", "more"), bundle.WaitReady())
		},
		"a Job that has failed runs again once it has expired": func(t *testing.T, b Backend) {
			for _, want := range []steps{{"created migrate"}, nil} {
				done, err := b.try(t, migrating("1"), "migrate", order)
				require.ErrorIs(t, err, ensure.ErrFailed)
				require.Equal(t, want, done)
			}
			b.Expire(t, "migrate")
			b.release(t, migrating("1"), installed, order)
			b.Expire(t, "migrate")
			b.requireNoWrite(t, migrating("1"), order)
		},
		"a Job that a wait or a later call saw fail runs again": func(t *testing.T, b Backend) {
			_, err := b.try(t, migrating("1"), "migrate", bundle.WaitReady())
			require.ErrorIs(t, err, ensure.ErrFailed)
			b.Expire(t, "migrate")
			b.Install(t, migrating("1"), Summary(1, 0, 1, 0))
			b.FailJob(t, "migrate")
			b.Install(t, migrating("1"), Summary(0, 0, 2, 0))
			b.Expire(t, "migrate")
			b.release(t, migrating("1"), steps{"created migrate"})
		},
		"a Job that held up a release, and is deleted unfinished, runs again": func(t *testing.T, b Backend) {
			b.release(t, migrating("1"), installed, order)
			b.giveUpOn(t, migrating("2"), order)
			b.Expire(t, "migrate")
			b.release(t, migrating("2"), steps{"created migrate", "updated app"}, order)
		},
		"a Job that held up a release, and is then seen to succeed, has run": func(t *testing.T, b Backend) {
			b.giveUpOn(t, migrating("1"), order)
			require.NoError(t, b.MarkReady(In(b.Namespace, Job("migrate", ""))))
			b.release(t, migrating("1"), steps{"created app"}, order)
			b.Expire(t, "migrate")
			b.requireNoWrite(t, migrating("1"), order)
		},
		"a Job that has not ended is not replaced": func(t *testing.T, b Backend) {
			job := ExpiringJob("migrate", "job:1")
			job.Spec.Suspend = new(true)
			b.Install(t, Objects{job}, Summary(1, 0, 0, 0))
			job.Spec.Suspend = new(false)
			b.release(t, Objects{job}, steps{"updated migrate"})
			job.SetLabels(map[string]string{"k": "v"})
			startedIsEnough := bundle.For(nil, ensure.ReadyWhen(func(*batchv1.Job) (bool, error) { return true, nil }))
			b.release(t, Objects{job}, steps{"updated migrate"}, startedIsEnough)
		},
		"a Job's run is forgotten by a prune, and not by a release that fails before it": func(t *testing.T, b Backend) {
			b.release(t, migrating("1"), installed, order, bundle.Prune())
			b.Expire(t, "migrate")
			_, err := b.TryInstall(t, Objects{ConfigMap("app", "v", "2")}, FailingWait(), bundle.Prune(), bundle.RollbackOnError())
			require.Error(t, err)
			b.release(t, migrating("1"), nil, order, bundle.Prune())

			other := Objects{migrating("1")[0], Job("other", "job:1")} // so the place of Jobs stays
			b.release(t, other, steps{"created other"}, order, bundle.Prune())
			require.NotContains(t, b.Live(t, ConfigMap("kubekeep.app")).Object["data"], "ran")
		},
		"a Job that a rollback deletes runs again, unless it had succeeded": func(t *testing.T, b Backend) {
			b.Install(t, Objects{Secret("base")}, Summary(1, 0, 0, 0))
			objects := Objects{ExpiringJob("done", "job:1"), ExpiringJob("running", "job:1")}
			giveUp := bundle.For(func(obj ensure.Object) bool { return obj.GetName() == "running" },
				ensure.ReadyWhen(func(*batchv1.Job) (bool, error) { return false, ensure.ErrFailed }))
			finishFirst := After("done", func() { require.NoError(t, b.MarkReady(In(b.Namespace, Job("done", "")))) })
			_, err := b.TryInstall(t, objects, InWaves("running"), giveUp, finishFirst, bundle.RollbackOnError())
			require.ErrorIs(t, err, ensure.ErrFailed)
			b.Gone(t, objects...)
			b.release(t, objects, steps{"created running"}, InWaves("running"))
		},
		"a Job that expired before the cleanup does not run again": func(t *testing.T, b Backend) {
			b.Install(t, Objects{Secret("base")}, Summary(1, 0, 0, 0))
			_, cleanup, err := bundle.Ensure(t.Context(), b.Bundles, b.ID(), migrating("1"))
			require.NoError(t, err)
			b.Expire(t, "migrate")
			require.NoError(t, cleanup())
			b.release(t, migrating("1"), steps{"created app"})
		},
		"a Job or hook runs again after a Delete that did not finish, whether or not it is still there": func(t *testing.T, b Backend) {
			objects := Objects{
				Hook("pre-install", Job("setup", "job:1")), Hook("pre-upgrade", Job("backup", "job:1")),
				ConfigMap("app"), ExpiringJob("expired", "job:1"), ExpiringJob("fill", "job:1"), Secret("last"),
			}
			order := InWaves("last")
			b.release(t, objects, steps{"created setup", "created app", "created expired", "created fill", "created last"}, order)
			b.Expire(t, "expired")
			ctx, giveUp := context.WithCancel(t.Context())
			defer giveUp()
			_, err := bundle.Delete(ctx, b.Bundles, b.ID(), After("last", giveUp))
			require.ErrorIs(t, err, context.Canceled)
			require.Len(t, b.Members(t), 3)

			want := steps{"created setup", "created expired", "created fill", "created last"}
			var previewed steps
			b.requireNoWrite(t, objects, order, bundle.DryRun(), bundle.Concurrency(1), previewed.noting())
			require.Equal(t, want, previewed)
			b.release(t, objects, want, order)
		},
		"a Job's dry run is not its run": func(t *testing.T, b Backend) {
			b.Install(t, migrating("1"), Summary(2, 0, 0, 0), order, bundle.For(bundle.Kind("Job"), ensure.DryRun()))
			b.release(t, migrating("1"), steps{"created migrate"}, order)
		},
	}
}

// giveUpOn makes two calls that each end while they wait for a Job that still runs.
func (b Backend) giveUpOn(t *testing.T, objects Objects, opts ...bundle.Option) {
	t.Helper()
	impatient := ensure.ReadyWhen(func(*batchv1.Job) (bool, error) { return false, context.DeadlineExceeded })
	for range 2 {
		_, err := b.TryInstall(t, objects, append(opts, bundle.For(bundle.Kind("Job"), impatient))...)
		require.ErrorIs(t, err, context.DeadlineExceeded)
	}
}
