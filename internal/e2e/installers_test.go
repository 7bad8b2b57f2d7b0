package e2e_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// terminal runs scripts with the real helm and kubectl, which see only the test's cluster.
type terminal struct {
	t *testing.T
	// dir is both the working directory and the home.
	dir string
	env []string
}

// installerPaths skips a test if make has not named the programs.
func installerPaths(t *testing.T) map[string]string {
	t.Helper()
	paths := map[string]string{}
	for _, name := range []string{"helm", "kubectl"} {
		variable := "KUBEKEEP_" + strings.ToUpper(name)
		paths[name] = os.Getenv(variable)
		if paths[name] == "" {
			require.Empty(t, os.Getenv("CI"), "%s is not set; make test installs %s", variable, name)
			skip(t, fmt.Errorf("%s is not set; make test installs %s", variable, name))
		}
	}
	return paths
}

// newTerminal sets the variables that docs/migrating.md uses.
func newTerminal(t *testing.T, namespace string) terminal {
	t.Helper()
	bin := t.TempDir()
	for name, path := range installerPaths(t) { // Helm's field manager is the name that it is run by
		require.NoError(t, os.Symlink(path, filepath.Join(bin, name)))
	}
	chart, err := filepath.Abs("testdata/chart")
	require.NoError(t, err)
	dir := t.TempDir()
	return terminal{t, dir, []string{
		"PATH=" + bin, "HOME=" + dir, "KUBECONFIG=" + plane.Kubeconfig,
		"release=app", "namespace=" + namespace, "chart=" + chart,
	}}
}

func (term terminal) command(script string) *exec.Cmd {
	command := exec.CommandContext(term.t.Context(), "sh", "-ec", script)
	command.Dir = term.dir
	command.Env = term.env
	return command
}

func (term terminal) run(script string) {
	term.t.Helper()
	run(term.t, term.command(script))
}

// documented returns the one shell block of docs/migrating.md that has these words.
func documented(t *testing.T, words string) string {
	t.Helper()
	var found []string
	for _, block := range regexp.MustCompile("(?s)```sh\n(.*?)```").FindAllStringSubmatch(read(t, repositoryRoot, "docs/migrating.md"), -1) {
		if strings.Contains(block[1], words) {
			found = append(found, block[1])
		}
	}
	require.Len(t, found, 1)
	return found[0]
}
