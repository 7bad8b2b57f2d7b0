package kubekeep_test

import (
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestOnlyPackageOperatorLinksControllerRuntime(t *testing.T) {
	linked := func(packages string) string {
		output, err := exec.CommandContext(t.Context(), "go", strings.Fields("list -deps "+packages)...).CombinedOutput()
		require.NoError(t, err, "%s", output)
		return string(output)
	}
	const controllerRuntime = "sigs.k8s.io/controller-runtime"
	require.Contains(t, linked("./ensure/operator"), controllerRuntime)
	require.NotContains(t, linked("./ensure ./ensure/bundle ./ensure/ensuretest ./ensure/manifest ./labels ./lifecycle/... ./webhookclient"), controllerRuntime)
}

func TestTheOperatorExampleCanBeCopiedOutOfTheModule(t *testing.T) {
	const imports = "{{.Imports}} {{.TestImports}} {{.XTestImports}}"
	output, err := exec.CommandContext(t.Context(), "go", "list", "-f", imports, "./examples/operator").CombinedOutput()
	require.NoError(t, err, "%s", output)
	require.Contains(t, string(output), "kubekeep/ensure/operator")
	require.NotContains(t, string(output), "kubekeep/internal/")
}
