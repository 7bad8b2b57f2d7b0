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

// tryOnce has the service account of the app "shop" create a ConfigMap.
func tryOnce(ctx context.Context, cluster demo.Cluster, webhook *admission.Webhook, out io.Writer) (err error) {
	account, cleanup, err := ensure.Ensure(ctx, cluster.Client.CoreV1().ServiceAccounts(cluster.Namespace), name,
		&corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: labels.ForApp("shop")}})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, cleanup()) }()
	user := authenticationv1.UserInfo{Username: "system:serviceaccount:" + cluster.Namespace + ":" + name, UID: string(account.Object.UID)}

	configMap := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: name}}
	if cluster.Config == nil {
		err = callItself(ctx, cluster, user, configMap)
	} else if err = webhook.Probe(ctx); err == nil {
		configMap, err = dryRunAs(ctx, cluster, user, configMap)
	}
	if err == nil {
		fmt.Fprintln(out, "a ConfigMap created by the app shop gets", labels.Set(configMap.Labels))
	}
	return err
}

// callItself does what an API server would, from the stored configuration.
func callItself(ctx context.Context, cluster demo.Cluster, user authenticationv1.UserInfo, configMap *corev1.ConfigMap) error {
	registered, err := ensure.Get(ctx, cluster.Client.AdmissionregistrationV1().MutatingWebhookConfigurations(), name)
	if err != nil {
		return err
	}
	manager, err := webhookclient.NewClientManager(nil, nil)
	if err != nil {
		return err
	}
	defer manager.Close()
	response, err := manager.Admit(ctx, webhookclient.ConfigFor(name, registered.Webhooks[0].ClientConfig),
		&admissionv1.AdmissionRequest{Operation: admissionv1.Create, UserInfo: user, Object: runtime.RawExtension{Object: configMap}})
	if err != nil {
		return err
	}
	patched, err := response.PatchedObject()
	if err != nil {
		return err
	}
	return json.Unmarshal(patched, configMap)
}

// dryRunAs needs an administrator's kubeconfig. The group spares the example a
// RoleBinding for its account.
func dryRunAs(ctx context.Context, cluster demo.Cluster, user authenticationv1.UserInfo, configMap *corev1.ConfigMap) (*corev1.ConfigMap, error) {
	config := rest.CopyConfig(cluster.Config)
	config.Impersonate = rest.ImpersonationConfig{UserName: user.Username, UID: user.UID, Groups: []string{"system:masters"}}
	client, err := kubernetes.NewForConfig(config)
	if err != nil {
		return nil, err
	}
	return client.CoreV1().ConfigMaps(cluster.Namespace).Create(ctx, configMap, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
}
