package e2e_test

import (
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

const module = "github.com/kubekeep/kubekeep"

func read(t *testing.T, path ...string) string {
	t.Helper()
	data, err := os.ReadFile(filepath.Join(path...))
	require.NoError(t, err)
	return string(data)
}

func write(t *testing.T, text string, path ...string) {
	t.Helper()
	require.NoError(t, os.MkdirAll(filepath.Dir(filepath.Join(path...)), 0o750))
	require.NoError(t, os.WriteFile(filepath.Join(path...), []byte(text), 0o600))
}

// copyOfLibrary returns a directory with the library's module, and no history.
func copyOfLibrary(t *testing.T) string {
	dir := t.TempDir()
	require.NoError(t, fs.WalkDir(os.DirFS(repositoryRoot), ".", func(path string, entry fs.DirEntry, err error) error {
		left := path == ".git" || path == "internal/e2e"
		switch {
		case err != nil:
			return err
		case left && entry.IsDir():
			return fs.SkipDir
		case !left && entry.Type().IsRegular():
			write(t, read(t, repositoryRoot, path), dir, path)
		}
		return nil
	}))
	return dir
}

func goBlocks(t *testing.T, page string) (blocks []string) {
	for _, match := range regexp.MustCompile("(?s)```go\n(.*?)```").FindAllStringSubmatch(read(t, repositoryRoot, page), -1) {
		blocks = append(blocks, match[1])
	}
	return blocks
}

// portableExamples need nothing internal, and between them use each public package.
var portableExamples = []string{
	"ensure/bundle/watch_example_test.go",
	"ensure/manifest/example_test.go",
	"ensure/operator/example_test.go",
	"lifecycle/admission/handlers_example_test.go",
	"lifecycle/leader/example_test.go",
}

// The README's code and some examples run in a module outside the checkout. Every other module
// comes from the local cache, so nothing goes over the network.
func TestANewModuleCanUseTheLibrary(t *testing.T) {
	require.NotContains(t, read(t, repositoryRoot, "go.mod"), "replace")
	in := func(t *testing.T, dir string, env []string, args ...string) string {
		command := exec.CommandContext(t.Context(), args[0], args[1:]...)
		command.Dir = dir
		command.Env = append(os.Environ(), env...)
		return run(t, command)
	}
	cache := strings.TrimSpace(in(t, "", nil, "go", "env", "GOMODCACHE"))
	cached := "file://" + filepath.Join(cache, "cache", "download")

	repository := copyOfLibrary(t)
	proxy := t.TempDir()
	git := []string{"GIT_ALLOW_PROTOCOL=file", "GIT_CONFIG_GLOBAL=" + os.DevNull, "GIT_CONFIG_COUNT=3",
		"GIT_CONFIG_KEY_0=url.file://" + repository + ".insteadOf", "GIT_CONFIG_VALUE_0=https://" + module,
		"GIT_CONFIG_KEY_1=user.name", "GIT_CONFIG_VALUE_1=test", "GIT_CONFIG_KEY_2=user.email", "GIT_CONFIG_VALUE_2=test@example.com"}
	for _, command := range []string{"git init -q", "git add -A", "git commit -qm test"} {
		in(t, repository, git, strings.Fields(command)...)
	}

	for _, source := range []string{"git", "zip"} {
		t.Run(source, func(t *testing.T) {
			version := fmt.Sprintf("v0.0.1-%s%d", source, time.Now().UnixNano()) // one that the cache has never seen
			t.Cleanup(func() { forget(t, cache, version) })
			env := append([]string{"GOFLAGS=-mod=mod -modcacherw -buildvcs=false", "GOSUMDB=off", "GOWORK=off", "GOPROXY=file://" + proxy + "," + cached}, git...)
			if source == "git" {
				in(t, repository, git, "git", "tag", version)
				env = append(env, "GONOPROXY="+module)
			} else {
				files := filepath.Join(proxy, module, "@v", version)
				write(t, read(t, repository, "go.mod"), files+".mod")
				write(t, `{"Version": "`+version+`"}`, files+".info")
				in(t, repository, git, "git", "archive", "--format=zip", "--prefix="+module+"@"+version+"/", "-o", files+".zip", "HEAD")
			}
			user := t.TempDir()
			blocks := goBlocks(t, "README.md")
			goMod := "module example.com/user\n\ngo 1.27.0\n\nrequire " + module + " " + version + "\n"
			write(t, goMod, user, "go.mod")
			write(t, blocks[0], user, "main.go")
			write(t, blocks[1], user, "main_test.go")
			require.True(t, strings.HasSuffix(in(t, user, env, "go", "run", "."), "created\nunchanged\n"))
			require.Contains(t, in(t, user, env, "go", "test", "-v", "."), "--- PASS")

			// go mod tidy would find these, but it needs modules that are not in the cache.
			_, requirements, _ := strings.Cut(read(t, repository, "go.mod"), "\nrequire")
			write(t, goMod+"\nrequire"+requirements, user, "go.mod")
			for i, example := range portableExamples {
				dir := fmt.Sprint("example", i)
				write(t, read(t, repositoryRoot, example), user, dir, "example_test.go")
				require.Contains(t, in(t, user, env, "go", "test", "-v", "-vet=off", "./"+dir), "--- PASS: Example", example)
			}
		})
	}
}

// forget takes the test's own version of the library out of the module cache.
func forget(t *testing.T, cache, version string) {
	downloads, err := filepath.Glob(filepath.Join(cache, "cache", "download", module, "@v", version+".*"))
	require.NoError(t, err)
	for _, path := range append(downloads, filepath.Join(cache, module+"@"+version)) {
		require.NoError(t, os.RemoveAll(path))
	}
}
