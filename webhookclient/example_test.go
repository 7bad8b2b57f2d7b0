package webhookclient_test

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"

	admissionv1 "k8s.io/api/admission/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/kubekeep/kubekeep/webhookclient"
)

func ExampleClientManager_Admit() {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprint(w, `{"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview",
			"response": {"uid": "1", "allowed": false, "status": {"message": "no images from there"}}}`)
	}))
	defer server.Close()

	m, err := webhookclient.NewClientManager(nil, nil)
	if err != nil {
		panic(err)
	}
	defer m.Close()
	response, err := m.Admit(context.Background(), webhookclient.ClientConfig{Name: "images", URL: server.URL}, &admissionv1.AdmissionRequest{UID: "1"})
	if err != nil {
		panic(err)
	}
	fmt.Println(response.Denial())
	// Output: admission webhook "images" denied the request: no images from there
}

// ConversionReview stands in for the type in k8s.io/apiextensions-apiserver,
// whose AddToScheme a real program would pass.
type ConversionReview struct {
	metav1.TypeMeta
	Request  json.RawMessage `json:"request,omitempty"`
	Response json.RawMessage `json:"response,omitempty"`
}

func (r *ConversionReview) DeepCopyObject() runtime.Object { return new(*r) }

// The REST client sends any kind of review that the scheme knows.
func ExampleClientManager_HookClient() {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		fmt.Fprint(w, `{"apiVersion": "apiextensions.k8s.io/v1", "kind": "ConversionReview",
			"response": {"uid": "1", "convertedObjects": [{"apiVersion": "example.com/v2"}]}}`)
	}))
	defer server.Close()

	version := schema.GroupVersion{Group: "apiextensions.k8s.io", Version: "v1"}
	m, err := webhookclient.NewClientManager([]schema.GroupVersion{version}, func(s *runtime.Scheme) error {
		s.AddKnownTypes(version, &ConversionReview{})
		return nil
	})
	if err != nil {
		panic(err)
	}
	defer m.Close()
	client, err := m.HookClient(webhookclient.ClientConfig{Name: "convert", URL: server.URL + "/convert"})
	if err != nil {
		panic(err)
	}
	review := &ConversionReview{Request: []byte(`{"uid": "1", "desiredAPIVersion": "example.com/v2", "objects": [{"apiVersion": "example.com/v1"}]}`)}
	var reply ConversionReview
	if err := client.Post().Body(review).Do(context.Background()).Into(&reply); err != nil {
		panic(err)
	}
	fmt.Println(string(reply.Response))
	// Output: {"uid": "1", "convertedObjects": [{"apiVersion": "example.com/v2"}]}
}
