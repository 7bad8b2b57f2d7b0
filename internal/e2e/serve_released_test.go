package e2e_test

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/kubekeep/kubekeep/internal/test/contract"
	"github.com/kubekeep/kubekeep/lifecycle"
	"github.com/kubekeep/kubekeep/lifecycle/admission"
)

// releasedHook is the site's mutating webhook on the release that wrote format v1. It takes
// a kubeconfig, a namespace and a port, prints its address, and stops when its input ends.
const releasedHook = `package main

import (
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"net/http"
	"os"
	"strconv"
	"time"

	admissionv1 "k8s.io/api/admission/v1"
	registrationv1 "k8s.io/api/admissionregistration/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/kubekeep/kubekeep/lifecycle/admission"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func mutate(context.Context, *admissionv1.AdmissionRequest) (*admissionv1.AdmissionResponse, error) {
	return &admissionv1.AdmissionResponse{Allowed: true, Patch: []byte("[{\"op\": \"add\", \"path\": \"/data\", \"value\": {\"mutated\": \"yes\"}}]")}, nil
}

func main() {
	ctx := context.Background()
	config := must(clientcmd.BuildConfigFromFlags("", os.Args[1]))
	config.QPS = -1
	client := kubernetes.NewForConfigOrDie(config)
	namespace := os.Args[2]
	certificates := must(admission.StartCertificates(ctx, admission.CertificateConfig{
		Client: client, Namespace: namespace, Secret: "hook-tls", Hosts: []string{"hook." + namespace + ".svc"},
	}))
	mux := &admission.ServeMux{}
	listener := must(tls.Listen("tcp", "127.0.0.1:0", certificates.TLSConfig()))
	go http.Serve(listener, mux)
	webhook := must(admission.Start(ctx, admission.Config{
		Client: client, Name: namespace, Namespace: namespace, Service: "hook", Port: int32(must(strconv.Atoi(os.Args[3]))),
		Certificates: certificates, Mux: mux, Path: "/mutate", Handler: admission.Handle(mutate),
		Timeout: 20 * time.Second, Drain: time.Millisecond, UnregisterOnStop: true,
		NamespaceSelector: &metav1.LabelSelector{MatchLabels: map[string]string{"kubernetes.io/metadata.name": namespace}},
		Rules: []registrationv1.RuleWithOperations{{
			Operations: []registrationv1.OperationType{registrationv1.Create},
			Rule:       registrationv1.Rule{APIGroups: []string{""}, APIVersions: []string{"*"}, Resources: []string{"configmaps"}},
		}},
	}))
	fmt.Println(listener.Addr())
	must(io.ReadAll(os.Stdin))
	webhook.Kill()
	must(0, webhook.Wait())
}
`

func buildReleasedHook(t *testing.T) hookRunner {
	tree := filepath.Dir(string(buildReleased(t)))
	require.NoError(t, os.WriteFile(filepath.Join(tree, "v1", "main.go"), []byte(releasedHook), 0o600))
	binary := filepath.Join(tree, "hook")
	run(t, exec.CommandContext(t.Context(), "go", "build", "-C", tree, "-o", binary, "./v1"))
	return func(s *hookSite, _ admission.ServerConfig) (hookPod, error) {
		command := exec.Command(binary, plane.Kubeconfig, s.Namespace, fmt.Sprint(s.port))
		command.Stderr = s.t.Output()
		input, err := command.StdinPipe()
		require.NoError(s.t, err)
		output, err := command.StdoutPipe()
		require.NoError(s.t, err)
		require.NoError(s.t, command.Start())
		endpoint, err := bufio.NewReader(output).ReadString('\n')
		process := lifecycle.FromRunnable(context.Background(), "released", func(ctx context.Context) error {
			<-ctx.Done()
			return errors.Join(input.Close(), command.Wait())
		})
		return hookPod{process, strings.TrimSpace(endpoint)}, err
	}
}

func TestARollingUpdateFromFormatV1AndBack(t *testing.T) {
	byReleased := buildReleasedHook(t)
	byServeAndStart(t, func(t *testing.T, runner hookRunner) {
		s := newHookSite(t, grant("", "namespaces", "get"))
		webhook := s.webhooks(0)[0]
		webhook.UnregisterOnStop = true // so a replica that overlooks the other's Lease unregisters
		config := s.serverConfig(webhook)
		secrets := s.Client.CoreV1().Secrets(s.Namespace)
		// Only today's code spares kube-system, which shows whose entries are registered.
		requireSettled := func(conditions int) {
			t.Helper()
			s.editMutating(`{"op": "add", "path": "/webhooks/0/timeoutSeconds", "value": 9}`)
			until(t, func() bool { return *s.mutating().Webhooks[0].TimeoutSeconds == 20 })
			settled := s.mutating()
			require.Len(t, settled.Webhooks[0].MatchConditions, conditions)
			eventually(t, s.checkMutation)
			for range 30 {
				require.NoError(t, s.checkMutation())
			}
			require.Equal(t, settled, s.mutating())
		}

		old := s.startPod(byReleased, config)
		uid := s.mutating().UID
		ca := contract.Edit(t, secrets, "hook-tls", func(secret *corev1.Secret) { secret.Labels = nil }).Data["ca.crt"]
		current := s.startPod(runner, config)
		requireSettled(1)
		s.stopPod(old)
		requireSettled(1)

		old = s.startPod(byReleased, config)
		requireSettled(0)
		s.stopPod(current)
		requireSettled(0)
		require.Equal(t, uid, s.mutating().UID)
		require.Equal(t, ca, contract.Read(t, secrets, "hook-tls").Data["ca.crt"])
		s.stopPod(old)
		mutating, _ := s.registered()
		require.False(t, mutating)
	})
}
