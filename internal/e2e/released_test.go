package e2e_test

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kubekeep/kubekeep/ensure"
	"github.com/kubekeep/kubekeep/ensure/bundle"
	"github.com/kubekeep/kubekeep/ensure/manifest"
	"github.com/kubekeep/kubekeep/internal/test/contract"
)

// formatV1Commit is the release that wrote format v1.
const formatV1Commit = "020b50a"

// released is a program built on that release.
type released string

// unpackReleased puts these paths of that release into dir, or else all of it.
func unpackReleased(t *testing.T, dir string, paths ...string) {
	t.Helper()
	args := append([]string{"-C", repositoryRoot, "archive", formatV1Commit}, paths...)
	archive, err := exec.CommandContext(t.Context(), "git", args...).Output()
	if err != nil {
		require.Empty(t, os.Getenv("CI"), "this checkout lacks commit %s: %v", formatV1Commit, err)
		skip(t, fmt.Errorf("this checkout lacks commit %s: %w", formatV1Commit, err))
	}
	unpack := exec.CommandContext(t.Context(), "tar", "-x", "-C", dir)
	unpack.Stdin = bytes.NewReader(archive)
	run(t, unpack)
}

func buildReleased(t *testing.T) released {
	t.Helper()
	dir := t.TempDir()
	unpackReleased(t, dir)
	require.NoError(t, os.CopyFS(filepath.Join(dir, "v1"), os.DirFS("testdata/v1")))
	binary := filepath.Join(dir, "program")
	run(t, exec.CommandContext(t.Context(), "go", "build", "-C", dir, "-o", binary, "./v1"))
	return released(binary)
}

func (r released) do(t *testing.T, b contract.Backend, verb, manifest string) string {
	t.Helper()
	command := exec.CommandContext(t.Context(), string(r), plane.Kubeconfig, b.Namespace, verb)
	command.Stdin = strings.NewReader(manifest)
	return run(t, command)
}

func parseAll(t *testing.T, text string) (objects contract.Objects) {
	parsed, err := manifest.Parse("test.yaml", []byte(text))
	require.NoError(t, err)
	for _, obj := range parsed {
		objects = append(objects, obj)
	}
	return objects
}

func TestBundlesOfFormatV1(t *testing.T) {
	v1 := buildReleased(t)
	const common = `
{apiVersion: v1, kind: Secret, metadata: {name: s}, stringData: {k: v}}
---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: web}, spec: {selector: {matchLabels: {a: b}},
  template: {metadata: {labels: {a: b}}, spec: {containers: [{name: a, image: a}]}}}}
---
`
	first := func(b contract.Backend) string {
		return common + "{apiVersion: v1, kind: ConfigMap, metadata: {name: a}, data: {old: x}}\n---\n" +
			"{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: " + b.Namespace + "}}"
	}
	const second = common + "{apiVersion: v1, kind: ConfigMap, metadata: {name: a}, data: {new: x}}"

	t.Run("are unchanged, upgraded, pruned and deleted", func(t *testing.T) {
		b := newBackend(t)
		require.Equal(t, contract.Summary(4, 0, 0, 0), v1.do(t, b, "ensure", first(b)))
		b.Install(t, parseAll(t, first(b)), contract.Summary(0, 0, 4, 0), bundle.Prune())
		require.Zero(t, b.TakeWrites())
		b.Install(t, parseAll(t, second), contract.Summary(0, 1, 2, 1), bundle.Prune())
		require.Equal(t, map[string]string{"new": "x"}, contract.Read(t, b.ConfigMaps(), "a").Data)
		require.Equal(t, contract.Summary(0, 0, 0, 3), b.Uninstall(t).Summary())
		b.Gone(t, append(parseAll(t, first(b)), contract.ConfigMap("kubekeep.app"))...)
	})
	t.Run("are deleted as they are", func(t *testing.T) {
		b := newBackend(t)
		v1.do(t, b, "ensure", first(b))
		require.Equal(t, contract.Summary(0, 0, 0, 4), b.Uninstall(t).Summary())
	})
	t.Run("have their password protected by the first Ensure", func(t *testing.T) {
		b := newBackend(t)
		const password = "{apiVersion: v1, kind: Secret, metadata: {name: password}, stringData: {password: x}}"
		v1.do(t, b, "ensure", password)
		b.Install(t, parseAll(t, password), contract.Summary(0, 0, 1, 0), bundle.For(nil, ensure.Initial("data.password")))
		require.Equal(t, contract.Summary(0, 0, 1, 0), v1.do(t, b, "ensure", password))
		require.Equal(t, 1, b.Uninstall(t).Count(bundle.Kept))
	})
	t.Run("can be finished off by that release after a Delete that gave up", func(t *testing.T) {
		b := newBackend(t)
		b.Install(t, contract.Objects{contract.Secret("s"), contract.Hook("post-install", contract.Job("seed", "job:1"))}, contract.Summary(2, 0, 0, 0))
		ctx, giveUp := context.WithCancel(t.Context())
		defer giveUp()
		_, err := bundle.Delete(ctx, b.Bundles, b.ID(), contract.After("seed", giveUp))
		require.ErrorIs(t, err, context.Canceled)
		require.Contains(t, contract.Read(t, b.ConfigMaps(), "kubekeep.app").Data["ran"], "deleting")
		require.Equal(t, "["+b.ID().String()+"] 1", v1.do(t, b, "get", ""))
		require.Equal(t, contract.Summary(0, 0, 0, 1), v1.do(t, b, "delete", ""))
	})
	t.Run("can still be read, written and deleted by that release", func(t *testing.T) {
		b := newBackend(t)
		b.Install(t, parseAll(t, first(b)), contract.Summary(4, 0, 0, 0), contract.After("web", func() {
			assert.Equal(t, "["+b.ID().String()+"] 4", v1.do(t, b, "get", ""), "while the claim is held")
		}))
		require.Equal(t, contract.Summary(0, 0, 4, 0), v1.do(t, b, "ensure", first(b)))
		require.Equal(t, contract.Summary(0, 1, 2, 1), v1.do(t, b, "ensure", second))
		b.Install(t, parseAll(t, second), contract.Summary(0, 0, 3, 0), bundle.Prune())
		require.Equal(t, contract.Summary(0, 0, 0, 3), v1.do(t, b, "delete", ""))
	})
}

func TestAStatusSettlesBesideAReplicaOfFormatV1(t *testing.T) {
	v1 := buildReleased(t)
	const loose = "{type: object, x-kubernetes-preserve-unknown-fields: true}"
	for name, subresources := range map[string]string{"stored": "{}", "ignored": "{status: {}}"} {
		t.Run(name, func(t *testing.T) {
			s := newSubject(t)
			s.define(strings.Replace(thingVersion("v1", true, "spec: "+loose+", status: "+loose), "{", "{subresources: "+subresources+", ", 1))
			install := func(body string) {
				_, err := s.TryInstall(t, contract.Objects{s.parse(body)})
				require.NoError(t, err)
			}
			takeTurns := func(fields, status string) {
				t.Helper()
				body := strings.ReplaceAll(thing(fields), "NS", s.Namespace)
				install(body)
				v1.do(t, s.Backend, "ensure", body)
				install(body)
				settled := s.live()
				require.Equal(t, contract.Summary(0, 0, 1, 0), v1.do(t, s.Backend, "ensure", body))
				s.Replica().Install(t, contract.Objects{s.parse(body)}, contract.Summary(0, 0, 1, 0))
				require.Equal(t, settled, s.live())
				if name == "stored" {
					require.Equal(t, status, s.value("status"))
				}
			}
			takeTurns("spec: {a: 1}, status: {phase: Up, old: 1}", `{"old":1,"phase":"Up"}`)
			takeTurns("spec: {a: 1}, status: {phase: Down}", `{"phase":"Down"}`)
			s.edit("{op: replace, path: /spec/a, value: 9}; {op: add, path: /status, value: {phase: Lost}}")
			takeTurns("spec: {a: 1}, status: {phase: Down}", `{"phase":"Down"}`)
			require.Equal(t, `{"a":1}`, s.value("spec"))
			takeTurns("spec: {a: 2}, status: {other: 1}", `{"other":1}`)
			takeTurns("spec: {a: 2}", "")
			require.Len(t, s.live().GetAnnotations(), 1)
		})
	}
}

// Each example comes with that release's test, which pins what it prints.
func TestExamplesOfTheFirstReleaseRunOnThisOne(t *testing.T) {
	dir := copyOfLibrary(t)
	require.NoError(t, os.RemoveAll(filepath.Join(dir, "examples")))
	unpackReleased(t, dir, "examples", "internal/demo", "internal/hooktest")
	out := run(t, exec.CommandContext(t.Context(), "go", "test", "-C", dir, "-vet=off", "./examples/..."))
	require.Equal(t, 8, strings.Count(out, "ok  "), out)
}
