package admission

import (
	"cmp"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"time"

	registrationv1 "k8s.io/api/admissionregistration/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/kubekeep/kubekeep/labels"
)

// An entry's name needs three segments.
const (
	entrySuffix = ".admission.kubekeep"
	probeSuffix = ".probe" + entrySuffix
)

// entries returns the webhooks to register, without their CA bundle. A
// validating webhook has the same fields, less one.
func (c Config) entries() []registrationv1.MutatingWebhook {
	// What is left out would be open to others, who could narrow the webhook with it.
	main := registrationv1.MutatingWebhook{
		Name:                    c.Name + entrySuffix,
		ClientConfig:            c.clientConfig(c.Path),
		AdmissionReviewVersions: []string{"v1"},
		Rules:                   c.Rules,
		FailurePolicy:           &c.FailurePolicy,
		SideEffects:             &c.SideEffects,
		TimeoutSeconds:          new(int32(c.Timeout / time.Second)),
		MatchPolicy:             new(registrationv1.Equivalent),
		ReinvocationPolicy:      new(registrationv1.NeverReinvocationPolicy),
		NamespaceSelector:       cmp.Or(c.NamespaceSelector, &metav1.LabelSelector{}),
		ObjectSelector:          cmp.Or(c.ObjectSelector, &metav1.LabelSelector{}),
		MatchConditions:         slices.Concat(c.ownExclusions(), c.systemExclusions(), c.MatchConditions),
	}
	if c.Reinvoke {
		main.ReinvocationPolicy = new(registrationv1.IfNeededReinvocationPolicy)
	}
	entries := []registrationv1.MutatingWebhook{main}
	if c.Probe {
		entries = append(entries, c.probeEntry(main, c.probeLabels()))
	}
	return entries
}

// probeEntry matches only the creation of a Lease with these labels.
func (c Config) probeEntry(main registrationv1.MutatingWebhook, set labels.Set) registrationv1.MutatingWebhook {
	return registrationv1.MutatingWebhook{
		Name:                    c.Name + probeSuffix,
		ClientConfig:            c.clientConfig(c.probePath()),
		AdmissionReviewVersions: main.AdmissionReviewVersions,
		FailurePolicy:           new(registrationv1.Fail),
		SideEffects:             new(registrationv1.SideEffectClassNone),
		TimeoutSeconds:          main.TimeoutSeconds,
		ObjectSelector:          &metav1.LabelSelector{MatchLabels: set},
		Rules: []registrationv1.RuleWithOperations{{
			Operations: []registrationv1.OperationType{registrationv1.Create},
			Rule:       registrationv1.Rule{APIGroups: []string{coordinationv1.GroupName}, APIVersions: []string{"v1"}, Resources: []string{"leases"}},
		}},
	}
}

func (c Config) probePath() string { return strings.TrimSuffix(c.Path, "/") + "/probe" }

func (c Config) probeLabels() labels.Set {
	return labels.Set{"admission.kubekeep/probe": c.labelValue()}
}

func (c Config) labelValue() string { return replicasOf(c.Name, c.Validating) }

// replicasOf tells the two kinds of configuration apart, which may share a name.
func replicasOf(name string, validating bool) string {
	if validating {
		return labels.Value("validating." + name)
	}
	return labels.Value("mutating." + name)
}

func (c Config) clientConfig(path string) registrationv1.WebhookClientConfig {
	if c.URL != "" {
		return registrationv1.WebhookClientConfig{URL: new(strings.TrimSuffix(c.URL, "/") + (&url.URL{Path: path}).EscapedPath())}
	}
	return registrationv1.WebhookClientConfig{Service: &registrationv1.ServiceReference{Namespace: c.Namespace, Name: c.Service, Port: &c.Port, Path: &path}}
}

// server names what the API server calls: a Service's port, or a host.
func (c Config) server() string { return serverOf(c.clientConfig("/")) }

// hostOf takes the port off a server's name.
func hostOf(server string) string { return (&url.URL{Host: server}).Hostname() }

func pathOf(client registrationv1.WebhookClientConfig) string {
	if client.Service != nil {
		return ptr.Deref(client.Service.Path, "")
	}
	address, err := url.Parse(ptr.Deref(client.URL, ""))
	if err != nil {
		return ""
	}
	return address.Path
}

func serverOf(client registrationv1.WebhookClientConfig) string {
	if service := client.Service; service != nil {
		return fmt.Sprintf("%s.%s.svc:%d", service.Name, service.Namespace, ptr.Deref(service.Port, defaultPort))
	}
	address, err := url.Parse(ptr.Deref(client.URL, ""))
	if err != nil {
		return ""
	}
	return address.Host
}
