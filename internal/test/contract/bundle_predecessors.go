package contract

import (
	"context"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/kubekeep/kubekeep/ensure"
	"github.com/kubekeep/kubekeep/ensure/bundle"
)

// holdJob sets a Job's finalizers. The TTL controller deletes in the foreground, which
// holds a Job in the same way until its Pods are gone.
func (b Backend) holdJob(t *testing.T, name string, finalizers ...string) {
	t.Helper()
	b.Change(t, Job(name, ""), func(u *unstructured.Unstructured) { u.SetFinalizers(finalizers) })
}

// startExpiring leaves the Job "migrate" terminating.
func (b Backend) startExpiring(t *testing.T) {
	t.Helper()
	b.holdJob(t, "migrate", "example.com/hold")
	b.Expire(t, "migrate")
}

// blocked starts a call, and returns once that has given up its claim for a wait.
func (b Backend) blocked(t *testing.T, call func() error) <-chan error {
	t.Helper()
	result := make(chan error, 1)
	go func() { result <- call() }()
	require.NoError(t, wait.PollUntilContextTimeout(t.Context(), 5*time.Millisecond, time.Minute, true, func(context.Context) (bool, error) {
		return len(result) > 0 || b.parentAnnotation(t, "kubekeep/waiter") != "", nil
	}))
	if len(result) > 0 {
		require.Fail(t, "the call did not wait", "%v", <-result)
	}
	require.Empty(t, b.parentAnnotation(t, "kubekeep/claim"))
	return result
}

// releaseOnceGone requires that the call waits for the held Job "migrate", and then succeeds.
func (b Backend) releaseOnceGone(t *testing.T, objects Objects, before, after steps, opts ...bundle.Option) {
	t.Helper()
	var done steps
	result := b.blocked(t, func() (err error) {
		done, err = b.try(t, objects, "", opts...)
		return err
	})
	b.holdJob(t, "migrate")
	require.NoError(t, <-result)
	require.Equal(t, slices.Concat(before, steps{"created migrate"}, after), done)
	b.requireNoWrite(t, objects, opts...)
}

// predecessors tests the tasks that must be created while the last of their name is terminating.
func predecessors() map[string]func(*testing.T, Backend) {
	order := InWaves("app")
	installed := steps{"created migrate", "created app"}
	return map[string]func(*testing.T, Backend){
		"a predecessor that is expiring is awaited, and holds back the next wave": func(t *testing.T, b Backend) {
			b.release(t, migrating("1"), installed, order)
			b.startExpiring(t)
			b.releaseOnceGone(t, migrating("2"), nil, steps{"updated app"}, order)
		},
		"a predecessor holds up no other member of its wave": func(t *testing.T, b Backend) {
			b.release(t, migrating("1"), steps{"created app", "created migrate"})
			b.startExpiring(t)
			b.releaseOnceGone(t, append(migrating("2"), Deployment("web")), steps{"updated app", "created web"}, nil)
		},
		"a predecessor that failed with the same body is awaited": func(t *testing.T, b Backend) {
			_, err := b.try(t, migrating("1"), "migrate", order)
			require.ErrorIs(t, err, ensure.ErrFailed)
			b.Install(t, Objects{Secret("clears-the-waiter")}, Summary(1, 0, 0, 0))
			b.startExpiring(t)
			b.releaseOnceGone(t, migrating("1"), nil, steps{"created app"}, order)
		},
		"a predecessor that the call itself deletes is awaited without the claim": func(t *testing.T, b Backend) {
			hook := func(image string) Objects { return Objects{Hook("pre-install,pre-upgrade", Job("migrate", image))} }
			b.release(t, hook("job:1"), steps{"created migrate"})
			b.holdJob(t, "migrate", "example.com/hold")
			b.releaseOnceGone(t, hook("job:2"), nil, nil)
		},
		"a predecessor that starts to expire after the read is awaited": func(t *testing.T, b Backend) {
			b.release(t, migrating("1"), steps{"created app", "created migrate"})
			expire := After("app", func() { b.startExpiring(t) })
			result := b.blocked(t, func() error {
				_, err := b.TryInstall(t, migrating("2"), expire)
				return err
			})
			b.holdJob(t, "migrate")
			require.NoError(t, <-result)
			b.Live(t, Job("migrate", ""))
		},
		"a predecessor that stays fails the call when its context ends": func(t *testing.T, b Backend) {
			b.release(t, migrating("1"), installed, order)
			b.startExpiring(t)
			ctx, giveUp := context.WithCancel(t.Context())
			defer giveUp()
			var report bundle.Report
			result := b.blocked(t, func() (err error) {
				report, _, err = bundle.Ensure(ctx, b.Bundles, b.ID(), migrating("2"), order)
				return err
			})
			giveUp()
			err := <-result
			require.ErrorIs(t, err, context.Canceled)
			require.ErrorIs(t, err, ensure.ErrTerminating)
			require.ErrorContains(t, err, "example.com/hold")
			require.Equal(t, Summary(0, 0, 0, 0)+", 1 failed", report.Summary())
		},
		"a predecessor's wait ends with ErrSuperseded if another call wants what is there": func(t *testing.T, b Backend) {
			job := func(image string) Objects { return Objects{ExpiringJob("migrate", image)} }
			b.release(t, job("job:1"), steps{"created migrate"})
			b.startExpiring(t)
			result := b.blocked(t, func() error {
				_, err := b.TryInstall(t, job("job:2"))
				return err
			})
			b.Replica().Install(t, job("job:1"), Summary(0, 0, 1, 0))
			b.holdJob(t, "migrate")
			require.ErrorIs(t, <-result, bundle.ErrSuperseded)
			b.Gone(t, Job("migrate", ""))
		},
		"a predecessor that a Delete left terminating is no run of the next install": func(t *testing.T, b Backend) {
			objects := Objects{Hook("pre-install", Job("migrate", "job:1")), ConfigMap("app"), Annotated(Secret("kept"), "kubekeep/keep", "true")}
			b.release(t, objects, steps{"created migrate", "created app", "created kept"})
			b.holdJob(t, "migrate", "example.com/hold")
			b.Uninstall(t)
			b.releaseOnceGone(t, objects, nil, steps{"created app"})
		},
		"a predecessor that a prune left terminating is no run of a Job that returns": func(t *testing.T, b Backend) {
			b.release(t, migrating("1"), installed, order)
			b.holdJob(t, "migrate", "example.com/hold")
			b.Install(t, migrating("1")[:1], Summary(0, 0, 1, 1), order, bundle.Prune())
			b.releaseOnceGone(t, migrating("1"), nil, nil, order)
		},
		"a predecessor that had failed makes no upgrade hook run in the next install": func(t *testing.T, b Backend) {
			objects := func(image string) Objects {
				return Objects{Hook("pre-upgrade", Job("migrate", image)), ConfigMap("app")}
			}
			b.release(t, objects("job:1"), steps{"created app"})
			_, err := b.try(t, objects("job:2"), "migrate")
			require.ErrorIs(t, err, ensure.ErrFailed)
			b.holdJob(t, "migrate", "example.com/hold")
			b.Uninstall(t)
			b.Install(t, objects("job:2"), Summary(1, 0, 0, 0), bundle.DryRun())
			b.Install(t, objects("job:2"), Summary(1, 0, 0, 0))
			b.holdJob(t, "migrate")
			b.requireNoWrite(t, objects("job:2"))
		},
		"a predecessor is not awaited in a dry run": func(t *testing.T, b Backend) {
			b.release(t, migrating("1"), installed, order)
			b.startExpiring(t)
			require.Equal(t, Summary(1, 1, 0, 0), b.requireNoWrite(t, migrating("2"), order, bundle.DryRun()).Summary())
		},
	}
}
