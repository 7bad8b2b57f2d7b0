// Admission stands up a webhook that labels each ConfigMap with the app whose
// service account created it, tries it once, and removes it again.
//
// In memory it calls itself through webhookclient. With -kubeconfig it registers
// for real, and the API server must be able to reach -listen.
package main

import (
	"context"
	"crypto/tls"
	"errors"
	"flag"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"time"

	"github.com/go-logr/logr"
	registrationv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubekeep/kubekeep/ensure"
	"github.com/kubekeep/kubekeep/internal/demo"
	"github.com/kubekeep/kubekeep/labels"
	"github.com/kubekeep/kubekeep/lifecycle"
	"github.com/kubekeep/kubekeep/lifecycle/admission"
)

const name = "example-labeller"

var listen = flag.String("listen", "127.0.0.1:0", "serve on, and register, this `IP:port`; the API server must be able to reach it")

func main() { demo.Main(run) }

func run(ctx context.Context, cluster demo.Cluster, out io.Writer) error {
	service, err := lifecycle.Invoke(ctx, lifecycle.Plan{Name: name, Work: func(ctx context.Context, c *lifecycle.Catacomb) error {
		starting, cancel := context.WithTimeout(ctx, time.Minute)
		defer cancel()
		webhook, err := standUp(starting, c, cluster)
		if err != nil {
			return err
		}
		fmt.Fprintln(out, "registered")
		return tryOnce(starting, cluster, webhook, out) // a real service would wait for ctx
	}})
	if err == nil {
		err = service.Wait()
	}
	if err == nil {
		fmt.Fprintln(out, "unregistered")
	}
	return err
}

// standUp starts each part after what it needs; the catacomb stops them in reverse.
func standUp(ctx context.Context, c *lifecycle.Catacomb, cluster demo.Cluster) (*admission.Webhook, error) {
	host, _, err := net.SplitHostPort(*listen)
	if err != nil {
		return nil, err
	}
	// A real service keeps this Secret for its next replicas.
	var certificates *admission.Certificates
	err = c.Defer(func() error {
		if certificates == nil { // it may be someone else's
			return nil
		}
		return ensure.Delete(context.WithoutCancel(ctx), cluster.Client.CoreV1().Secrets(cluster.Namespace), name)
	})
	if err != nil {
		return nil, err
	}
	certificates, err = admission.StartCertificates(ctx, admission.CertificateConfig{
		Client: cluster.Client, Namespace: cluster.Namespace, Secret: name, Hosts: []string{host},
	})
	if err = own(c, certificates, err); err != nil {
		return nil, err
	}

	listener, err := tls.Listen("tcp", *listen, certificates.TLSConfig())
	if err != nil {
		return nil, err
	}
	mux := &admission.ServeMux{}
	server := &http.Server{Handler: mux, ReadHeaderTimeout: 5 * time.Second, BaseContext: func(net.Listener) context.Context {
		return logr.NewContextWithSlogLogger(context.Background(), slog.Default()) // for the handler's errors
	}}
	err = c.Go("https", func(ctx context.Context) error {
		context.AfterFunc(ctx, func() { _ = server.Close() }) // the webhook has drained by then
		if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			return err
		}
		return nil
	})
	if err != nil {
		return nil, errors.Join(err, listener.Close())
	}

	mapper, err := admission.StartServiceAccountMapper(ctx, cluster.Client, cluster.Namespace, labels.Convention{})
	if err = own(c, mapper, err); err != nil {
		return nil, err
	}

	_, port, _ := net.SplitHostPort(listener.Addr().String())
	webhook, err := admission.Start(ctx, admission.Config{
		Client: cluster.Client, Name: name, Namespace: cluster.Namespace,
		Mux: mux, Path: admission.PathFor(name), Handler: admission.Handle(admission.LabelApps(mapper, labels.Convention{})),
		URL: "https://" + net.JoinHostPort(host, port), Certificates: certificates, // in a Pod, set Service instead of URL
		FailurePolicy: registrationv1.Ignore, Probe: true, Drain: 100 * time.Millisecond,
		NamespaceSelector: &metav1.LabelSelector{MatchLabels: labels.Set{corev1.LabelMetadataName: cluster.Namespace}},
		Rules: []registrationv1.RuleWithOperations{{
			Operations: []registrationv1.OperationType{registrationv1.Create, registrationv1.Update},
			Rule:       registrationv1.Rule{APIGroups: []string{""}, APIVersions: []string{"v1"}, Resources: []string{"configmaps"}},
		}},
	})
	return webhook, own(c, webhook, err)
}

// own hands a worker to c, unless it failed to start.
func own(c *lifecycle.Catacomb, w lifecycle.Worker, startErr error) error {
	if startErr != nil {
		return startErr
	}
	return c.Add(w)
}
