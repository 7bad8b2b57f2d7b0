// Admission serves three webhooks for the Pods of one namespace: a sidecar injector, a
// validator and a labeller. It tries them on two Pods, and removes them again.
//
// In memory it calls itself through webhookclient. With -kubeconfig it registers
// for real, and the API server must be able to reach -listen.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"net"
	"slices"
	"strings"
	"time"

	admissionv1 "k8s.io/api/admission/v1"
	registrationv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/rand"

	"github.com/kubekeep/kubekeep/ensure"
	"github.com/kubekeep/kubekeep/internal/demo"
	"github.com/kubekeep/kubekeep/labels"
	"github.com/kubekeep/kubekeep/lifecycle"
	"github.com/kubekeep/kubekeep/lifecycle/admission"
)

const (
	injector  = "example-injector"
	labeller  = "example-labeller"
	validator = "example-validator"
)

var listen = flag.String("listen", "127.0.0.1:0", "serve on, and register, this `IP:port`; the API server must be able to reach it")

func main() { demo.Main(run) }

func injectProxy(_ context.Context, _ *admissionv1.AdmissionRequest, pod *corev1.Pod) error {
	isProxy := func(c corev1.Container) bool { return c.Name == "proxy" }
	if !slices.ContainsFunc(pod.Spec.Containers, isProxy) {
		pod.Spec.Containers = append(pod.Spec.Containers, corev1.Container{Name: "proxy", Image: "proxy:1"})
	}
	return nil
}

func refuseLatest(_ context.Context, _ *admissionv1.AdmissionRequest, _, pod *corev1.Pod) ([]string, error) {
	for _, c := range pod.Spec.Containers {
		if strings.HasSuffix(c.Image, ":latest") {
			return nil, apierrors.NewBadRequest("container " + c.Name + " must name a version")
		}
	}
	return nil, nil
}

func webhooks(namespace string, mapper admission.AppMapper) []admission.Config {
	configs := []admission.Config{
		{Name: injector, Handler: admission.Handle(admission.Mutate(injectProxy)), Rules: onCreate("pods")},
		{Name: validator, Handler: admission.Handle(admission.Validate(refuseLatest)), Rules: onCreate("pods"), Validating: true},
		{Name: labeller, Handler: admission.Handle(admission.LabelApps(mapper, labels.Convention{})), Rules: onLabelChanges()},
	}
	for i := range configs {
		configs[i].NamespaceSelector = &metav1.LabelSelector{MatchLabels: labels.Set{corev1.LabelMetadataName: namespace}}
		configs[i].Probe = true
		configs[i].UnregisterOnStop = true // a real service stays registered while it is down
	}
	return configs
}

func onCreate(resources ...string) []registrationv1.RuleWithOperations {
	return []registrationv1.RuleWithOperations{{
		Operations:  []registrationv1.OperationType{registrationv1.Create},
		APIGroups:   []string{""},
		APIVersions: []string{"v1"},
		Resources:   resources,
	}}
}

// onLabelChanges matches each request that can change a Pod's labels.
func onLabelChanges() []registrationv1.RuleWithOperations {
	rules := onCreate("pods", "pods/status", "pods/binding", "bindings")
	rules[0].Operations = append(rules[0].Operations, registrationv1.Update)
	return rules
}

func run(ctx context.Context, cluster demo.Cluster, out io.Writer) (err error) {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	mapper, err := admission.StartServiceAccountMapper(ctx, cluster.Client, cluster.Namespace, labels.Convention{})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, stop(mapper)) }()

	listener, err := net.Listen("tcp", *listen)
	if err != nil {
		return err
	}
	// A real service keeps one Secret for all its replicas, and need not name it.
	tlsSecret := "example-tls-" + rand.String(8)
	secrets := cluster.Client.CoreV1().Secrets(cluster.Namespace)
	defer func() { err = errors.Join(err, ensure.Delete(context.WithoutCancel(ctx), secrets, tlsSecret)) }()
	server, err := admission.Serve(ctx, admission.ServerConfig{
		Client: cluster.Client, Namespace: cluster.Namespace, Webhooks: webhooks(cluster.Namespace, mapper),
		Listener: listener, URL: "https://" + listener.Addr().String(), // in a Pod, set Addr and Service instead
		Certificates: admission.CertificateConfig{Secret: tlsSecret}, Drain: 100 * time.Millisecond,
	})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, stop(server)) }()
	fmt.Fprintln(out, "registered")
	return try(ctx, cluster, server, out) // a real service would wait for a signal
}

func stop(w lifecycle.Worker) error {
	w.Kill()
	return w.Wait()
}
