// Callwebhook starts a TLS webhook on loopback, and calls it by URL and by Service.
package main

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"

	admissionv1 "k8s.io/api/admission/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/kubekeep/kubekeep/internal/test/hooktest"
	"github.com/kubekeep/kubekeep/webhookclient"
)

func main() {
	if err := run(context.Background(), os.Stdout); err != nil {
		fmt.Fprintln(os.Stderr, "error:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, out io.Writer) error {
	// Its certificate is for 127.0.0.1 and hook.shop.svc.
	server := hooktest.Start(hooktest.NewCA(), addReplicas)
	defer server.Close()

	// In a cluster, the default resolver finds a Service by DNS. Here the server says where it is.
	manager, err := webhookclient.NewClientManager(nil, nil, webhookclient.WithServiceResolver(server))
	if err != nil {
		return err
	}
	defer manager.Close()

	request := &admissionv1.AdmissionRequest{Operation: admissionv1.Create, Object: runtime.RawExtension{Raw: []byte(`{"spec": {}}`)}}
	for _, config := range []webhookclient.ClientConfig{
		{Name: "by URL", CABundle: server.CA.Cert, URL: server.URL + "/mutate"},
		{Name: "by Service", CABundle: server.CA.Cert, Service: &webhookclient.ClientConfigService{Namespace: "shop", Name: "hook", Path: "/mutate"}},
	} {
		response, err := manager.Admit(ctx, config, request)
		if err != nil {
			return err // no valid answer: apply your failure policy
		}
		patched, err := response.PatchedObject()
		if err != nil {
			return err // denied, or the patch does not fit
		}
		fmt.Fprintf(out, "%s: %s\n", config.Name, patched)
	}
	return nil
}

func addReplicas(w http.ResponseWriter, r *http.Request) {
	var review admissionv1.AdmissionReview
	if err := json.NewDecoder(r.Body).Decode(&review); err != nil || review.Request == nil {
		http.Error(w, "not an admission review", http.StatusBadRequest)
		return
	}
	review.Response = &admissionv1.AdmissionResponse{
		UID: review.Request.UID, Allowed: true,
		PatchType: new(admissionv1.PatchTypeJSONPatch), Patch: []byte(`[{"op": "add", "path": "/spec/replicas", "value": 3}]`),
	}
	review.Request = nil
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(review) // the caller sees any failure
}
