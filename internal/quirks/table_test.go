package quirks

import (
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes/scheme"

	"github.com/kubekeep/kubekeep/internal/kinds"
	"github.com/kubekeep/kubekeep/internal/tree"
)

// A misspelt path would be a rule that never applies.
func TestEveryPathIsAFieldOfItsKind(t *testing.T) {
	checked := 0
	for gk, kind := range table() {
		if gk == kinds.CRD || gk == kinds.APIService { // client-go has no Go type for them
			continue
		}
		example, err := scheme.Scheme.New(gk.WithVersion("v2"))
		if err != nil {
			example, err = scheme.Scheme.New(gk.WithVersion("v1"))
		}
		require.NoError(t, err)
		paths := slices.Concat(kind.blanks, kind.ignored, kind.certificates, kind.Exclusive, kind.SharedSelectors, kind.AdoptsPodsBy)
		for _, rule := range kind.Derived {
			paths = append(paths, rule.In+"."+rule.Field, rule.In+"."+rule.Source)
		}
		for _, rule := range kind.Sticky {
			paths = append(paths, rule.Path)
		}
		for _, path := range paths {
			shape := tree.TypeOf(example)
			for name := range strings.SplitSeq(path, ".") {
				require.Equal(t, name == "*", shape.Kind() == reflect.Slice, "%s %s at %s", gk, path, name)
				shape = shape.Child(name).Type
			}
			require.NotNil(t, shape, "%s %s", gk, path)
			checked++
		}
	}
	require.Greater(t, checked, 500)
}

func TestCleanLeavesItsInputAlone(t *testing.T) {
	content := map[string]any{"spec": map[string]any{"type": "", "ports": []any{map[string]any{"port": int64(80), "nodePort": int64(0)}}}}
	original := tree.Clone(content)
	require.Equal(t, map[string]any{"spec": map[string]any{"ports": []any{map[string]any{"port": int64(80)}}}}, Of(kinds.Service).Clean(content))
	require.Equal(t, original, content)
}

func TestIsLatest(t *testing.T) {
	for image, latest := range map[string]bool{
		"app": true, "app:latest": true, "host:5000/app": true, "app:latest@sha256:ab": true, "app:1": false, "app@sha256:ab": false,
	} {
		require.Equal(t, latest, isLatest(image), image)
	}
}

func TestIsImmutable(t *testing.T) {
	for message, immutable := range map[string]bool{
		`Invalid value: "a": field is immutable`:                              true,
		`Invalid value: null: field cannot be modified once set`:              true,
		`Invalid value: null: field cannot be cleared once set`:               true,
		`Invalid value: null: field cannot be set once created`:               true,
		`Invalid value: ["None"]: may not change once set`:                    true,
		`Forbidden: pod updates may not add or remove containers`:             true,
		`Forbidden: updates to provisioner are forbidden.`:                    true,
		`Forbidden: may not be changed in an update.`:                         true,
		`Invalid value: "string": failed rule: self == oldSelf`:               true,
		`Invalid value: "object": failed rule: self.a.b == oldSelf.a.b`:       true,
		`Invalid value: "string": the zone cannot be changed after creation`:  true,
		`Invalid value: "integer": failed rule: self >= oldSelf`:              false,
		`Invalid value: "field is immutable": must be a qualified name`:       false,
		`Invalid value: "cannot be changed": must be no more than 5 bytes`:    false,
		`Forbidden: field can not be less than previous value`:                false,
		`Invalid value: "x": failed rule: self == oldSelf || self == 'other'`: false,
	} {
		require.Equal(t, immutable, IsImmutable(metav1.StatusCause{Message: message}), message)
	}
}
