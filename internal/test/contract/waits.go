package contract

import (
	"context"
	"testing"

	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubekeep/kubekeep/ensure"
)

// Start runs call in the background, and returns once its wait has begun.
func Start(t testing.TB, watching <-chan struct{}, call func() error) (result <-chan error) {
	t.Helper()
	done := make(chan error, 1)
	go func() { done <- call() }()
	select {
	case <-watching:
	case err := <-done:
		require.FailNow(t, "it did not wait", "%v", err)
	}
	return done
}

// StartEnsure is Start for a call of Ensure.
func StartEnsure[T ensure.Object](t testing.TB, c *Spy[T], desired T, opts ...ensure.Option) <-chan error {
	t.Helper()
	return Start(t, c.Watching, func() error {
		_, _, err := Ensure(t.Context(), c, Owner, desired, opts...)
		return err
	})
}

// Waits tests waiting for readiness and for deletion.
func Waits() map[string]func(*testing.T, Backend) {
	return map[string]func(*testing.T, Backend){
		"the old rollout's status is not readiness": func(t *testing.T, b Backend) {
			c := b.Deployments()
			live := Must(t, c, Deployment("web"), ensure.Created).Object
			require.NoError(t, b.MarkReady(live))
			Quiet(t, c, Deployment("web"), ensure.WaitReady())
			next := Deployment("web")
			next.Spec.Template.Spec.Containers[0].Image = "app:2"
			done := StartEnsure(t, c, next, ensure.WaitReady())
			require.NoError(t, b.MarkReady(live))
			require.NoError(t, <-done)
		},
		"a running Job is not ready, and a failed one ends the wait": func(t *testing.T, b Backend) {
			jobs := b.Client.BatchV1().Jobs(b.Namespace)
			live := Must(t, spyOn(b, jobs), Job("j", "job:1"), ensure.Created).Object
			live.Status.StartTime = new(metav1.Now())
			live, err := jobs.UpdateStatus(t.Context(), live, metav1.UpdateOptions{})
			require.NoError(t, err)
			done := StartEnsure(t, spyOn(b, jobs), Job("j", "job:1"), ensure.WaitReady())
			live.Status.Conditions = []batchv1.JobCondition{{Type: batchv1.JobFailureTarget, Status: "True"}, {Type: batchv1.JobFailed, Status: "True"}}
			_, err = jobs.UpdateStatus(t.Context(), live, metav1.UpdateOptions{})
			require.NoError(t, err)
			require.ErrorIs(t, <-done, ensure.ErrFailed)

			done = StartEnsure(t, spyOn(b, jobs), Job("k", "job:1"), ensure.WaitReady())
			require.NoError(t, b.MarkReady(Read(t, jobs, "k")))
			require.NoError(t, <-done)
		},
		"ReadyWhen, by watch or by polling": func(t *testing.T, b Backend) {
			c := b.ConfigMaps()
			filled := ensure.ReadyWhen(func(cm *corev1.ConfigMap) (bool, error) { return cm.Data["reply"] != "", nil })
			done := StartEnsure(t, c, ConfigMap("a", "k", "v"), filled)
			Edit(t, c, "a", func(cm *corev1.ConfigMap) { cm.Data["reply"] = "x" })
			require.NoError(t, <-done)

			checks := 0
			type unwatchable struct {
				ensure.Client[*corev1.ConfigMap]
			}
			Must(t, unwatchable{c}, ConfigMap("b"), ensure.Created, ensure.ReadyWhen(func(*corev1.ConfigMap) (bool, error) {
				checks++
				return checks == 3, nil
			}))
		},
		"a failed wait still returns the cleanup": func(t *testing.T, b Backend) {
			c := b.Deployments()
			ctx, cancel := context.WithCancel(t.Context())
			result, cleanup, err := Ensure(ctx, c, Owner, Deployment("web"), ensure.ReadyWhen(func(*appsv1.Deployment) (bool, error) {
				cancel()
				return false, nil
			}))
			require.ErrorIs(t, err, context.Canceled)
			require.Equal(t, ensure.Created, result.Action)
			require.NoError(t, cleanup())
			Absent(t, c, "web")
		},
		"deletion ends a wait for readiness": func(t *testing.T, b Backend) {
			c := b.Deployments()
			done := StartEnsure(t, c, Deployment("web"), ensure.WaitReady())
			require.NoError(t, Delete(t.Context(), c, "web"))
			require.ErrorContains(t, <-done, "it was deleted")
		},
		"a finalizer holds a deletion, and is named": func(t *testing.T, b Backend) {
			c := b.ConfigMaps()
			held := ConfigMap("a")
			held.Finalizers = []string{"example.com/hold"}
			Must(t, c, held, ensure.Created)
			ctx, cancel := context.WithCancel(t.Context())
			done := Start(t, c.Watching, func() error { return Delete(ctx, c, "a", ensure.WaitGone()) })
			cancel()
			err := <-done
			require.ErrorIs(t, err, context.Canceled)
			require.ErrorContains(t, err, "example.com/hold")
			_, _, err = Ensure(t.Context(), c, Owner, held)
			require.ErrorIs(t, err, ensure.ErrTerminating)

			c = b.ConfigMaps()
			done = Start(t, c.Watching, func() error { return Delete(t.Context(), c, "a", ensure.WaitGone()) })
			Edit(t, c, "a", func(cm *corev1.ConfigMap) { cm.Finalizers = nil })
			require.NoError(t, <-done)
			Absent(t, c, "a")
		},
	}
}
