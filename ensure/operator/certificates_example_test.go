package operator_test

import (
	"log"

	"sigs.k8s.io/controller-runtime/pkg/client/config"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/manager/signals"

	"github.com/kubekeep/kubekeep/ensure/operator"
	"github.com/kubekeep/kubekeep/lifecycle/admission"
)

func ExampleManageCertificates() {
	mgr, err := manager.New(config.GetConfigOrDie(), manager.Options{})
	if err != nil {
		log.Fatal(err)
	}
	err = operator.ManageCertificates(mgr, admission.CertificateConfig{
		Namespace: "shop", Secret: "webhook-tls", Hosts: []string{"webhook-service.shop.svc"},
		Inject: admission.Injection{
			CRDs:               []string{"stores.example.com"},
			MutatingWebhooks:   []string{"shop-mutating-webhook-configuration"},
			ValidatingWebhooks: []string{"shop-validating-webhook-configuration"},
		},
	})
	if err != nil {
		log.Fatal(err)
	}
	log.Print(mgr.Start(signals.SetupSignalHandler()))
}
