package e2e_test

import (
	"context"
	"encoding/base64"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/util/cert"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"github.com/kubekeep/kubekeep/ensure"
	"github.com/kubekeep/kubekeep/internal/test/contract"
)

// deadURL is a webhook that refuses every connection.
const deadURL = "https://127.0.0.1:1"

// serveWebhook returns the client config, as YAML, of a webhook on loopback.
func serveWebhook(t *testing.T, handler http.Handler) string {
	server := httptest.NewTLSServer(handler)
	t.Cleanup(server.Close)
	ca, err := cert.EncodeCertificates(server.Certificate())
	require.NoError(t, err)
	return fmt.Sprintf("{url: %q, caBundle: %s}", server.URL, base64.StdEncoding.EncodeToString(ca))
}

func serveAdmission(t *testing.T, review func(admission.Request) admission.Response) string {
	return serveWebhook(t, &admission.Webhook{Handler: admission.HandlerFunc(func(_ context.Context, r admission.Request) admission.Response {
		return review(r)
	})})
}

// webhookFor returns a Validating or Mutating configuration for one resource in the
// test's namespace. It is deleted when the test ends.
func webhookFor(t *testing.T, b contract.Backend, sort, resource, clientConfig string) *unstructured.Unstructured {
	hook := contract.Parse(t, fmt.Sprintf(`
apiVersion: admissionregistration.k8s.io/v1
kind: %[2]sWebhookConfiguration
metadata: {name: %[1]s}
webhooks:
- name: %[1]s.example.com
  clientConfig: %[4]s
  sideEffects: None
  admissionReviewVersions: [v1]
  namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: %[1]s}}
  rules: [{operations: [CREATE, UPDATE], apiGroups: ["*"], apiVersions: ["*"], resources: [%[3]s]}]
`, b.Namespace, sort, resource, clientConfig))
	t.Cleanup(func() { require.NoError(t, ensure.Delete(context.Background(), b.Resource(t, hook), hook.GetName())) })
	return hook
}

// untilRefused waits until the API server has taken up a webhook that refuses obj.
func untilRefused(t *testing.T, b contract.Backend, obj *unstructured.Unstructured) {
	until(t, func() bool {
		_, _, err := ensure.Ensure(t.Context(), b.Resource(t, obj), "probe", obj, ensure.DryRun())
		return err != nil && strings.Contains(err.Error(), b.Namespace)
	})
}
