package kubejson_test

import (
	"encoding/json"
	"math/rand"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/apitesting/fuzzer"
	metafuzzer "k8s.io/apimachinery/pkg/apis/meta/fuzzer"
	utiljson "k8s.io/apimachinery/pkg/util/json"
	"k8s.io/client-go/kubernetes/scheme"

	"github.com/kubekeep/kubekeep/internal/kubejson"
)

func requireAgreement[T any](t *testing.T, data []byte) {
	t.Helper()
	var want, got T
	wantErr := utiljson.Unmarshal(data, &want)
	err := kubejson.Unmarshal(data, &got)
	if wantErr != nil {
		require.Error(t, err, "%s", data)
		return
	}
	require.NoError(t, err, "%s", data)
	require.Equal(t, want, got, "%s", data)
}

func TestRandomPodsDecodeAsInApimachinery(t *testing.T) {
	filler := fuzzer.FuzzerFor(metafuzzer.Funcs, rand.NewSource(1), scheme.Codecs)
	for range 100 {
		var pod corev1.Pod
		filler.Fill(&pod)
		data, err := json.Marshal(&pod)
		require.NoError(t, err)
		requireAgreement[corev1.Pod](t, data)
		requireAgreement[map[string]any](t, data)
	}
}

func FuzzUnmarshalAgreesWithApimachinery(f *testing.F) {
	type mixed struct {
		Name    string         `json:"name"`
		Size    *int32         `json:"size"`
		Data    []byte         `json:"data"`
		Untyped any            `json:"untyped"`
		Values  map[string]any `json:"values"`
	}
	for _, seed := range []string{
		`{"name":"a","Name":"b","NAME":"c"}`, `{"name":"a","name":"b"}`, `{"name":null,"size":null,"untyped":null}`,
		`{"untyped":9007199254740993}`, `{"values":{"a":1,"b":1.0,"c":[1e3,{"d":-0}],"e":99999999999999999999}}`,
		`{"size":1.5}`, `{"size":2147483648}`, `{"size":"1"}`, `{"data":"YQ=="}`, `{"data":"!"}`, "{\"name\":\"\xff\"}",
		`{"unknown":[}`, `{} {}`, `[]`, `null`, ``,
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, data []byte) { requireAgreement[mixed](t, data) })
}
