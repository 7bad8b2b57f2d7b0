package admission_test

import (
	"context"
	"log"
	"os/signal"
	"strings"
	"syscall"

	admissionv1 "k8s.io/api/admission/v1"
	registrationv1 "k8s.io/api/admissionregistration/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/kubekeep/kubekeep/lifecycle/admission"
)

func refuseScratch(_ context.Context, r *admissionv1.AdmissionRequest) (*admissionv1.AdmissionResponse, error) {
	if strings.HasPrefix(r.Name, "scratch-") {
		return admission.Deny("scratch ConfigMaps are not allowed"), nil
	}
	return admission.Allow(), nil
}

var newConfigMaps = []registrationv1.RuleWithOperations{{
	Operations: []registrationv1.OperationType{registrationv1.Create},
	Rule:       registrationv1.Rule{APIGroups: []string{""}, APIVersions: []string{"v1"}, Resources: []string{"configmaps"}},
}}

func runHook(ctx context.Context) error {
	config, err := rest.InClusterConfig()
	if err != nil {
		return err
	}
	server, err := admission.Serve(ctx, admission.ServerConfig{
		Client: kubernetes.NewForConfigOrDie(config), Namespace: "shop", Service: "hook", Addr: ":8443",
		Webhooks: []admission.Config{
			{Name: "no-scratch", Validating: true, Rules: newConfigMaps, Handler: admission.Handle(refuseScratch)},
		},
	})
	if err != nil {
		return err
	}
	context.AfterFunc(ctx, server.Kill)
	return server.Wait()
}

func ExampleServe() {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
	if err := runHook(ctx); err != nil {
		log.Fatal(err)
	}
}
