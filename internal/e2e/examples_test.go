package e2e_test

import (
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
)

const repositoryRoot = "../.."

func buildExample(t *testing.T, name string) string {
	t.Helper()
	binary := filepath.Join(t.TempDir(), name)
	run(t, exec.CommandContext(t.Context(), "go", "build", "-C", repositoryRoot, "-o", binary, "./examples/"+name))
	return binary
}

func run(t *testing.T, command *exec.Cmd) string {
	t.Helper()
	out, err := command.CombinedOutput()
	require.NoError(t, err, "%s", out)
	return string(out)
}

// Each example's own test pins its in-memory output.
func TestExamplesPrintTheSameOnARealServer(t *testing.T) {
	for _, name := range []string{"quickstart", "configmaps", "ingressclass", "poststart", "admission"} {
		t.Run(name, func(t *testing.T) {
			binary := buildExample(t, name)
			inMemory := run(t, exec.CommandContext(t.Context(), binary))
			require.Equal(t, inMemory, run(t, exec.CommandContext(t.Context(), binary, "-kubeconfig", plane.Kubeconfig, "-namespace", newNamespace(t))))
		})
	}
}
