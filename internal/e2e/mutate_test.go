package e2e_test

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	admissionv1 "k8s.io/api/admission/v1"
	registrationv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"

	"github.com/kubekeep/kubekeep/internal/test/contract"
	"github.com/kubekeep/kubekeep/labels"
	"github.com/kubekeep/kubekeep/lifecycle/admission"
)

// servePodHandlers returns once the API server calls the webhooks for the test's Pods.
func servePodHandlers(t *testing.T, b contract.Backend, webhooks ...admission.Config) {
	t.Helper()
	for i := range webhooks {
		w := &webhooks[i]
		w.Name = fmt.Sprint(b.Namespace, "-", i)
		w.NamespaceSelector = &metav1.LabelSelector{MatchLabels: labels.Set{corev1.LabelMetadataName: b.Namespace}}
		w.Probe = true
		w.UnregisterOnStop = true
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	server, err := admission.Serve(t.Context(), admission.ServerConfig{
		Client: b.Client, Namespace: b.Namespace, Listener: listener, URL: "https://" + listener.Addr().String(), Webhooks: webhooks, Drain: 1,
	})
	require.NoError(t, err)
	stopAtEnd(t, server)
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	require.NoError(t, server.Probe(ctx))
}

func everyPodRequest() []registrationv1.RuleWithOperations {
	rules := contract.Rules("", "pods", "pods/status", "pods/eviction")
	rules[0].Operations = []registrationv1.OperationType{registrationv1.OperationAll}
	return rules
}

func podOf(name string, containers ...corev1.Container) *corev1.Pod {
	return &corev1.Pod{Name: name, Spec: corev1.PodSpec{Containers: containers}}
}

// oldPod stands for Go types that are older than the server.
type oldPod struct {
	Metadata metav1.ObjectMeta `json:"metadata"`
	Spec     struct {
		Containers []oldContainer `json:"containers"`
	} `json:"spec"`
}

type oldContainer struct {
	Name  string `json:"name"`
	Image string `json:"image"`
}

func TestAnInjectorAndAValidatorOnARealServer(t *testing.T) {
	b := newBackend(t)
	ctx := t.Context()
	inject := admission.Mutate(func(_ context.Context, _ *admissionv1.AdmissionRequest, pod *oldPod) error {
		metav1.SetMetaDataAnnotation(&pod.Metadata, "example.com/injected", "true")
		slices.Reverse(pod.Spec.Containers)
		pod.Spec.Containers = slices.Insert(pod.Spec.Containers, 0, oldContainer{Name: "proxy", Image: "proxy:1"})
		for i, c := range pod.Spec.Containers {
			pod.Spec.Containers[i].Image = "mirror/" + c.Image
		}
		return nil
	})
	validate := admission.Validate(func(_ context.Context, _ *admissionv1.AdmissionRequest, old, pod *corev1.Pod) ([]string, error) {
		switch {
		case pod == nil:
			return nil, fmt.Errorf("wrapped: %w", apierrors.NewForbidden(corev1.Resource("pods"), old.Name, errors.New("evict it instead")))
		case pod.Name == "broken":
			return nil, errors.New("hunter2")
		case len(pod.Spec.Containers) < 3:
			return nil, apierrors.NewBadRequest("too few containers")
		}
		return nil, nil
	})
	servePodHandlers(t, b,
		admission.Config{Handler: admission.Handle(inject), Rules: contract.Rules("", "pods")},
		admission.Config{Handler: admission.Handle(validate), Rules: everyPodRequest(), Validating: true})
	pods := b.Client.CoreV1().Pods(b.Namespace)
	web := corev1.Container{Name: "web", Image: "web:1", WorkingDir: "/web"}
	logs := corev1.Container{Name: "logs", Image: "logs:1", WorkingDir: "/logs"}

	created, err := pods.Create(ctx, podOf("good", web, logs), metav1.CreateOptions{})
	require.NoError(t, err)
	require.Equal(t, "true", created.Annotations["example.com/injected"])
	var containers []string
	for _, c := range created.Spec.Containers {
		containers = append(containers, c.Image+" in "+c.WorkingDir)
	}
	require.Equal(t, []string{"mirror/proxy:1 in ", "mirror/logs:1 in /logs", "mirror/web:1 in /web"}, containers)

	_, err = pods.Create(ctx, podOf("small", web), metav1.CreateOptions{})
	require.True(t, apierrors.IsBadRequest(err), err)
	require.ErrorContains(t, err, "too few containers")

	_, err = pods.Create(ctx, podOf("broken", web), metav1.CreateOptions{})
	require.ErrorContains(t, err, "failed calling webhook")
	require.NotContains(t, err.Error(), "hunter2")

	err = pods.Delete(ctx, "good", metav1.DeleteOptions{})
	require.True(t, apierrors.IsForbidden(err), err)
	require.NoError(t, pods.EvictV1(ctx, &policyv1.Eviction{Name: "good"}), "an Eviction is no Pod")
}

func TestAnAppCannotLabelAnObjectAsAnotherApp(t *testing.T) {
	b := newBackend(t)
	ctx := t.Context()
	key := labels.Convention{}.Key()
	mapper, err := admission.StartServiceAccountMapper(ctx, b.Client, b.Namespace, labels.Convention{})
	require.NoError(t, err)
	stopAtEnd(t, mapper)
	servePodHandlers(t, b, admission.Config{Handler: admission.Handle(admission.LabelApps(mapper, labels.Convention{})), Rules: everyPodRequest()})
	rights := []rbacv1.PolicyRule{grant("", "pods", "create", "patch"), grant("", "pods/status", "patch")}
	shop := kubernetes.NewForConfigOrDie(account(t, b, "shop", rights, nil)).CoreV1().Pods(b.Namespace)
	web := corev1.Container{Name: "web", Image: "web:1"}
	_, err = shop.Create(ctx, podOf("own", web), metav1.CreateOptions{})
	require.NoError(t, err)
	_, err = b.Client.CoreV1().Pods(b.Namespace).Create(ctx, podOf("unlabelled", web), metav1.CreateOptions{})
	require.NoError(t, err)

	for _, subresources := range [][]string{nil, {"status"}} {
		other := fmt.Sprint(len(subresources))
		relabel := fmt.Appendf(nil, `{"metadata": {"labels": {%q: "till", "other": %q}}}`, key, other)
		for name, want := range map[string]map[string]string{"own": {key: "shop", "other": other}, "unlabelled": {"other": other}} {
			pod, err := shop.Patch(ctx, name, types.MergePatchType, relabel, metav1.PatchOptions{}, subresources...)
			require.NoError(t, err)
			require.Equal(t, want, pod.Labels, "%s %v", name, subresources)
		}
	}
}
