package tree_test

import (
	"encoding/json"
	"encoding/json/jsontext"
	"testing"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/kubekeep/kubekeep/internal/tree"
)

type resource[Spec any] struct {
	metav1.TypeMeta
	Spec Spec `json:"spec"`
}

func (r *resource[Spec]) DeepCopyObject() runtime.Object { return new(*r) }

func withSpec[Spec any](spec Spec) runtime.Object { return &resource[Spec]{Spec: spec} }

type streamed struct{ text string }

func (s streamed) MarshalJSONTo(encoder *jsontext.Encoder) error {
	return encoder.WriteToken(jsontext.String(s.text))
}

type appended struct{ text string }

func (a appended) AppendText(data []byte) ([]byte, error) { return append(data, a.text...), nil }

type sized struct {
	Size int `json:"size"`
}

type embedsStruct struct {
	Sized *sized `json:",embed"`
}

type embedsMap struct {
	Name  string            `json:"name"`
	Other map[string]string `json:",embed"`
}

type quotesNumber struct {
	Size int `json:"size,string"`
}

func TestATreeIsWhatEncodingJSONMakesOfTheType(t *testing.T) {
	for name, obj := range map[string]runtime.Object{
		"MarshalJSONTo":            withSpec(streamed{"a"}),
		"AppendText":               withSpec(appended{"a"}),
		"an embedded struct":       withSpec(embedsStruct{&sized{1}}),
		"an embedded map":          withSpec(embedsMap{"a", map[string]string{"b": "c"}}),
		"a quoted number":          withSpec(quotesNumber{1}),
		"one in a promoted struct": withSpec(struct{ quotesNumber }{quotesNumber{1}}),
	} {
		t.Run(name, func(t *testing.T) {
			want, err := json.Marshal(obj)
			require.NoError(t, err)
			got, err := tree.Desired(obj, true)
			require.NoError(t, err)
			require.Equal(t, parse(t, string(want)), got)
		})
	}
}

type openEnded struct {
	metav1.TypeMeta
	Metadata metav1.ObjectMeta `json:"metadata"`
	Other    map[string]any    `json:",embed"`
}

func (o *openEnded) DeepCopyObject() runtime.Object { return new(*o) }

func TestAnObjectLeftToEncodingJSONLosesWhatTheServerSets(t *testing.T) {
	got, err := tree.Desired(&openEnded{
		Metadata: metav1.ObjectMeta{Name: "a", ResourceVersion: "7"},
		Other:    map[string]any{"spec": "s", "status": "ready"},
	}, true)
	require.NoError(t, err)
	require.Equal(t, parse(t, `{"metadata": {"name": "a"}, "spec": "s"}`), got)
}
