package e2e_test

import (
	"context"
	"encoding/base64"
	"net"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"
	"sigs.k8s.io/controller-runtime/pkg/webhook"

	"github.com/kubekeep/kubekeep/ensure/operator"
	"github.com/kubekeep/kubekeep/internal/test/contract"
	"github.com/kubekeep/kubekeep/lifecycle"
	"github.com/kubekeep/kubekeep/lifecycle/admission"
)

// The load test covers a CRD.
func TestTheCAIsInjectedIntoWhatCallsTheServer(t *testing.T) {
	s := newHookSite(t)
	account := account(t, s.Backend, "injector", []rbacv1.PolicyRule{grant("", "secrets", "get", "list", "watch", "create", "update")}, []rbacv1.PolicyRule{
		injectionGrant("apiregistration.k8s.io", "apiservices"),
		injectionGrant("admissionregistration.k8s.io", "mutatingwebhookconfigurations"),
		injectionGrant("admissionregistration.k8s.io", "validatingwebhookconfigurations"),
	})
	account.QPS = -1
	configuration := func(sort string) *unstructured.Unstructured {
		return s.install(`{apiVersion: admissionregistration.k8s.io/v1, kind: ` + sort + `WebhookConfiguration, metadata: {name: NS}, webhooks: [
			{name: other.example.com, sideEffects: None, admissionReviewVersions: [v1], clientConfig: {service: {namespace: NS, name: other}}},
			{name: ours.example.com, sideEffects: None, admissionReviewVersions: [v1], clientConfig: {service: {namespace: NS, name: hook}}}]}`)
	}
	mutating := configuration("Mutating")
	names := []string{s.Namespace}
	config := admission.CertificateConfig{
		Client: kubernetes.NewForConfigOrDie(account), Namespace: s.Namespace, Secret: "tls", Hosts: []string{"hook." + s.Namespace + ".svc"},
		Inject: admission.Injection{
			Client: dynamic.NewForConfigOrDie(account), MutatingWebhooks: names, ValidatingWebhooks: names,
			APIServices: []string{"v1." + s.Namespace + ".example.com"},
		},
	}
	certificates, err := admission.StartCertificates(t.Context(), config)
	require.NoError(t, err)
	stopAtEnd(t, certificates)
	validating := configuration("Validating")
	apiService := s.install(`{apiVersion: apiregistration.k8s.io/v1, kind: APIService, metadata: {name: v1.NS.example.com},
		spec: {group: NS.example.com, version: v1, groupPriorityMinimum: 1, versionPriority: 1, service: {namespace: NS, name: hook, port: PORT}}}`)
	awaitBundle := func() {
		for _, obj := range []*unstructured.Unstructured{mutating, validating, apiService} {
			until(t, func() bool {
				require.NoError(t, admin.Get(t.Context(), client.ObjectKeyFromObject(obj), obj))
				text, err := obj.MarshalJSON()
				require.NoError(t, err)
				return strings.Count(string(text), `"caBundle":"`+base64.StdEncoding.EncodeToString(certificates.CABundle())+`"`) == 1
			})
		}
		require.Empty(t, s.mutating().Webhooks[0].ClientConfig.CABundle, "it calls another server")
	}
	awaitBundle()
	require.NoError(t, admin.Patch(t.Context(), apiService, client.RawPatch(types.MergePatchType, []byte(`{"spec": {"caBundle": null}}`))))
	awaitBundle()
	require.NoError(t, certificates.Rotate(t.Context()))
	awaitBundle()

	config.Secret = "another"
	config.Hosts = []string{"127.0.0.1"}
	_, err = admission.StartCertificates(t.Context(), config)
	require.ErrorContains(t, err, "which CertificateConfig.Hosts lacks")
}

func TestAManagersCacheSyncsThroughItsOwnConversionWebhook(t *testing.T) {
	s := newHookSite(t, injectionGrant("apiextensions.k8s.io", "customresourcedefinitions"), grant("*", "things", "list", "watch"))
	crd := s.defineConvertedThing()
	free := listenAt(t, "127.0.0.1")
	require.NoError(t, free.Close()) // the manager's server takes no listener
	s.proxy.add(free.Addr().String())
	mgr, err := manager.New(s.account, manager.Options{
		Metrics:       metricsserver.Options{BindAddress: "0"},
		WebhookServer: webhook.NewServer(webhook.Options{Host: "127.0.0.1", Port: free.Addr().(*net.TCPAddr).Port}),
	})
	require.NoError(t, err)
	mgr.GetWebhookServer().Register("/convert", convertThings(t))
	require.NoError(t, operator.ManageCertificates(mgr, admission.CertificateConfig{
		Namespace: s.Namespace, Secret: "tls", Hosts: []string{"hook." + s.Namespace + ".svc"}, Inject: admission.Injection{CRDs: []string{crd}},
	}))
	// With this informer, the manager starts no ordinary runnable before a conversion has worked.
	_, err = mgr.GetCache().GetInformer(t.Context(), contract.Parse(t, "{apiVersion: "+s.Namespace+".example.com/v2, kind: Thing, metadata: {name: a}}"))
	require.NoError(t, err)
	stopAtEnd(t, lifecycle.FromRunnable(context.Background(), "manager", mgr.Start))
	eventually(t, func() error { return s.readConverted(admin) })
	<-mgr.Elected()
	eventually(t, func() error { return s.readConverted(mgr.GetCache()) }) // an informer's first list may be behind
}
