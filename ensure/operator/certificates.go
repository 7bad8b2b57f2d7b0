package operator

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net/http"
	"slices"

	"github.com/go-logr/logr"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/webhook"

	"github.com/kubekeep/kubekeep/lifecycle"
	"github.com/kubekeep/kubekeep/lifecycle/admission"
)

// ManageCertificates gives the manager's own webhook server a certificate that all
// replicas share and renew, in place of files from cert-manager. Name the project's
// webhook configurations and its CRDs with conversion in config.Inject, and they get the
// CA. The clients in config default to the manager's.
//
// Call it before the manager starts. It runs on every replica, leader or not, and adds a
// readiness check that passes once there is a certificate.
func ManageCertificates(mgr manager.Manager, config admission.CertificateConfig) error {
	if err := manageCertificates(mgr, config); err != nil {
		return fmt.Errorf("manage certificates: %w", err)
	}
	return nil
}

func manageCertificates(mgr manager.Manager, config admission.CertificateConfig) (err error) {
	if mgr == nil {
		return errors.New("the manager is nil")
	}
	server, isDefault := mgr.GetWebhookServer().(*webhook.DefaultServer)
	if !isDefault {
		return fmt.Errorf("the webhook server is a %T; give it the TLSConfig of admission.StartCertificates", mgr.GetWebhookServer())
	}
	if config.Client == nil {
		if config.Client, err = kubernetes.NewForConfigAndClient(mgr.GetConfig(), mgr.GetHTTPClient()); err != nil {
			return err
		}
	}
	if config.Inject.Client == nil {
		if config.Inject.Client, err = dynamic.NewForConfigAndClient(mgr.GetConfig(), mgr.GetHTTPClient()); err != nil {
			return err
		}
	}
	keeper := &certificateKeeper{Server: server, config: config, log: mgr.GetLogger(), started: make(chan struct{})}
	if err := mgr.AddReadyzCheck("certificates", keeper.check); err != nil {
		return err
	}
	server.Options.TLSOpts = append(slices.Clip(server.Options.TLSOpts), func(c *tls.Config) { c.GetCertificate = keeper.certificate })
	return mgr.Add(keeper)
}

// certificateKeeper poses as a webhook server, which the manager starts before its caches.
// Those cannot sync a kind until its conversion webhook has a certificate.
type certificateKeeper struct {
	webhook.Server
	config admission.CertificateConfig
	log    logr.Logger
	// serving is set before started is closed.
	serving *tls.Config
	started chan struct{}
}

func (k *certificateKeeper) Start(ctx context.Context) error {
	return lifecycle.AsRunnable(k.startCertificates)(logr.NewContext(ctx, k.log))
}

func (k *certificateKeeper) startCertificates(ctx context.Context) (*admission.Certificates, error) {
	certificates, err := admission.StartCertificates(ctx, k.config)
	if err == nil {
		k.serving = certificates.TLSConfig()
		close(k.started)
	}
	return certificates, err
}

func (k *certificateKeeper) certificate(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
	select {
	case <-k.started:
		return k.serving.GetCertificate(hello)
	case <-hello.Context().Done():
		return nil, hello.Context().Err()
	}
}

func (k *certificateKeeper) check(*http.Request) error {
	select {
	case <-k.started:
		return nil
	default:
		return errors.New("there is no certificate yet")
	}
}
