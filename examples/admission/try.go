package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"

	admissionv1 "k8s.io/api/admission/v1"
	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/kubekeep/kubekeep/ensure"
	"github.com/kubekeep/kubekeep/internal/demo"
	"github.com/kubekeep/kubekeep/labels"
	"github.com/kubekeep/kubekeep/lifecycle/admission"
	"github.com/kubekeep/kubekeep/webhookclient"
)

// try has the service account of the app "shop" ask for two Pods. Neither is stored.
func try(ctx context.Context, cluster demo.Cluster, server *admission.Server, out io.Writer) (err error) {
	const name = "example-shop"
	account, cleanup, err := ensure.Ensure(ctx, cluster.Client.CoreV1().ServiceAccounts(cluster.Namespace), name,
		&corev1.ServiceAccount{Name: name, Labels: labels.ForApp("shop")})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, cleanup()) }()
	user := authenticationv1.UserInfo{Username: "system:serviceaccount:" + cluster.Namespace + ":" + name, UID: string(account.Object.UID)}

	create := callItself
	if cluster.Config != nil {
		create = dryRunAs
		if err := server.Probe(ctx); err != nil {
			return err
		}
	}
	for _, image := range []string{"web:1", "web:latest"} {
		pod, err := create(ctx, cluster, user, &corev1.Pod{
			Name: name,
			Spec: corev1.PodSpec{ServiceAccountName: name, Containers: []corev1.Container{{Name: "web", Image: image}}},
		})
		switch {
		case apierrors.IsBadRequest(err):
			fmt.Fprintf(out, "%s: %v\n", image, err)
		case err != nil:
			return err
		default:
			last := pod.Spec.Containers[len(pod.Spec.Containers)-1]
			fmt.Fprintf(out, "%s: admitted with the sidecar %s and the label %s\n", image, last.Name, labels.Set(pod.Labels))
		}
	}
	return nil
}

// callItself does what an API server would, from the stored configurations.
func callItself(ctx context.Context, cluster demo.Cluster, user authenticationv1.UserInfo, pod *corev1.Pod) (*corev1.Pod, error) {
	hooks, err := registered(ctx, cluster.Client)
	if err != nil {
		return nil, err
	}
	manager, err := webhookclient.NewClientManager(nil, nil)
	if err != nil {
		return nil, err
	}
	defer manager.Close()
	object, err := json.Marshal(pod)
	if err != nil {
		return nil, err
	}
	for _, hook := range hooks {
		request := &admissionv1.AdmissionRequest{Operation: admissionv1.Create, UserInfo: user, Object: runtime.RawExtension{Raw: object}}
		response, err := manager.Admit(ctx, hook, request)
		if err != nil {
			return nil, err
		}
		if object, err = response.PatchedObject(); err != nil {
			return nil, err
		}
	}
	admitted := &corev1.Pod{}
	return admitted, json.Unmarshal(object, admitted)
}

// registered returns the webhooks in the order in which an API server calls them.
func registered(ctx context.Context, client kubernetes.Interface) (hooks []webhookclient.ClientConfig, err error) {
	for _, name := range []string{injector, labeller} {
		mutating, err := ensure.Get(ctx, client.AdmissionregistrationV1().MutatingWebhookConfigurations(), name)
		if err != nil {
			return nil, err
		}
		hooks = append(hooks, webhookclient.ConfigFor(mutating.Webhooks[0].Name, mutating.Webhooks[0].ClientConfig))
	}
	validating, err := ensure.Get(ctx, client.AdmissionregistrationV1().ValidatingWebhookConfigurations(), validator)
	if err != nil {
		return nil, err
	}
	return append(hooks, webhookclient.ConfigFor(validating.Webhooks[0].Name, validating.Webhooks[0].ClientConfig)), nil
}

// dryRunAs needs an administrator's kubeconfig. The group spares the example a
// RoleBinding for its account.
func dryRunAs(ctx context.Context, cluster demo.Cluster, user authenticationv1.UserInfo, pod *corev1.Pod) (*corev1.Pod, error) {
	config := rest.CopyConfig(cluster.Config)
	config.Impersonate = rest.ImpersonationConfig{UserName: user.Username, UID: user.UID, Groups: []string{"system:masters"}}
	client, err := kubernetes.NewForConfig(config)
	if err != nil {
		return nil, err
	}
	return client.CoreV1().Pods(cluster.Namespace).Create(ctx, pod, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
}
