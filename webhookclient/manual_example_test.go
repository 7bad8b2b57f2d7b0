package webhookclient_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"

	admissionv1 "k8s.io/api/admission/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/kubekeep/kubekeep/webhookclient"
)

func Example() {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		fmt.Fprint(w, `{"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": {"uid": "1", "allowed": true}}`)
	}))
	defer server.Close()
	if err := checkPod(context.Background(), server.URL); err != nil {
		panic(err)
	}
	// Output: allowed: true
}

func checkPod(ctx context.Context, url string) error {
	// A service makes one manager, and keeps it for as long as it runs.
	versions := []schema.GroupVersion{admissionv1.SchemeGroupVersion}
	m, err := webhookclient.NewClientManager(versions, admissionv1.AddToScheme)
	if err != nil {
		return err
	}
	defer m.Close()

	client, err := m.HookClient(webhookclient.ClientConfig{Name: "images", URL: url})
	if err != nil {
		return err
	}
	review := &admissionv1.AdmissionReview{Request: &admissionv1.AdmissionRequest{
		UID:       "1",
		Operation: admissionv1.Create,
		Object:    runtime.RawExtension{Raw: []byte(`{"apiVersion": "v1", "kind": "Pod"}`)},
	}}
	var reply admissionv1.AdmissionReview
	if err := client.Post().Body(review).Do(ctx).Into(&reply); err != nil {
		return err
	}
	if reply.Response == nil || reply.Response.UID != review.Request.UID {
		return errors.New("the webhook did not answer this review")
	}
	fmt.Println("allowed:", reply.Response.Allowed)
	return nil
}

func mutate(ctx context.Context, m *webhookclient.ClientManager, config webhookclient.ClientConfig, object []byte) ([]byte, error) {
	request := &admissionv1.AdmissionRequest{Operation: admissionv1.Create, Object: runtime.RawExtension{Raw: object}}
	response, err := m.Admit(ctx, config, request)
	if err != nil {
		return nil, err // no valid answer: apply your failure policy
	}
	return response.PatchedObject() // an error is a denial, or a patch that does not fit
}

func toV2(ctx context.Context, m *webhookclient.ClientManager, config webhookclient.ClientConfig, widget []byte) ([]byte, error) {
	converted, err := m.Convert(ctx, config, "shop.example.com/v2", []runtime.RawExtension{{Raw: widget}})
	if err != nil {
		return nil, err
	}
	return converted[0].Raw, nil
}

// The manual shows these too.
var _ = []any{mutate, toV2}
