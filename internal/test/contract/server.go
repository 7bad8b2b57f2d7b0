package contract

import (
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	applycorev1 "k8s.io/client-go/applyconfigurations/core/v1"

	"github.com/kubekeep/kubekeep/ensure"
)

// Server tests, by plain client calls, that ensuretest answers as a real server does.
func Server() map[string]func(*testing.T, Backend) {
	return map[string]func(*testing.T, Backend){
		"versions, preconditions and conflicts": func(t *testing.T, b Backend) {
			c := b.Client.CoreV1().ConfigMaps(b.Namespace)
			first := Must(t, c, ConfigMap("a", "k", "1"), ensure.Created).Object
			require.Equal(t, first.ResourceVersion, Edit(t, c, "a", func(*corev1.ConfigMap) {}).ResourceVersion)
			second, err := c.Patch(t.Context(), "a", types.JSONPatchType, []byte(`[{"op": "replace", "path": "/data/k", "value": "2"}]`), metav1.PatchOptions{})
			require.NoError(t, err)
			require.NotEqual(t, first.ResourceVersion, second.ResourceVersion)

			_, stale := c.Update(t.Context(), first, metav1.UpdateOptions{})
			_, unforced := c.Apply(t.Context(), applycorev1.ConfigMap("a", b.Namespace).WithData(map[string]string{"k": "3"}), metav1.ApplyOptions{FieldManager: "m"})
			for _, err := range []error{stale, unforced, c.Delete(t.Context(), "a", *metav1.NewRVDeletionPrecondition(first.ResourceVersion))} {
				require.True(t, apierrors.IsConflict(err), err)
			}
			require.NoError(t, c.Delete(t.Context(), "a", metav1.DeleteOptions{DryRun: []string{metav1.DryRunAll}}))
			require.Equal(t, second.Data, Read(t, c, "a").Data)
		},
		"a Service's name, its clusterIP, and a Secret's default type": func(t *testing.T, b Backend) {
			service := func(name, clusterIP string) *corev1.Service {
				return &corev1.Service{Name: name, Spec: corev1.ServiceSpec{ClusterIP: clusterIP, Ports: []corev1.ServicePort{{Port: 80}}}}
			}
			services := b.Client.CoreV1().Services(b.Namespace)
			Must(t, services, service("headless", "None"), ensure.Created)
			Must(t, services, service("allocated", ""), ensure.Created)
			for _, refused := range []*corev1.Service{service("a.b", ""), service("headless", "127.1.9.9"), service("headless", ""), service("allocated", "None")} {
				_, _, err := ensure.Ensure(t.Context(), services, Owner, refused)
				require.True(t, apierrors.IsInvalid(err), "%s: %v", refused.Name, err)
			}
			secret := Secret("s")
			Must(t, b.Secrets(), secret, ensure.Created)
			secret.Type = corev1.SecretTypeOpaque
			Must(t, b.Secrets(), secret, ensure.Updated)
		},
		"status has its own subresource and no generation": func(t *testing.T, b Backend) {
			c := b.Client.AppsV1().Deployments(b.Namespace)
			live := Must(t, c, Deployment("web"), ensure.Created).Object
			live.Spec.Paused = true
			live.Status.Replicas = 1
			live, err := c.UpdateStatus(t.Context(), live, metav1.UpdateOptions{})
			require.NoError(t, err)
			require.Equal(t, []any{false, int32(1), int64(1)}, []any{live.Spec.Paused, live.Status.Replicas, live.Generation})
			live.Spec.Paused = true
			live.Status.Replicas = 2
			live, err = c.Update(t.Context(), live, metav1.UpdateOptions{})
			require.NoError(t, err)
			require.Equal(t, []any{true, int32(1), int64(2)}, []any{live.Spec.Paused, live.Status.Replicas, live.Generation})
		},
		"a watch resumes from a list and follows its selector": func(t *testing.T, b Backend) {
			c := b.Client.CoreV1().ConfigMaps(b.Namespace)
			selection := metav1.ListOptions{LabelSelector: "app=a"}
			label := func(app string) {
				Edit(t, c, "a", func(cm *corev1.ConfigMap) { cm.Labels = map[string]string{"app": app} })
			}
			Must(t, c, ConfigMap("a"), ensure.Created)
			Must(t, c, ConfigMap("other"), ensure.Created)
			list, err := c.List(t.Context(), selection)
			require.NoError(t, err)
			label("a")
			label("b")
			w, err := c.Watch(t.Context(), metav1.ListOptions{LabelSelector: selection.LabelSelector, ResourceVersion: list.ResourceVersion})
			require.NoError(t, err)
			defer w.Stop()
			label("a")
			require.NoError(t, c.DeleteCollection(t.Context(), metav1.DeleteOptions{}, selection))
			for _, want := range []watch.EventType{watch.Added, watch.Deleted, watch.Added, watch.Deleted} {
				require.Equal(t, want, (<-w.ResultChan()).Type)
			}
			Read(t, c, "other")
		},
	}
}
