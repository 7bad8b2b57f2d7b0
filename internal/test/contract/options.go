package contract

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/tools/record"

	"github.com/kubekeep/kubekeep/ensure"
	"github.com/kubekeep/kubekeep/labels"
)

// Job returns one that runs image.
func Job(name, image string) *batchv1.Job {
	return &batchv1.Job{Name: name, Spec: batchv1.JobSpec{Template: corev1.PodTemplateSpec{Spec: corev1.PodSpec{
		RestartPolicy: corev1.RestartPolicyNever, Containers: []corev1.Container{{Name: "job", Image: image}},
	}}}}
}

// Claim returns a PersistentVolumeClaim.
func Claim(name string, mode corev1.PersistentVolumeAccessMode) *corev1.PersistentVolumeClaim {
	return &corev1.PersistentVolumeClaim{Name: name, Spec: corev1.PersistentVolumeClaimSpec{
		AccessModes: []corev1.PersistentVolumeAccessMode{mode},
		Resources:   corev1.VolumeResourceRequirements{Requests: corev1.ResourceList{corev1.ResourceStorage: resource.MustParse("1Gi")}},
	}}
}

// Options tests each option of Ensure.
func Options() map[string]func(*testing.T, Backend) {
	return map[string]func(*testing.T, Backend){
		"Initial keeps replicas after a scale": func(t *testing.T, b Backend) {
			c := b.Deployments()
			initial := ensure.Initial("spec.replicas")
			Must(t, c, Deployment("web"), ensure.Created, initial)
			Edit(t, c, "web", func(d *appsv1.Deployment) { d.Spec.Replicas = new(int32(7)) })
			Quiet(t, c, Deployment("web"), initial)
			next := Deployment("web")
			next.Spec.Template.Spec.Containers[0].Image = "app:2"
			require.EqualValues(t, 7, *Must(t, c, next, ensure.Updated, initial).Object.Spec.Replicas)
			Quiet(t, c, next, initial)

			c.Once(func(write func() error) error {
				Edit(t, c, "web", func(d *appsv1.Deployment) { d.Spec.Replicas = new(int32(9)) })
				return write()
			})
			require.EqualValues(t, 9, *Must(t, c, Deployment("web"), ensure.Updated, initial).Object.Spec.Replicas)
		},
		"Initial keeps a flag that was cleared and a count that was set to 0": func(t *testing.T, b Backend) {
			c := b.Deployments()
			initial := ensure.Initial("spec.paused", "spec.minReadySeconds")
			paused := Deployment("web")
			paused.Spec.Paused = true
			paused.Spec.MinReadySeconds = 5
			require.True(t, Must(t, c, paused, ensure.Created, initial).Object.Spec.Paused)
			Edit(t, c, "web", func(d *appsv1.Deployment) { d.Spec.Paused = false; d.Spec.MinReadySeconds = 0 })
			Quiet(t, c, paused, initial)
			paused.Spec.Template.Spec.Containers[0].Image = "app:2"
			require.Equal(t, []string{"spec.template.spec.containers[name=app].image"}, Must(t, c, paused, ensure.Updated, initial).Changed)
			Quiet(t, c, paused, initial)
		},
		"Initial keeps a password, and sets it again when it is absent": func(t *testing.T, b Backend) {
			c := b.Secrets()
			initial := ensure.Initial("stringData.db.password")
			Must(t, c, Secret("s", "db.password", "first"), ensure.Created, initial)
			Quiet(t, c, Secret("s", "db.password", "second"), initial)
			result := Must(t, c, Secret("s", "db.password", "third", "user", "u"), ensure.Updated, ensure.Initial(`data["db.password"]`))
			require.Equal(t, "first", string(result.Object.Data["db.password"]))
			Edit(t, c, "s", func(s *corev1.Secret) { delete(s.Data, "db.password") })
			result = Must(t, c, Secret("s", "db.password", "fourth", "user", "u"), ensure.Updated, initial)
			require.Equal(t, "fourth", string(result.Object.Data["db.password"]))
		},
		"TakeOver drops an old key and keeps finalizers and status": func(t *testing.T, b Backend) {
			c := b.Deployments()
			old := Deployment("web")
			old.Labels = labels.Set{"old": "x"}
			old.Finalizers = []string{"example.com/hold"}
			live, err := c.Create(t.Context(), old, metav1.CreateOptions{FieldManager: "v1"})
			require.NoError(t, err)
			require.NoError(t, b.MarkReady(live))
			require.Equal(t, []string{"metadata.labels.old"}, Must(t, c, Deployment("web"), ensure.Updated, ensure.TakeOver("v1"), ensure.DryRun()).Changed)
			require.Equal(t, old.Labels, Read(t, c, "web").Labels)
			result := Must(t, c, Deployment("web"), ensure.Updated, ensure.TakeOver("v1"))
			require.Equal(t, []string{"metadata.labels.old"}, result.Changed)
			require.Equal(t, old.Finalizers, result.Object.Finalizers)
			require.EqualValues(t, 2, result.Object.Status.ReadyReplicas)
			Quiet(t, c, Deployment("web"), ensure.TakeOver("v1"))
		},
		"what CreateOnly wrote is the owner's to drop later": func(t *testing.T, b Backend) {
			c := b.ConfigMaps()
			Must(t, c, ConfigMap("a", "old", "1"), ensure.Created, ensure.CreateOnly())
			require.Equal(t, map[string]string{"new": "1"}, Must(t, c, ConfigMap("a", "new", "1"), ensure.Updated).Object.Data)
		},
		"RequireLabels": func(t *testing.T, b Backend) {
			c := b.ConfigMaps()
			mine := labels.Set{"app": "shop"}
			Must(t, c, ConfigMap("a"), ensure.Created, ensure.RequireLabels(mine))
			_, _, err := Ensure(t.Context(), c, Owner, ConfigMap("a", "k", "v"), ensure.RequireLabels(mine))
			require.ErrorIs(t, err, ensure.ErrNotOwned)
			Edit(t, c, "a", func(cm *corev1.ConfigMap) { cm.Labels = mine })
			Must(t, c, ConfigMap("a", "k", "v"), ensure.Updated, ensure.RequireLabels(mine))
		},
		"ControlledBy": func(t *testing.T, b Backend) {
			c := b.ConfigMaps()
			parent := Must(t, c, ConfigMap("parent"), ensure.Created).Object
			rival := Must(t, c, ConfigMap("rival"), ensure.Created).Object
			require.True(t, metav1.IsControlledBy(Must(t, c, ConfigMap("a"), ensure.Created, ensure.ControlledBy(parent)).Object, parent))
			Quiet(t, c, ConfigMap("a"), ensure.ControlledBy(parent))
			_, _, err := Ensure(t.Context(), c, Owner, ConfigMap("a"), ensure.ControlledBy(rival))
			require.ErrorIs(t, err, ensure.ErrNotOwned)
			parent.Namespace = "elsewhere"
			_, _, err = Ensure(t.Context(), c, Owner, ConfigMap("b"), ensure.ControlledBy(parent))
			require.ErrorContains(t, err, "can control only objects that name its namespace")
		},
		"RecreateIfImmutable replaces a roleRef and a Job template": func(t *testing.T, b Backend) {
			c := spyOn(b, b.Client.RbacV1().RoleBindings(b.Namespace))
			recreate := ensure.RecreateIfImmutable()
			binding := &rbacv1.RoleBinding{Name: "b", RoleRef: rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: "Role", Name: "old"}}
			first := Must(t, c, binding, ensure.Created).Object
			binding.RoleRef.Name = "new"
			_, _, err := Ensure(t.Context(), c, Owner, binding)
			require.True(t, apierrors.IsInvalid(err), err)
			require.Equal(t, []string{"roleRef.name"}, Must(t, c, binding, ensure.Recreated, recreate, ensure.DryRun()).Changed)
			require.Equal(t, first.UID, Read(t, c, "b").UID)
			result, cleanup, err := Ensure(t.Context(), c, Owner, binding, recreate)
			require.NoError(t, err)
			require.Equal(t, ensure.Recreated, result.Action)
			require.NoError(t, cleanup())
			require.NotEqual(t, first.UID, Quiet(t, c, binding).UID)

			jobs := spyOn(b, b.Client.BatchV1().Jobs(b.Namespace))
			Must(t, jobs, Job("j", "job:1"), ensure.Created)
			require.Equal(t, "job:2", Must(t, jobs, Job("j", "job:2"), ensure.Recreated, recreate).Object.Spec.Template.Spec.Containers[0].Image)
		},
		"RecreateIfImmutable deletes nothing for an invalid replacement": func(t *testing.T, b Backend) {
			c := spyOn(b, b.Client.BatchV1().Jobs(b.Namespace))
			uid := Must(t, c, Job("j", "job:1"), ensure.Created).Object.UID
			for _, spoil := range []func(*batchv1.Job){
				func(j *batchv1.Job) { j.Annotations = map[string]string{"field is immutable": "x"} },
				func(j *batchv1.Job) { j.Finalizers = []string{"not valid: immutable"} },
				func(j *batchv1.Job) {
					j.Spec.Template.Spec.Containers[0].Ports = []corev1.ContainerPort{{ContainerPort: 80}, {ContainerPort: 80}}
				},
			} {
				bad := Job("j", "job:2")
				spoil(bad)
				_, _, err := Ensure(t.Context(), c, Owner, bad, ensure.RecreateIfImmutable())
				require.Error(t, err)
				require.Equal(t, uid, Read(t, c, "j").UID)
			}
		},
		"a recreate keeps Initial values, even if the caller gives up": func(t *testing.T, b Backend) {
			c := b.Secrets()
			initial := ensure.Initial("data.password")
			frozen := Secret("s", "password", "first", "user", "a")
			frozen.Immutable = new(true)
			Must(t, c, frozen, ensure.Created, initial)
			frozen.StringData = map[string]string{"password": "second", "user": "b"}
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			c.Around = func(write func() error) error {
				err := write()
				if err == nil { // the delete is the first write to succeed
					cancel()
				}
				return err
			}
			_, _, err := Ensure(ctx, c, Owner, frozen, initial, ensure.RecreateIfImmutable())
			require.NoError(t, err)
			require.Equal(t, map[string][]byte{"password": []byte("first"), "user": []byte("b")}, Read(t, c, "s").Data)
		},
		"only AllowDataLoss recreates a claim": func(t *testing.T, b Backend) {
			c := spyOn(b, b.Client.CoreV1().PersistentVolumeClaims(b.Namespace))
			Must(t, c, Claim("data", corev1.ReadWriteOnce), ensure.Created)
			_, _, err := Ensure(t.Context(), c, Owner, Claim("data", corev1.ReadWriteMany), ensure.RecreateIfImmutable())
			require.ErrorIs(t, err, ensure.ErrDataLoss)
			Must(t, c, Claim("data", corev1.ReadWriteMany), ensure.Recreated, ensure.RecreateIfImmutable(), ensure.AllowDataLoss())
		},
		"Retry ends with the last real error, and at once on cancellation": func(t *testing.T, b Backend) {
			c := b.ConfigMaps()
			c.Around = func(func() error) error { return apierrors.NewServiceUnavailable("busy") }
			_, _, err := Ensure(t.Context(), c, Owner, ConfigMap("a"), ensure.Retry(wait.Backoff{Steps: 3}, nil))
			require.True(t, apierrors.IsServiceUnavailable(err), err)
			require.EqualValues(t, 3, c.Writes.Load())

			ctx, cancel := context.WithCancel(t.Context())
			_, _, err = Ensure(ctx, c, Owner, ConfigMap("a"), ensure.Retry(wait.Backoff{Steps: 3, Duration: time.Hour}, func(error) bool {
				cancel()
				return true
			}))
			require.ErrorIs(t, err, context.Canceled)
			require.True(t, apierrors.IsServiceUnavailable(err), err)
		},
		"Events, without a Secret's values": func(t *testing.T, b Backend) {
			c := b.Secrets()
			recorder := record.NewFakeRecorder(10)
			events := ensure.Events(recorder, Deployment("web"))
			Must(t, c, Secret("s", "k", "1"), ensure.Created, events, ensure.DryRun())
			Must(t, c, Secret("s", "k", "1"), ensure.Created, events)
			Must(t, c, Secret("s", "k", "1"), ensure.Unchanged, events)
			Must(t, c, Secret("s", "k", "2"), ensure.Updated, events)
			Must(t, c, Secret("s", "k", "3"), ensure.Exists, events, ensure.CreateOnly())
			c.Around = func(func() error) error {
				return apierrors.NewBadRequest("denied: hunter22 (aHVudGVyMjI=) is weak")
			}
			_, _, err := Ensure(t.Context(), c, Owner, Secret("s", "k", "hunter22"), events)
			status, ok := errors.AsType[*apierrors.StatusError](err)
			require.True(t, ok)
			require.Equal(t, "denied: (secret) ((secret)) is weak", status.Error())
			name := "Secret " + b.Namespace + "/s"
			wanted := []string{"Normal Created " + name + " created", "Normal Updated " + name + " updated"}
			if b.Single == nil { // a reconciler would get this one again and again
				wanted = append(wanted, "Normal Exists "+name+" already exists")
			}
			for _, want := range append(wanted, "Warning EnsureFailed ensure "+name+": update: "+status.Error()) {
				require.Equal(t, want, <-recorder.Events)
			}
		},
	}
}
