package webhookclient_test

import (
	"fmt"
	"net/http"
	"testing"

	"github.com/stretchr/testify/require"
	admissionv1 "k8s.io/api/admission/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
)

func TestHookClientDecodesAsTheStandardCodecDoes(t *testing.T) {
	scheme := runtime.NewScheme()
	require.NoError(t, admissionv1.AddToScheme(scheme))
	standard := serializer.NewCodecFactory(scheme).LegacyCodec(admissionv1.SchemeGroupVersion)
	m := newManager(t)
	for _, reply := range []string{
		` {"response": {"allowed": true, "kind": "Other"}, "kind": "AdmissionReview", "apiVersion": "admission.k8s.io/v1"}`,
		`{"response": {"allowed": true}}`,
		`{"kind": null, "apiVersion": null, "response": {}}`,
		`{"KIND": "Other", "apiversion": "v1", "response": {}}`,
		`{"kind": "Other", "apiVersion": "admission.k8s.io/v1"}`,
		`{"kind": 1}`,
		`{"apiVersion": "a/b/c"}`,
		`{"response": {"allowed": true}`,
		"response: {allowed: true}",
	} {
		_, c := serve(t, func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Type", runtime.ContentTypeJSON)
			fmt.Fprint(w, reply)
		})
		var want, got admissionv1.AdmissionReview
		_, _, wantErr := standard.Decode([]byte(reply), nil, &want)
		err := client(t, m, c).Post().Do(t.Context()).Into(&got)
		require.Equal(t, fmt.Sprint(wantErr), fmt.Sprint(err), reply)
		require.Equal(t, want, got, reply)
	}
}
