package contract

import (
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	batchv1 "k8s.io/api/batch/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubekeep/kubekeep/ensure"
	"github.com/kubekeep/kubekeep/ensure/bundle"
)

// InWaves puts the first name in wave 1, the second in wave 2, and so on. Every other
// object is in wave 0.
func InWaves(names ...string) bundle.Option {
	return bundle.Waves(func(obj ensure.Object) int { return slices.Index(names, obj.GetName()) + 1 })
}

// Hook makes obj one of Helm's hooks for these events.
func Hook[T ensure.Object](events string, obj T) T { return Annotated(obj, "helm.sh/hook", events) }

// Weighted gives a hook its weight.
func Weighted[T ensure.Object](weight string, obj T) T {
	return Annotated(obj, "helm.sh/hook-weight", weight)
}

// ExpiringJob returns a Job with a TTL. No backend acts on it; see [Backend.Expire].
func ExpiringJob(name, image string) *batchv1.Job {
	job := Job(name, image)
	job.Spec.TTLSecondsAfterFinished = new(int32(60))
	return job
}

// Expire deletes a Job, as the TTL controller does.
func (b Backend) Expire(t testing.TB, name string) {
	t.Helper()
	opts := metav1.DeleteOptions{PropagationPolicy: new(metav1.DeletePropagationBackground)}
	require.NoError(t, b.Client.BatchV1().Jobs(b.Namespace).Delete(t.Context(), name, opts))
}

// FailJob gives a Job the status of one that has failed.
func (b Backend) FailJob(t testing.TB, name string) {
	t.Helper()
	jobs := b.Client.BatchV1().Jobs(b.Namespace)
	live := Read(t, jobs, name)
	live.Status.StartTime = new(metav1.Now())
	live.Status.Conditions = []batchv1.JobCondition{{Type: batchv1.JobFailureTarget, Status: "True"}, {Type: batchv1.JobFailed, Status: "True"}}
	_, err := jobs.UpdateStatus(t.Context(), live, metav1.UpdateOptions{})
	require.NoError(t, err)
}

// steps is a list such as "created a", "undone a": what a call changed, in order.
type steps []string

// noting is a Progress option that adds to the steps, and then calls each of after.
func (s *steps) noting(after ...func(bundle.Change)) bundle.Option {
	return bundle.Progress(func(c bundle.Change) {
		switch {
		case c.Undone:
			*s = append(*s, "undone "+c.Name)
		case slices.Contains([]ensure.Action{ensure.Created, ensure.Updated, ensure.Recreated, bundle.Deleted}, c.Action):
			*s = append(*s, fmt.Sprint(c.Action, " ", c.Name))
		}
		for _, step := range after {
			step(c)
		}
	})
}

// try installs the objects and stands in for the controllers: each Job that the call starts
// fails if it has the name failing, and otherwise succeeds.
func (b Backend) try(t *testing.T, objects Objects, failing string, opts ...bundle.Option) (done steps, err error) {
	t.Helper()
	control := func(c bundle.Change) {
		started := c.Action == ensure.Created || c.Action == ensure.Recreated
		switch {
		case c.GVK.Kind != "Job" || !started || c.Undone || c.Err != nil:
		case c.Name == failing:
			b.FailJob(t, c.Name)
		default:
			require.NoError(t, b.MarkReady(c.Object()))
		}
	}
	_, err = b.TryInstall(t, objects, append(opts, done.noting(control), bundle.Concurrency(1))...)
	return done, err
}

// release is a try that must succeed by these steps, and after which the same call must
// write nothing.
func (b Backend) release(t *testing.T, objects Objects, want steps, opts ...bundle.Option) {
	t.Helper()
	done, err := b.try(t, objects, "", opts...)
	require.NoError(t, err)
	require.Equal(t, want, done)
	b.requireNoWrite(t, objects, opts...)
}

func (b Backend) requireNoWrite(t *testing.T, objects Objects, opts ...bundle.Option) bundle.Report {
	t.Helper()
	b.TakeWrites()
	report, err := b.TryInstall(t, objects, opts...)
	require.NoError(t, err)
	require.Zero(t, b.TakeWrites(), "the writes of a second call:\n%s", report)
	return report
}

func (b Backend) parentAnnotation(t *testing.T, key string) string {
	t.Helper()
	return b.Live(t, ConfigMap("kubekeep.app")).GetAnnotations()[key]
}
