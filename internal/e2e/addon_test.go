package e2e_test

import (
	"bufio"
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/kubekeep/kubekeep/ensure"
	"github.com/kubekeep/kubekeep/internal/test/contract"
)

// startAddon runs the example on a directory, or with "" on its own manifests. nextSummary
// waits for its next change.
func startAddon(t *testing.T, binary, namespace, dir string) (nextSummary func() string, stop func()) {
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute) // a missing repair must not hang the test
	t.Cleanup(cancel)
	command := exec.CommandContext(ctx, binary, "-kubeconfig", plane.Kubeconfig, "-namespace", namespace, "-dir", dir)
	pipe, err := command.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, command.Start())
	out := bufio.NewScanner(pipe)
	nextSummary = func() string {
		for out.Scan() && !strings.HasSuffix(out.Text(), " deleted") {
			t.Log(out.Text())
		}
		return out.Text()
	}
	stop = func() {
		require.NoError(t, command.Process.Signal(syscall.SIGTERM))
		require.NoError(t, command.Wait())
	}
	return nextSummary, stop
}

func TestTheAddonExampleRepairsOnARealServer(t *testing.T) {
	b := newBackend(t)
	nextSummary, stop := startAddon(t, buildExample(t, "addon"), b.Namespace, "")
	require.Equal(t, contract.Summary(3, 0, 0, 0), nextSummary())
	require.NoError(t, ensure.Delete(t.Context(), b.ConfigMaps(), "greeter"))
	require.Equal(t, contract.Summary(1, 0, 2, 0), nextSummary())
	stop()
}

func TestTheAddonExampleKeepsADirectory(t *testing.T) {
	b := newBackend(t)
	binary := buildExample(t, "addon")
	dir := t.TempDir()
	for _, name := range []string{"first", "second"} {
		manifest := "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: " + name + "}\ndata: {k: v}\n"
		require.NoError(t, os.WriteFile(filepath.Join(dir, name+".yaml"), []byte(manifest), 0o600))
	}

	t.Log("the directory takes the place of the embedded manifests")
	nextSummary, stop := startAddon(t, binary, b.Namespace, dir)
	require.Equal(t, contract.Summary(2, 0, 0, 0), nextSummary())
	contract.Absent(t, b.ConfigMaps(), "greeter")

	t.Log("an edited field is repaired")
	contract.Edit(t, b.ConfigMaps(), "first", func(c *corev1.ConfigMap) { c.Data["k"] = "drift" })
	require.Equal(t, contract.Summary(0, 1, 1, 0), nextSummary())
	require.Equal(t, "v", contract.Read(t, b.ConfigMaps(), "first").Data["k"])
	stop()

	t.Log("the next run prunes the object of a removed file")
	require.NoError(t, os.Remove(filepath.Join(dir, "second.yaml")))
	nextSummary, stop = startAddon(t, binary, b.Namespace, dir)
	require.Equal(t, contract.Summary(0, 0, 1, 1), nextSummary())
	contract.Absent(t, b.ConfigMaps(), "second")
	stop()

	t.Log("a missing directory is an error")
	out, err := exec.CommandContext(t.Context(), binary, "-dir", filepath.Join(dir, "missing")).CombinedOutput()
	require.Error(t, err, "%s", out)
	require.Contains(t, string(out), "missing: no such file or directory")
}
