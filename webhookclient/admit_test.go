package webhookclient_test

import (
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	admissionv1 "k8s.io/api/admission/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubekeep/kubekeep/internal/test/hooktest"
	"github.com/kubekeep/kubekeep/webhookclient"
)

const allowed = `"uid":"` + hooktest.UID + `","allowed":true`

func patch(operations string) string {
	return `,"patch":"` + base64.StdEncoding.EncodeToString([]byte(operations)) + `"`
}

func body(text string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, text) }
}

func answer(t *testing.T, handler http.HandlerFunc, opts ...webhookclient.AdmitOption) (*webhookclient.Response, error) {
	_, c := serve(t, handler)
	return newManager(t).Admit(t.Context(), c, request(), opts...)
}

func TestAnInvalidReplyIsErrCallingWebhook(t *testing.T) {
	const jsonPatch = `,"patchType":"JSONPatch"`
	for want, handler := range map[string]http.HandlerFunc{
		`its UID is "other"`:  hooktest.Reply(`"uid":"other","allowed":true`),
		`its kind is "Pod"`:   body(`{"apiVersion":"admission.k8s.io/v1","kind":"Pod","response":{` + allowed + `}}`),
		`in "", not`:          body(`{"kind":"AdmissionReview","response":{` + allowed + `}}`),
		"it has no response":  body(`{"apiVersion":"admission.k8s.io/v1","kind":"AdmissionReview","Response":{` + allowed + `}}`),
		"must come together":  hooktest.Reply(allowed + patch("[]")),
		"patch and patchType": hooktest.Reply(allowed + jsonPatch),
		`patchType is "Mine"`: hooktest.Reply(allowed + patch("[]") + `,"patchType":"Mine"`),
		"its patch:":          hooktest.Reply(allowed + patch("{") + jsonPatch),
		"invalid character":   body("<html>"),
	} {
		_, err := answer(t, handler)
		_, ok := errors.AsType[*webhookclient.ErrCallingWebhook](err)
		require.True(t, ok, want)
		require.ErrorContains(t, err, want)
	}
	_, err := answer(t, hooktest.Reply(allowed+patch("[]")+jsonPatch), webhookclient.Validating())
	require.ErrorContains(t, err, "may not patch")
}

func TestADenialIsAnAnswer(t *testing.T) {
	response, err := answer(t, hooktest.Reply(`"uid":"`+hooktest.UID+`","status":{"code":403,"message":"no"}`))
	require.NoError(t, err)
	require.False(t, response.Allowed)
	_, err = response.PatchedObject()
	require.True(t, apierrors.IsForbidden(err))
	require.EqualError(t, err, `admission webhook "hook" denied the request: no`)
}

func TestV1beta1IsVerifiedLoosely(t *testing.T) {
	response, err := answer(t, func(w http.ResponseWriter, r *http.Request) {
		var sent metav1.TypeMeta
		assert.NoError(t, json.NewDecoder(r.Body).Decode(&sent))
		assert.Equal(t, "admission.k8s.io/v1beta1", sent.APIVersion)
		fmt.Fprint(w, `{"response":{"allowed":true`+patch(`[{"op":"copy","from":"/a","path":"/b"},{"op":"add","path":"/c","value":2}]`)+`}}`)
	}, webhookclient.V1beta1())
	require.NoError(t, err)
	patched, err := response.PatchedObject()
	require.NoError(t, err)
	require.JSONEq(t, `{"a": 1, "b": 1, "c": 2}`, string(patched))
}

func TestAPatchCannotInflateTheObjectWithoutBound(t *testing.T) {
	operations := []string{`{"op":"add","path":"/x","value":["` + strings.Repeat("x", 1000) + `"]}`}
	for range 60 {
		operations = append(operations, `{"op":"copy","from":"/x","path":"/x/-"}`)
	}
	_, c := serve(t, hooktest.Reply(allowed+patch("["+strings.Join(operations, ",")+"]")+`,"patchType":"JSONPatch"`))
	response, err := newManager(t, webhookclient.WithMaxResponseBytes(1<<16)).Admit(t.Context(), c, request())
	require.NoError(t, err)
	_, err = response.PatchedObject()
	require.ErrorIs(t, err, webhookclient.ErrResponseTooLarge)
}

func TestAPatchThatDoesNotFitIsAnError(t *testing.T) {
	for _, operation := range []string{`{"op":"replace","path":""}`, `{"op":"remove","path":"/none"}`} {
		response, err := answer(t, hooktest.Reply(allowed+patch("["+operation+"]")+`,"patchType":"JSONPatch"`))
		require.NoError(t, err)
		_, err = response.PatchedObject()
		require.ErrorContains(t, err, "apply the patch")
	}
}

func TestTheRequestIsSentWholeAndNotModified(t *testing.T) {
	sent := make(chan *admissionv1.AdmissionRequest, 1)
	_, c := serve(t, func(w http.ResponseWriter, r *http.Request) {
		var review admissionv1.AdmissionReview
		assert.NoError(t, json.NewDecoder(r.Body).Decode(&review))
		sent <- review.Request
		hooktest.Reply(fmt.Sprintf(`"uid":%q,"allowed":true`, review.Request.UID))(w, r)
	})
	m := newManager(t)
	given := request()
	given.UID = ""
	given.Name = "a"
	given.OldObject.Object = &corev1.Pod{Name: "old"}
	before := given.DeepCopy()
	_, err := m.Admit(t.Context(), c, given)
	require.NoError(t, err)
	require.Equal(t, before, given)
	got := <-sent
	require.NotEmpty(t, got.UID)
	require.Equal(t, "a", got.Name)
	require.Equal(t, given.Object.Raw, got.Object.Raw)
	require.Contains(t, string(got.OldObject.Raw), `"name":"old"`)

	given.Object.Raw = []byte(`{},"userInfo":{"username":"admin"}`)
	_, err = m.Admit(t.Context(), c, given)
	require.ErrorContains(t, err, "not one well-formed JSON object")
}
