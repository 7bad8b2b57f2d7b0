package e2e_test

import (
	"encoding/json"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/dynamic"

	"github.com/kubekeep/kubekeep/ensure"
	"github.com/kubekeep/kubekeep/ensure/bundle"
	"github.com/kubekeep/kubekeep/internal/e2e/corpus"
	"github.com/kubekeep/kubekeep/internal/test/contract"
)

func TestAnAwkwardManifest(t *testing.T) {
	file, err := corpus.Own()
	require.NoError(t, err)
	installUpgradeAndDelete(t, buildExample(t, "apply"), file)
}

func TestPublicManifests(t *testing.T) {
	files, err := corpus.Public()
	if errors.Is(err, corpus.ErrNoPublic) {
		skip(t, err)
	}
	require.NoError(t, err)
	binary := buildExample(t, "apply")
	for _, file := range files {
		t.Run(file.Name, func(t *testing.T) { installUpgradeAndDelete(t, binary, file) })
	}
}

// withoutWebhooks keeps one with no backend from refusing the test's writes.
func withoutWebhooks(objects []*unstructured.Unstructured) []*unstructured.Unstructured {
	return slices.DeleteFunc(slices.Clone(objects), func(obj *unstructured.Unstructured) bool {
		return strings.HasSuffix(obj.GetKind(), "WebhookConfiguration")
	})
}

func installUpgradeAndDelete(t *testing.T, binary string, file corpus.File) {
	path := filepath.Join(t.TempDir(), "app.yaml")
	require.NoError(t, os.WriteFile(path, file.Text, 0o600))
	b := newBackend(t)
	n := len(file.Objects)
	apply := func(args ...string) string {
		args = append([]string{"-kubeconfig", plane.Kubeconfig, "-name", b.ID().Name, "-namespace", b.Namespace}, args...)
		lines := strings.Split(strings.TrimSpace(run(t, exec.CommandContext(t.Context(), binary, args...))), "\n")
		return lines[len(lines)-1]
	}
	require.Equal(t, contract.Summary(n, 0, 0, 0), apply("-dry-run", path))
	require.Equal(t, contract.Summary(n, 0, 0, 0), apply(path))

	// Nothing is remembered between processes, so a new Cluster or client is one.
	report, _, err := bundle.Ensure(t.Context(), b.Bundles, b.ID(), file.Objects, bundle.Prune())
	require.NoError(t, err)
	require.Equal(t, contract.Summary(0, 0, n, 0), report.String())
	require.Zero(t, b.TakeWrites())

	var edited []*unstructured.Unstructured
	var changed, removed bool
	for _, obj := range file.Objects {
		switch {
		case obj.GetKind() == "ServiceAccount" && !removed:
			removed = true
			continue
		case (obj.GetKind() == "Deployment" || obj.GetKind() == "DaemonSet") && !changed:
			obj = obj.DeepCopy()
			changed = true
			require.NoError(t, unstructured.SetNestedField(obj.Object, int64(7), "spec", "minReadySeconds"))
		}
		edited = append(edited, obj)
	}
	encoded, err := json.Marshal(edited)
	require.NoError(t, err)
	copyPath := filepath.Join(t.TempDir(), "edited.json")
	require.NoError(t, os.WriteFile(copyPath, encoded, 0o600))
	require.Equal(t, contract.Summary(0, 1, n-2, 1), apply("-prune", copyPath))

	report, err = bundle.Delete(t.Context(), b.Bundles, b.ID(), bundle.WaitGone())
	require.NoError(t, err)
	require.Len(t, report.Changes, n-1)
	for _, obj := range edited {
		kept := slices.ContainsFunc(report.Changes, func(c bundle.Change) bool {
			return c.Action == bundle.Kept && c.GVK == obj.GroupVersionKind() && c.Name == obj.GetName()
		})
		_, err := ensure.Get(t.Context(), ensure.Dynamic(resourceFor(t, b.Dynamic, obj, b.Namespace)), obj.GetName())
		require.Equal(t, kept, !apierrors.IsNotFound(err), "%s %s: %v", obj.GetKind(), obj.GetName(), err)
	}
	ensureOneByOne(t, b, file.Objects)
}

// ensureOneByOne checks that package ensure needs no second write either.
func ensureOneByOne(t *testing.T, b contract.Backend, objects []*unstructured.Unstructured) {
	config, seen := recorded()
	harmless := withoutWebhooks(objects)
	ordered := append(harmless, slices.DeleteFunc(slices.Clone(objects), func(obj *unstructured.Unstructured) bool { return slices.Contains(harmless, obj) })...)
	for round := range 2 {
		for _, obj := range ordered {
			c := ensure.Dynamic(resourceFor(t, dynamic.NewForConfigOrDie(config), obj, b.Namespace))
			result, cleanup, err := ensure.Ensure(t.Context(), c, contract.Owner, obj)
			require.NoError(t, err)
			t.Cleanup(func() { require.NoError(t, cleanup()) })
			_, writes := seen.take()
			if round == 1 {
				require.Equal(t, ensure.Unchanged, result.Action)
				require.Empty(t, writes)
			}
		}
	}
}
