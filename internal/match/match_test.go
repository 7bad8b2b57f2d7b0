package match_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/yaml"

	"github.com/kubekeep/kubekeep/internal/match"
	"github.com/kubekeep/kubekeep/internal/object"
	"github.com/kubekeep/kubekeep/internal/tree"
)

func parse(t *testing.T, text string) (content map[string]any) {
	t.Helper()
	require.NoError(t, yaml.Unmarshal([]byte(text), &content))
	return content
}

// fields reads FieldsV1 written as YAML, with no "f:" before a plain name.
func fields(t *testing.T, text string) match.FieldSet {
	var prefixed func(map[string]any) map[string]any
	prefixed = func(node map[string]any) map[string]any {
		out := map[string]any{}
		for key, below := range node {
			if key != "." && !strings.Contains(key, ":") {
				key = "f:" + key
			}
			out[key] = prefixed(tree.Map(below))
		}
		return out
	}
	return prefixed(parse(t, text))
}

func bodyOf(t *testing.T, example runtime.Object, text string) match.Body {
	body := match.Body{Content: parse(t, text)}
	if example != nil {
		gvk, err := object.KindOf(example)
		require.NoError(t, err)
		body = match.Body{Kind: gvk.GroupKind(), BuiltIn: true, Shape: tree.TypeOf(example), Content: body.Content}
	}
	return body
}

func TestInSync(t *testing.T) {
	const (
		a      = `'k:{"name":"a"}': {.: , name: }`
		b      = `'k:{"name":"b"}': {.: , name: }`
		port80 = `'k:{"port":80,"protocol":"TCP"}': {.: , port: }`
	)
	pod := &corev1.Pod{}
	for _, test := range []struct {
		name              string
		kind              runtime.Object
		want, live, owned string
		inSync            bool
	}{
		{"equal", nil, "{a: 1}", "{a: 1}", "{a: }", true},
		{"someone else's field", nil, "{a: 1}", "{a: 1, b: 2}", "{a: }", true},
		{"another value", nil, "{a: 1}", "{a: 2}", "{a: }", false},
		{"a missing field", nil, "{a: 1}", "{}", "{a: }", false},
		{"an equal value that is not owned", nil, "{a: 1}", "{a: 1}", "{}", false},
		{"an owned field that is dropped", nil, "{a: 1}", "{a: 1, b: 2}", "{a: , b: }", false},
		{"a whole number as a float", nil, "{a: 2.0}", "{a: 2}", "{a: }", true},
		{"a stored null", nil, "{a: null}", "{a: null}", "{a: }", true},
		{"a null that got a default", nil, "{a: null}", "{a: 1}", "{a: }", true},
		{"a null that someone removed", nil, "{a: null}", "{}", "{}", false},
		{"keyed items among others", nil, "{l: [{name: a}, {name: b}]}", "{l: [{name: a}, {name: x}, {name: b}]}", "{l: {" + a + ", " + b + "}}", true},
		{"keyed items out of order", nil, "{l: [{name: a}, {name: b}]}", "{l: [{name: b}, {name: a}]}", "{l: {" + a + ", " + b + "}}", false},
		{"a keyed item twice", nil, "{l: [{name: a}]}", "{l: [{name: a}, {name: a}]}", "{l: {" + a + "}}", false},
		{"a dropped item", nil, "{l: [{name: a}]}", "{l: [{name: a}, {name: b}]}", "{l: {" + a + ", " + b + "}}", false},
		{"a defaulted key", nil, "{l: [{port: 80}]}", "{l: [{port: 80, protocol: TCP}]}", "{l: {" + port80 + "}}", true},
		{"a set", nil, "{l: [x]}", "{l: [w, x]}", `{l: {'v:"x"': }}`, true},
		{"a longer atomic list", nil, "{l: [x]}", "{l: [x, z]}", "{l: }", false},
		{"a default in an atomic list", nil, "{l: [{a: 1}]}", "{l: [{a: 1, b: 2}]}", "{l: }", true},
		{"a key added to an atomic map of strings", nil, "{m: {a: b}}", "{m: {a: b, c: d}}", "{m: }", false},
		{"an empty map to which others add", nil, "{m: {}}", "{m: {a: b}}", "{m: }", true},
		{"an empty selector to which others add", nil, "{podSelector: {}}", "{podSelector: {matchLabels: {a: b}}}", "{podSelector: }", false},
		{"an empty list that needs no owner", nil, "{l: []}", "{}", "{}", true},
		{"an empty list that someone filled", nil, "{l: []}", "{l: [x]}", "{}", false},
		{"a zero that the Go type leaves out", pod, "{spec: {hostNetwork: false}}", "{spec: {}}", "{spec: {hostNetwork: }}", true},
		{"a zero that someone changed", pod, "{spec: {hostNetwork: false}}", "{spec: {hostNetwork: true}}", "{spec: {}}", false},
		{"a zero behind a pointer", pod, "{spec: {hostUsers: false}}", "{spec: {}}", "{spec: {hostUsers: }}", false},
		{"a quantity in another form", pod, "{spec: {overhead: {cpu: 0.5}}}", "{spec: {overhead: {cpu: 500m}}}", "{spec: {overhead: {cpu: }}}", true},
		{"a key added to a Go map", pod, "{spec: {nodeSelector: {a: b}}}", "{spec: {nodeSelector: {a: b, c: d}}}", "{spec: {nodeSelector: }}", false},
		{"a map that the server completes", &corev1.LimitRange{}, "{spec: {limits: [{default: {cpu: '1'}}]}}", "{spec: {limits: [{default: {cpu: '1', memory: 1Gi}}]}}", "{spec: {limits: }}", true},
	} {
		t.Run(test.name, func(t *testing.T) {
			require.Equal(t, test.inSync, match.InSync(bodyOf(t, test.kind, test.want), parse(t, test.live), fields(t, test.owned)))
		})
	}
}

func TestAnExactBodyAllowsNoDefault(t *testing.T) {
	body := bodyOf(t, nil, "{l: [{a: 1}]}")
	body.Exact = true
	require.False(t, match.InSync(body, parse(t, "{l: [{a: 1, b: 2}]}"), fields(t, "{l: }")))
}

func TestAnInitialValueNeedOnlyBePresent(t *testing.T) {
	for _, test := range []struct {
		live        string
		zeroIsValue bool
		inSync      bool
	}{{"{a: 7}", false, true}, {"{}", false, false}, {"{}", true, true}} {
		body := match.Body{Content: map[string]any{"a": match.Initial{Value: int64(1), ZeroIsValue: test.zeroIsValue}}}
		require.Equal(t, test.inSync, match.InSync(body, parse(t, test.live), nil), test)
	}
}

func TestKeepOwned(t *testing.T) {
	for _, test := range []struct{ name, want, live, owned, kept string }{
		{"a rewritten value", "{a: 1}", "{a: 2}", "{a: }", "{a: 2}"},
		{"a value that someone took", "{a: 1, b: 1}", "{a: 2, b: 2}", "{b: }", "{a: 1, b: 2}"},
		{"a removed field", "{a: 1, b: 1}", "{b: 1}", "{a: , b: }", "{b: 1}"},
		{"an owned field that is no longer sent", "{a: 1}", "{a: 1, b: 2, c: 3}", "{a: , b: }", "{a: 1, b: 2}"},
		{"a keyed item", "{l: [{name: a, v: 1}]}", "{l: [{name: x}, {name: a, v: 2, w: 3}]}", `{l: {'k:{"name":"a"}': {.: , name: , v: }}}`, "{l: [{name: a, v: 2}]}"},
	} {
		require.Equal(t, any(parse(t, test.kept)), match.KeepOwned(parse(t, test.want), parse(t, test.live), fields(t, test.owned)), test.name)
	}
}

func TestEmptied(t *testing.T) {
	for _, test := range []struct {
		name                      string
		kind                      runtime.Object
		want, live, owned, others string
		pointers                  []string
	}{
		{"a map", nil, "{s: {a/b: {}}}", "{s: {a/b: {x: 1}}}", "{s: {a/b: {x: }}}", "{}", []string{"/s/a~1b"}},
		{"in a list item", nil, "{l: [{name: a, m: {}}]}", "{l: [{name: x}, {name: a, m: {x: 1}}]}", `{l: {'k:{"name":"a"}': {name: , m: {x: }}}}`, "{}", []string{"/l/1/m"}},
		{"a shared field", nil, "{m: {}}", "{m: {x: 1}}", "{m: {x: }}", "{m: {x: }}", nil},
		{"a default stays", nil, "{m: {}}", "{m: {x: 1, d: 2}}", "{m: {x: }}", "{}", nil},
		{"a Go map", &corev1.ConfigMap{}, "{data: {}}", "{data: {x: a}}", "{data: {x: }}", "{}", nil},
		{"a Go pointer", &corev1.Pod{}, "{spec: {dnsConfig: {}}}", "{spec: {dnsConfig: {searches: [a]}}}", "{spec: {dnsConfig: {searches: }}}", "{}", []string{"/spec/dnsConfig"}},
	} {
		var pointers []string
		for _, path := range match.Emptied(bodyOf(t, test.kind, test.want), parse(t, test.live), fields(t, test.owned), fields(t, test.others)) {
			pointers = append(pointers, path.Pointer())
		}
		require.Equal(t, test.pointers, pointers, test.name)
	}
}

func TestSharedLists(t *testing.T) {
	body := bodyOf(t, nil, "{keyed: [], atomic: []}")
	live := parse(t, "{keyed: [{name: a}], atomic: [a]}")
	others := fields(t, `{keyed: {'k:{"name":"a"}': {name: }}, atomic: }`)
	require.Equal(t, []tree.Path{{{Key: "keyed"}}}, match.SharedLists(body, live, nil, others))
}
