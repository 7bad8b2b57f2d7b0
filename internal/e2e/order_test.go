package e2e_test

import (
	"context"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/kubekeep/kubekeep/ensure"
	"github.com/kubekeep/kubekeep/ensure/bundle"
	"github.com/kubekeep/kubekeep/internal/test/contract"
)

// upgradeDuringExpiry holds the Job's Pod, as a slow node would, and so the Job.
func upgradeDuringExpiry(t *testing.T, s *subject) {
	release := func(version string) contract.Objects {
		migrate := contract.Job("migrate", "done")
		migrate.Spec.TTLSecondsAfterFinished = new(int32(0))
		migrate.Spec.Template.Spec.Containers[0].Args = []string{version}
		if version == "1" {
			migrate.Spec.Template.Finalizers = []string{"example.com/hold"}
		}
		return contract.Objects{contract.Hook("pre-install,pre-upgrade", migrate), contract.ConfigMap("app", "v", version)}
	}
	s.Install(t, release("1"), contract.Summary(2, 0, 0, 0))
	until(t, func() bool {
		return contract.Read(t, s.Client.BatchV1().Jobs(s.Namespace), "migrate").DeletionTimestamp != nil
	})

	result := make(chan error, 1)
	go func() {
		_, err := s.TryInstall(t, release("2"))
		result <- err
	}()
	until(t, func() bool {
		return len(result) > 0 || contract.Read(t, s.ConfigMaps(), "kubekeep.app").Annotations["kubekeep/waiter"] != ""
	})
	require.Equal(t, "1", contract.Read(t, s.ConfigMaps(), "app").Data["v"])
	pods, err := s.Client.CoreV1().Pods(s.Namespace).List(t.Context(), metav1.ListOptions{})
	require.NoError(t, err)
	require.Len(t, pods.Items, 1)
	s.Change(t, &pods.Items[0], func(u *unstructured.Unstructured) { u.SetFinalizers(nil) })
	require.NoError(t, <-result)
	require.Equal(t, "2", contract.Read(t, s.ConfigMaps(), "app").Data["v"])
}

// orderedChart has two waves, and each sort of task.
func orderedChart(version string) contract.Objects {
	const both = "pre-install,pre-upgrade"
	pod := &corev1.Pod{Name: "check", Spec: contract.Job("", "done").Spec.Template.Spec}
	tasks := contract.Objects{contract.Hook(both, contract.Job("migrate", "done")), contract.Hook(both, pod), contract.ExpiringJob("fill", "done")}
	for _, task := range tasks {
		task.SetLabels(map[string]string{"version": version})
	}
	return append(tasks, contract.Hook("pre-install", contract.Secret("setup")), contract.Secret("app", "v", version), contract.Secret("last", "v", version))
}

// Each case has exactly the verbs that docs/rbac.md lists for it.
func TestTheDocumentedVerbsAreEnoughForWavesAndHooks(t *testing.T) {
	withWorkloads(t)
	write := []string{"get", "create", "patch"}
	and := func(more ...string) []string { return slices.Concat(write, more) }
	as := func(t *testing.T, b contract.Backend, name string, onParent, onTasks, onOthers []string) *bundle.Cluster {
		return connect(t, account(t, b, name, []rbacv1.PolicyRule{
			grant("", "configmaps", onParent...), grant("batch", "jobs", onTasks...), grant("", "pods", onTasks...), grant("", "secrets", onOthers...),
		}, nil))
	}
	with := func(t *testing.T, onParent, onTasks, onOthers []string) contract.Backend {
		s := newSubject(t)
		s.runPods()
		s.Bundles = as(t, s.Backend, "app", onParent, onTasks, onOthers)
		return s.Backend
	}
	parent := []string{"get", "create", "update"}
	order := contract.InWaves("last")
	installed := contract.Summary(6, 0, 0, 0)

	t.Run("an install and an upgrade", func(t *testing.T) {
		b := with(t, parent, and("delete"), write)
		b.Install(t, orderedChart("1"), installed, order)
		b.Install(t, orderedChart("1"), contract.Summary(0, 0, 5, 0), order)
		b.Install(t, orderedChart("2"), contract.Summary(0, 5, 0, 0), order, bundle.DryRun())
		b.Install(t, orderedChart("2"), contract.Summary(0, 5, 0, 0), order)
	})
	t.Run("an upgrade needs delete", func(t *testing.T) {
		b := with(t, parent, write, write)
		b.Install(t, orderedChart("1"), installed, order)
		_, err := b.TryInstall(t, orderedChart("2"), order)
		require.True(t, apierrors.IsForbidden(err), err)
	})
	t.Run("a wait for a predecessor", func(t *testing.T) {
		b := with(t, parent, and("delete"), write)
		b.Install(t, orderedChart("1"), installed, order)
		hold := func(finalizers ...string) {
			b.Change(t, contract.Job("fill", ""), func(u *unstructured.Unstructured) { u.SetFinalizers(finalizers) })
		}
		hold("example.com/hold")
		b.Expire(t, "fill")
		ctx, giveUp := context.WithCancel(t.Context())
		defer giveUp()
		result := make(chan error, 1)
		go func() {
			_, _, err := bundle.Ensure(ctx, b.Bundles, b.ID(), orderedChart("2"), order)
			result <- err
		}()
		until(t, func() bool {
			restIsWritten := string(contract.Read(t, b.Secrets(), "app").Data["v"]) == "2"
			return len(result) > 0 || (restIsWritten && contract.Read(t, b.ConfigMaps(), "kubekeep.app").Annotations["kubekeep/claim"] == "")
		})
		hold()
		require.NoError(t, <-result)
	})
	t.Run("an install after a Delete that did not finish", func(t *testing.T) {
		b := with(t, parent, and("delete"), write)
		b.Install(t, orderedChart("1"), installed, order)
		ctx, giveUp := context.WithCancel(t.Context())
		defer giveUp()
		_, err := bundle.Delete(ctx, b.NewBundles(), b.ID(), contract.After("last", giveUp))
		require.ErrorIs(t, err, context.Canceled)
		b.Install(t, orderedChart("1"), contract.Summary(4, 0, 2, 0), order)
	})
	t.Run("a prune, a rollback and a Delete", func(t *testing.T) {
		b := with(t, append(slices.Clone(parent), "delete"), and("list", "delete"), and("list", "delete"))
		failLast := bundle.For(func(obj ensure.Object) bool { return obj.GetName() == "last" },
			ensure.ReadyWhen(func(*corev1.Secret) (bool, error) { return false, ensure.ErrFailed }))
		_, err := b.TryInstall(t, orderedChart("1"), order, failLast, bundle.RollbackOnError())
		require.ErrorIs(t, err, ensure.ErrFailed)
		b.Gone(t, contract.ConfigMap("kubekeep.app"))
		b.Install(t, orderedChart("1"), installed, order)
		b.Install(t, orderedChart("1")[:2], contract.Summary(0, 0, 2, 4), bundle.Prune())
		b.Install(t, orderedChart("1"), contract.Summary(3, 0, 2, 0), order)

		remove := []string{"get", "list", "delete"}
		b.Bundles = as(t, b, "uninstaller", []string{"get", "create", "update", "delete"}, remove, remove)
		require.Equal(t, contract.Summary(0, 0, 0, 5), b.Uninstall(t, bundle.WaitGone()).Summary())
	})
}

// namesakesChart gives one name to three Jobs, and one to two accounts.
const namesakesChart = `
{{- range $event := list "pre-install" "post-upgrade" "pre-delete" }}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: hook, annotations: {helm.sh/hook: {{ $event }}, helm.sh/hook-weight: "-1"}}
---
apiVersion: batch/v1
kind: Job
metadata: {name: hook, annotations: {helm.sh/hook: {{ $event }}}}
spec:
  template:
    spec: {serviceAccountName: hook, restartPolicy: Never, containers: [{name: a, image: done, args: [{{ $event }}, "{{ $.Values.version }}"]}]}
{{- end }}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: app}, data: {version: "{{ .Values.version }}"}}
`

func TestAChartWhoseHooksShareANameRunsThemAsHelmDoes(t *testing.T) {
	installerPaths(t)
	withWorkloads(t)
	newRelease := func() shop {
		s := newShop(t)
		require.NoError(t, os.CopyFS(filepath.Join(s.term.dir, "chart"), fstest.MapFS{
			"Chart.yaml":         {Data: []byte("{apiVersion: v2, name: app, version: 1.0.0}")},
			"templates/all.yaml": {Data: []byte(namesakesChart)},
		}))
		return s
	}
	lastRun := func(s shop) []string {
		return contract.Read(t, s.Client.BatchV1().Jobs(s.Namespace), "hook").Spec.Template.Spec.Containers[0].Args
	}
	byHelm := newRelease()
	byBundle := newRelease()
	for _, want := range [][]string{{"pre-install", "1"}, {"post-upgrade", "2"}} {
		values := ` app ./chart -n "$namespace" --set version=` + want[1]
		byHelm.term.run("helm upgrade --install" + values)
		require.Equal(t, want, lastRun(byHelm))
		byBundle.term.run("helm template" + values + " > manifest.yaml")
		byBundle.moveIn()
		require.Equal(t, want, lastRun(byBundle))
	}

	before := byHelm.jobs()
	byHelm.term.run(`helm template app ./chart -n "$namespace" --set version=2 > manifest.yaml`)
	byHelm.moveIn()
	require.Equal(t, before, byHelm.jobs(), "moving in ran a hook")
}
