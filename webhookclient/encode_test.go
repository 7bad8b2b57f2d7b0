package webhookclient_test

import (
	"encoding/json"
	"io"
	"net/http"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	admissionv1 "k8s.io/api/admission/v1"
	admissionv1beta1 "k8s.io/api/admission/v1beta1"
	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"

	"github.com/kubekeep/kubekeep/internal/test/hooktest"
	"github.com/kubekeep/kubekeep/webhookclient"
)

func TestHookClientEncodesReviews(t *testing.T) {
	sent := make(chan string, 1)
	_, c := serve(t, func(w http.ResponseWriter, r *http.Request) {
		data, err := io.ReadAll(r.Body)
		assert.NoError(t, err)
		sent <- string(data)
		hooktest.Allow(w, r)
	})
	versions := []schema.GroupVersion{admissionv1.SchemeGroupVersion, admissionv1beta1.SchemeGroupVersion}
	builder := runtime.NewSchemeBuilder(admissionv1.AddToScheme, admissionv1beta1.AddToScheme)
	m, err := webhookclient.NewClientManager(versions, builder.AddToScheme)
	require.NoError(t, err)
	defer m.Close()
	send := func(review runtime.Object) error { return client(t, m, c).Post().Body(review).Do(t.Context()).Error() }
	raw := func(text string) runtime.RawExtension { return runtime.RawExtension{Raw: []byte(text)} }
	v1 := func(r admissionv1.AdmissionRequest) runtime.Object { return &admissionv1.AdmissionReview{Request: &r} }

	t.Run("as the standard codec does", func(t *testing.T) {
		scheme := runtime.NewScheme()
		require.NoError(t, builder.AddToScheme(scheme))
		standard := serializer.NewCodecFactory(scheme).LegacyCodec(versions...)
		const decoy = `},"object":null,"oldObject":null`
		decoys := authenticationv1.UserInfo{Username: decoy, Extra: map[string]authenticationv1.ExtraValue{"a},": nil, "object": nil, "oldObject": nil}}
		for _, review := range []runtime.Object{
			&admissionv1.AdmissionReview{},
			v1(admissionv1.AdmissionRequest{}),
			v1(admissionv1.AdmissionRequest{Object: raw(`{"a":1}`), OldObject: raw(`{"a":2}`), DryRun: new(true)}),
			v1(admissionv1.AdmissionRequest{Object: raw(`{"a":1}`), UserInfo: decoys, Options: raw(`{"a":{` + decoy + `}`)}),
			v1(admissionv1.AdmissionRequest{OldObject: runtime.RawExtension{Object: &corev1.Pod{}}}),
			v1(admissionv1.AdmissionRequest{Object: raw("\xd9\xd9\xf7\xa1\x61a\x01")}), // CBOR
			&admissionv1beta1.AdmissionReview{Request: &admissionv1beta1.AdmissionRequest{OldObject: raw(`{"a":1}`)}},
		} {
			before := review.DeepCopyObject()
			require.NoError(t, send(review))
			require.Equal(t, runtime.EncodeOrDie(standard, review), <-sent)
			require.Equal(t, before, review)
		}
	})
	t.Run("without rewriting the object", func(t *testing.T) {
		const spaced = `{ "a": 1 }`
		for _, review := range []runtime.Object{
			v1(admissionv1.AdmissionRequest{Object: raw(spaced)}),
			&admissionv1beta1.AdmissionReview{Request: &admissionv1beta1.AdmissionRequest{Object: raw(spaced)}},
		} {
			require.NoError(t, send(review))
			require.Contains(t, <-sent, spaced)
		}
	})
	t.Run("and refuses an object that ends early", func(t *testing.T) {
		var syntax *json.SyntaxError
		require.ErrorAs(t, send(v1(admissionv1.AdmissionRequest{Object: raw(`{},"name":"other"`)})), &syntax)
	})
}
