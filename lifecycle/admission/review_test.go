package admission_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
	admissionv1 "k8s.io/api/admission/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	strictjson "sigs.k8s.io/json"

	"github.com/kubekeep/kubekeep/lifecycle/admission"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func allow(context.Context, *admissionv1.AdmissionRequest) (*admissionv1.AdmissionResponse, error) {
	return admission.Allow(), nil
}

func reviewOf(version, request string) string {
	return `{"apiVersion": "admission.k8s.io/` + version + `", "kind": "AdmissionReview", "request": ` + request + `}`
}

func send(h http.Handler, path, contentType, body string) *httptest.ResponseRecorder {
	request := httptest.NewRequest(http.MethodPost, path, strings.NewReader(body))
	reply := httptest.NewRecorder()
	request.Header.Set("Content-Type", contentType)
	h.ServeHTTP(reply, request)
	return reply
}

func TestTheReplyHasTheReviewsVersionAndUID(t *testing.T) {
	shared := &admissionv1.AdmissionResponse{Allowed: true, Patch: []byte("[]")}
	h := admission.Handle(func(context.Context, *admissionv1.AdmissionRequest) (*admissionv1.AdmissionResponse, error) {
		return shared, nil
	})
	for _, version := range []string{"v1", "v1beta1"} {
		reply := send(h, "/", "application/json; charset=utf-8", reviewOf(version, `{"uid": "u", "future": [1]}`))
		require.JSONEq(t, `{"apiVersion": "admission.k8s.io/`+version+`", "kind": "AdmissionReview",
			"response": {"uid": "u", "allowed": true, "patch": "W10=", "patchType": "JSONPatch"}}`, reply.Body.String())
	}
	require.Empty(t, shared.UID)
}

func TestFailuresAreHTTPErrors(t *testing.T) {
	h := admission.Handle(func(_ context.Context, r *admissionv1.AdmissionRequest) (*admissionv1.AdmissionResponse, error) {
		switch r.Name {
		case "panic":
			panic("hunter2")
		case "error":
			return admission.Allow(), errors.New("hunter2")
		}
		return nil, nil
	}, admission.MaxBodyBytes(200))
	for body, want := range map[string]int{
		"": 400, "{": 400, "{}": 400, reviewOf("v1", "null"): 400, reviewOf("v2", "{}"): 400, reviewOf("v1", `{"uid": 1}`): 400,
		`{"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview"}`: 400,
		reviewOf("v1", "{}") + strings.Repeat(" ", 200):                    413,
		reviewOf("v1", `{"name": "panic"}`):                                500,
		reviewOf("v1", `{"name": "error"}`):                                500,
		reviewOf("v1", "{}"):                                               500,
	} {
		reply := send(h, "/", "application/json", body)
		require.Equal(t, want, reply.Code, body)
		require.NotContains(t, reply.Body.String(), "hunter2")
	}
	require.Equal(t, 415, send(h, "/", "application/yaml", reviewOf("v1", "{}")).Code)
}

// The handler gets what apimachinery's decoder would have given it.
func FuzzReviewDecoder(f *testing.F) {
	for _, request := range []string{
		`{"uid": "u", "object": {"a": ["}"]}, "oldObject": null, "options": {"b": 1}, "userInfo": {"extra": {"k": ["v"]}}}`,
		`{"obj\u0065ct": {}, "Object": 1, "a\"b": 2, "dryRun": true}`, `{"object": [}`, `[]`,
	} {
		f.Add(reviewOf("v1", request))
	}
	f.Fuzz(func(t *testing.T, body string) {
		var got *admissionv1.AdmissionRequest
		reply := send(admission.Handle(func(_ context.Context, r *admissionv1.AdmissionRequest) (*admissionv1.AdmissionResponse, error) {
			got = r
			return admission.Allow(), nil
		}), "/", "application/json", body)
		require.Contains(t, []int{200, 400}, reply.Code)
		var want admissionv1.AdmissionReview
		if repeats, err := strictjson.UnmarshalStrict([]byte(body), &want, strictjson.DisallowDuplicateFields); err == nil && len(repeats) == 0 && got != nil {
			require.Equal(t, want.Request, got)
			require.True(t, json.Valid(reply.Body.Bytes()))
		}
	})
}

func TestPathForIsValidAndDistinct(t *testing.T) {
	require.Equal(t, "/k8s/admission/my-app.v1", admission.PathFor("my-app.v1"))
	seen := map[string]bool{}
	for _, id := range []string{"my-app", "My-App", "my_app", "my%app", "my/app", "..", "", "_", strings.Repeat("a", 300), strings.Repeat("a", 301)} {
		segment := strings.TrimPrefix(admission.PathFor(id), "/k8s/admission/")
		require.Empty(t, validation.IsDNS1123Subdomain(segment), id)
		require.False(t, seen[segment], id)
		seen[segment] = true
	}
}

func TestHandlersComeAndGoWhileTheMuxServes(t *testing.T) {
	var mux admission.ServeMux
	var controllers sync.WaitGroup
	for i := range 8 {
		controllers.Go(func() {
			path := fmt.Sprint("/", i)
			body := reviewOf("v1", "{}")
			for range 50 {
				assert.NoError(t, mux.AddHandler(http.MethodPost, path, admission.Handle(allow)))
				assert.Error(t, mux.AddHandler(http.MethodPost, path, http.NotFoundHandler()))
				assert.Equal(t, 200, send(&mux, path, "application/json", body).Code)
				mux.RemoveHandler(http.MethodPost, path)
				assert.Equal(t, 404, send(&mux, path, "application/json", body).Code)
			}
		})
	}
	controllers.Wait()
}

func ExampleHandle() {
	h := admission.Handle(func(_ context.Context, request *admissionv1.AdmissionRequest) (*admissionv1.AdmissionResponse, error) {
		if request.Namespace == "default" {
			return admission.Deny("use a namespace of your own"), nil
		}
		return admission.Allow(), nil
	})
	var reply admissionv1.AdmissionReview
	if err := json.NewDecoder(send(h, "/", "application/json", reviewOf("v1", `{"namespace": "default"}`)).Body).Decode(&reply); err != nil {
		panic(err)
	}
	fmt.Println(reply.Response.Allowed, reply.Response.Result.Message)
	// Output: false use a namespace of your own
}
