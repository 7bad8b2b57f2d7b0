package e2e_test

import (
	"context"
	"encoding/json"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	admissionv1 "k8s.io/api/admission/v1"
	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	upstream "k8s.io/apiserver/pkg/util/webhook"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/webhook"
	ctrladmission "sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"github.com/kubekeep/kubekeep/internal/test/hooktest"
	"github.com/kubekeep/kubekeep/webhookclient"
)

func podRequest() *admissionv1.AdmissionRequest {
	return &admissionv1.AdmissionRequest{
		UID: hooktest.UID, Operation: admissionv1.Create, Namespace: "shop", UserInfo: authenticationv1.UserInfo{Username: "u", Groups: []string{"g"}},
		Object: runtime.RawExtension{Raw: []byte(`{"apiVersion":"v1","kind":"Pod","metadata":{"name":"a"},"spec":{"containers":[{"name":"a"}]}}`)},
	}
}

func TestTheServerSeesTheSameRequestAsFromUpstream(t *testing.T) {
	type seen struct {
		line, serverName, body string
		header                 http.Header
	}
	requests := make(chan seen, 1)
	s := hooktest.Start(hooktest.NewCA(), func(w http.ResponseWriter, r *http.Request) {
		body, err := io.ReadAll(r.Body)
		assert.NoError(t, err)
		requests <- seen{r.Method + " " + r.Host + r.RequestURI, r.TLS.ServerName, string(body), r.Header}
		hooktest.Allow(w, r)
	})
	defer s.Close()
	versions := []schema.GroupVersion{admissionv1.SchemeGroupVersion}
	credentials := webhookclient.AuthenticationInfoResolverFunc(func(host string) (*rest.Config, error) {
		return &rest.Config{BearerToken: "for-" + host, UserAgent: "test", Timeout: 7e9, Impersonate: rest.ImpersonationConfig{UserName: "i"}}, nil
	})
	theirs, err := upstream.NewClientManager(versions, admissionv1.AddToScheme)
	require.NoError(t, err)
	theirs.SetAuthenticationInfoResolver(credentials)
	theirs.SetServiceResolver(s)
	ours, err := webhookclient.NewClientManager(versions, admissionv1.AddToScheme,
		webhookclient.WithAuthenticationInfoResolver(credentials), webhookclient.WithServiceResolver(s))
	require.NoError(t, err)
	defer ours.Close()

	post := func(client *rest.RESTClient, err error) seen {
		require.NoError(t, err)
		require.NoError(t, client.Post().Body(&admissionv1.AdmissionReview{Request: podRequest()}).Do(t.Context()).Into(&admissionv1.AdmissionReview{}))
		return <-requests
	}
	for _, config := range []webhookclient.ClientConfig{
		{URL: s.URL}, {URL: s.URL + "/a/b"},
		{Service: &webhookclient.ClientConfigService{Name: "hook", Namespace: "shop"}},
		{Service: &webhookclient.ClientConfigService{Name: "hook", Namespace: "shop", Path: "/a", Port: 8443}, URL: "https://ignored.test"},
	} {
		config.CABundle = s.CA.Cert
		want := post(theirs.HookClient(upstream.ClientConfig{URL: config.URL, CABundle: config.CABundle, Service: (*upstream.ClientConfigService)(config.Service)}))
		require.Equal(t, want, post(ours.HookClient(config)))

		_, err := ours.Admit(t.Context(), config, podRequest())
		require.NoError(t, err)
		require.Equal(t, want, <-requests)
	}
}

// Convert cannot import the review's types, so this holds its JSON to them.
func TestConvertSpeaksTheRealConversionReview(t *testing.T) {
	s := hooktest.Start(hooktest.NewCA(), func(w http.ResponseWriter, r *http.Request) {
		var review apiextensionsv1.ConversionReview
		decoder := json.NewDecoder(r.Body)
		decoder.DisallowUnknownFields()
		assert.NoError(t, decoder.Decode(&review))
		review.Response = &apiextensionsv1.ConversionResponse{UID: review.Request.UID}
		review.Response.Result.Status = "Success"
		for _, object := range review.Request.Objects {
			converted := strings.Replace(string(object.Raw), "shop.test/v1", review.Request.DesiredAPIVersion, 1)
			review.Response.ConvertedObjects = append(review.Response.ConvertedObjects, runtime.RawExtension{Raw: []byte(converted)})
		}
		assert.NoError(t, json.NewEncoder(w).Encode(review))
	})
	defer s.Close()
	m, err := webhookclient.NewClientManager(nil, nil)
	require.NoError(t, err)
	defer m.Close()
	objects := []runtime.RawExtension{{Raw: []byte(`{"apiVersion":"shop.test/v1","kind":"Widget","metadata":{"name":"a"}}`)}}
	converted, err := m.Convert(t.Context(), webhookclient.ClientConfig{URL: s.URL, CABundle: s.CA.Cert}, "shop.test/v2", objects)
	require.NoError(t, err)
	require.JSONEq(t, `{"apiVersion":"shop.test/v2","kind":"Widget","metadata":{"name":"a"}}`, string(converted[0].Raw))
}

type podDefaulter struct{}

func (podDefaulter) Default(_ context.Context, pod *corev1.Pod) error {
	pod.Labels = map[string]string{"seen": "yes"}
	return nil
}

func TestAdmitAgainstControllerRuntime(t *testing.T) {
	server := webhook.NewServer(webhook.Options{})
	server.Register("/mutate", ctrladmission.WithDefaulter[*corev1.Pod](scheme.Scheme, podDefaulter{}))
	s := hooktest.Start(hooktest.NewCA(), server.WebhookMux().ServeHTTP)
	defer s.Close()
	m, err := webhookclient.NewClientManager(nil, nil)
	require.NoError(t, err)
	defer m.Close()
	for _, opts := range [][]webhookclient.AdmitOption{nil, {webhookclient.V1beta1()}} {
		response, err := m.Admit(t.Context(), webhookclient.ClientConfig{URL: s.URL + "/mutate", CABundle: s.CA.Cert}, podRequest(), opts...)
		require.NoError(t, err)
		patched, err := response.PatchedObject()
		require.NoError(t, err)
		require.Contains(t, string(patched), `"labels":{"seen":"yes"}`)
	}
}
