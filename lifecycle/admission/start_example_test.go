package admission_test

import (
	"context"
	"log"
	"net/http"
	"time"

	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/kubekeep/kubekeep/lifecycle"
	"github.com/kubekeep/kubekeep/lifecycle/admission"
)

func startOnOwnServer(ctx context.Context, c *lifecycle.Catacomb, client kubernetes.Interface) error {
	certificates, err := admission.StartCertificates(ctx, admission.CertificateConfig{
		Client: client, Namespace: "shop", Secret: "hook-tls", Hosts: []string{"hook.shop.svc"},
	})
	if err != nil {
		return err
	}
	if err := c.Add(certificates); err != nil {
		return err
	}

	mux := &admission.ServeMux{}
	server := &http.Server{Addr: ":8443", Handler: mux, TLSConfig: certificates.TLSConfig(), ReadHeaderTimeout: time.Minute}
	err = c.Go("https", func(ctx context.Context) error {
		failed := make(chan error, 1)
		go func() { failed <- server.ListenAndServeTLS("", "") }()
		select {
		case err := <-failed:
			return err
		case <-ctx.Done():
			return server.Shutdown(context.WithoutCancel(ctx))
		}
	})
	if err != nil {
		return err
	}

	webhook, err := admission.Start(ctx, admission.Config{
		Client: client, Namespace: "shop", Service: "hook", Mux: mux, Certificates: certificates,
		Name: "no-scratch", Validating: true, Rules: newConfigMaps, Handler: admission.Handle(refuseScratch),
	})
	if err != nil {
		return err
	}
	return c.Add(webhook)
}

func ExampleStart() {
	work := func(ctx context.Context, c *lifecycle.Catacomb) error {
		config, err := rest.InClusterConfig()
		if err != nil {
			return err
		}
		if err := startOnOwnServer(ctx, c, kubernetes.NewForConfigOrDie(config)); err != nil {
			return err
		}
		<-ctx.Done()
		return nil
	}
	c, err := lifecycle.Invoke(context.Background(), lifecycle.Plan{Name: "hook", Work: work})
	if err != nil {
		log.Fatal(err)
	}
	log.Print(c.Wait())
}
