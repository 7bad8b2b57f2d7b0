package tree_test

import (
	"encoding/json"
	"fmt"
	"math/rand"
	"testing"

	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/apitesting/fuzzer"
	"k8s.io/apimachinery/pkg/api/equality"
	metafuzzer "k8s.io/apimachinery/pkg/apis/meta/fuzzer"
	"k8s.io/apimachinery/pkg/runtime"
	utiljson "k8s.io/apimachinery/pkg/util/json"
	"k8s.io/client-go/kubernetes/scheme"

	"github.com/kubekeep/kubekeep/internal/tree"
)

func parse(t *testing.T, text string) (v any) {
	require.NoError(t, utiljson.Unmarshal([]byte(text), &v))
	return v
}

func TestADesiredTreeDecodesToTheObjectItCameFrom(t *testing.T) {
	filler := fuzzer.FuzzerFor(metafuzzer.Funcs, rand.NewSource(1), scheme.Codecs)
	for range 100 {
		var from, to appsv1.Deployment
		filler.Fill(&from.Spec)
		from.Spec.Template.ManagedFields = nil
		content, err := tree.Desired(&from, true)
		require.NoError(t, err)
		encoded, err := tree.Encode(content)
		require.NoError(t, err)
		require.NoError(t, json.Unmarshal(encoded, &to))
		require.True(t, equality.Semantic.DeepEqual(from, to), "%s", encoded)
	}
}

func TestCloneAsJSONGivesWhatDecodingWould(t *testing.T) {
	root := map[string]any{"bytes": []byte("ab"), "list": []any{json.RawMessage(`{"a":1}`), json.RawMessage("null"), nil, int64(2), 0.5, true, "s"}}
	encoded, err := tree.Encode(root)
	require.NoError(t, err)
	require.Equal(t, parse(t, string(encoded)), tree.CloneAsJSON(root))
}

func TestOnlyZeroStructsThatMayBeOmittedAreDropped(t *testing.T) {
	var service runtime.Object = &corev1.Service{Spec: corev1.ServiceSpec{
		Ports: []corev1.ServicePort{{}}, SessionAffinityConfig: &corev1.SessionAffinityConfig{}, Selector: map[string]string{"k": ""},
	}}
	content, err := tree.Desired(service, true)
	require.NoError(t, err)
	require.Equal(t, parse(t, `{"spec": {"ports": [{"port": 0}], "sessionAffinityConfig": {}, "selector": {"k": ""}}}`), content)
}

func TestHashTellsTreesApart(t *testing.T) {
	seen := map[string]string{}
	for _, text := range []string{`{}`, `[]`, `""`, `null`, `0`, `false`, `0.5`, `"0"`, `["a","b"]`, `["ab"]`, `["b","a"]`, `{"a":"b"}`, `{"a":{},"b":{}}`, `{"a":{"b":{}}}`} {
		require.Empty(t, seen[tree.Hash(parse(t, text))], text)
		seen[tree.Hash(parse(t, text))] = text
	}
	require.Equal(t, tree.Hash(parse(t, `{"a":1,"b":2}`)), tree.Hash(parse(t, `{"b":2.0,"a":1}`)))
}

func TestEveryPathOfADiffResolves(t *testing.T) {
	before := parse(t, `{"a.b": {"": 1}, "l": [{"name": "x", "v": 1}], "p": [{"v": 1}], "s": [1]}`)
	after := parse(t, `{"a.b": {"": 2}, "l": [{"name": "x", "v": 2}, {"name": "y"}], "p": [{"v": 2}], "s": [2]}`)
	var paths []string
	for _, change := range tree.Diff(before, after) {
		path, ok := tree.Resolve(after, change.Path.String())
		require.True(t, ok)
		require.Equal(t, change.Path, path)
		paths = append(paths, path.String())
	}
	require.Equal(t, []string{`["a.b"][""]`, "l[name=x].v", "l[name=y]", "p[0].v", "s"}, paths)
}

func TestRevertLeavesLaterChanges(t *testing.T) {
	reverted, left := tree.Revert(
		parse(t, `{"a": 1, "b": 1, "l": [{"name": "gone"}, {"name": "x", "v": 1}]}`),
		parse(t, `{"a": 2, "b": 2, "c": 2, "l": [{"name": "x", "v": 2}, {"name": "new"}]}`),
		parse(t, `{"a": 2, "b": 3, "c": 2, "d": 3, "l": [{"name": "x", "v": 2}, {"name": "new"}, {"name": "sidecar"}]}`))
	require.Equal(t, parse(t, `{"a": 1, "b": 3, "d": 3, "l": [{"name": "gone"}, {"name": "x", "v": 1}, {"name": "sidecar"}]}`), reverted)
	require.Equal(t, "[b]", fmt.Sprint(left))
}
