package admission

import (
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strings"
	"time"

	registrationv1 "k8s.io/api/admissionregistration/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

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
	main := registrationv1.MutatingWebhook{
		Name: c.Name + entrySuffix, ClientConfig: c.clientConfig(c.Path), AdmissionReviewVersions: []string{"v1"},
		Rules: c.Rules, FailurePolicy: &c.FailurePolicy, SideEffects: &c.SideEffects, TimeoutSeconds: new(int32(c.Timeout / time.Second)),
		NamespaceSelector: c.NamespaceSelector, ObjectSelector: c.ObjectSelector,
		MatchConditions: slices.Concat(c.exclusions(), c.MatchConditions),
	}
	if c.Reinvoke {
		main.ReinvocationPolicy = new(registrationv1.IfNeededReinvocationPolicy)
	}
	entries := []registrationv1.MutatingWebhook{*main.DeepCopy()}
	if c.Probe {
		entries = append(entries, registrationv1.MutatingWebhook{
			Name: c.Name + probeSuffix, ClientConfig: c.clientConfig(c.probePath()), AdmissionReviewVersions: main.AdmissionReviewVersions,
			FailurePolicy: new(registrationv1.Fail), SideEffects: new(registrationv1.SideEffectClassNone), TimeoutSeconds: main.TimeoutSeconds,
			ObjectSelector: &metav1.LabelSelector{MatchLabels: c.probeLabels()},
			Rules: []registrationv1.RuleWithOperations{{
				Operations: []registrationv1.OperationType{registrationv1.Create},
				Rule:       registrationv1.Rule{APIGroups: []string{coordinationv1.GroupName}, APIVersions: []string{"v1"}, Resources: []string{"leases"}},
			}},
		})
	}
	return entries
}

func (c Config) probePath() string { return strings.TrimSuffix(c.Path, "/") + "/probe" }

func (c Config) probeLabels() labels.Set {
	return labels.Set{"admission.kubekeep/probe": c.labelValue()}
}

// labelValue tells the two kinds of configuration apart, which may share a name.
func (c Config) labelValue() string {
	if c.Validating {
		return labels.Value("validating." + c.Name)
	}
	return labels.Value("mutating." + c.Name)
}

func (c Config) clientConfig(path string) registrationv1.WebhookClientConfig {
	if c.URL != "" {
		return registrationv1.WebhookClientConfig{URL: new(strings.TrimSuffix(c.URL, "/") + (&url.URL{Path: path}).EscapedPath())}
	}
	return registrationv1.WebhookClientConfig{Service: &registrationv1.ServiceReference{Namespace: c.Namespace, Name: c.Service, Port: &c.Port, Path: &path}}
}

// covers reports whether a rule may match the resource or its subresources.
func (c Config) covers(group, resource string) bool {
	return !c.ReviewOwnObjects && slices.ContainsFunc(c.Rules, func(rule registrationv1.RuleWithOperations) bool {
		return (slices.Contains(rule.APIGroups, group) || slices.Contains(rule.APIGroups, "*")) && slices.ContainsFunc(rule.Resources, func(r string) bool {
			r, _, _ = strings.Cut(r, "/")
			return r == resource || r == "*"
		})
	})
}

// exclusions keep the webhook from gating what it needs in order to start. Every
// text in them has been validated as a name or a label, and is quoted besides.
func (c Config) exclusions() (conditions []registrationv1.MatchCondition) {
	exclude := func(group, resource string, tests ...string) {
		if c.covers(group, resource) {
			tests = append([]string{fmt.Sprintf("request.resource.group == %q && request.resource.resource == %q", group, resource)}, tests...)
			conditions = append(conditions, registrationv1.MatchCondition{
				Name: "admission.kubekeep/spare-" + resource, Expression: "!(" + strings.Join(tests, " && ") + ")",
			})
		}
	}
	equals := func(field, value string) string {
		return fmt.Sprintf("has(request.%s) && request.%[1]s == %q", field, value)
	}
	exclude(coordinationv1.GroupName, "leases")
	here := equals("namespace", c.Namespace)
	// A Binding, by which the scheduler places a Pod, does not carry its labels.
	exclude("", "pods", here, fmt.Sprintf("(%s || %s)", equals("subResource", "binding"), labelled(c.OwnPods)))
	if c.Service != "" {
		exclude("", "serviceaccounts", here, equals("subResource", "token"))
		exclude("", "endpoints", here, equals("name", c.Service))
		exclude(discoveryv1.GroupName, "endpointslices", here, labelled(labels.Set{discoveryv1.LabelServiceName: c.Service}))
	}
	if certificates := c.Certificates; certificates != nil {
		exclude("", "secrets", equals("namespace", certificates.config.Namespace), equals("name", certificates.config.Secret))
	}
	return conditions
}

// labelled tests both versions of an object, so that an update cannot escape
// review by adding the labels.
func labelled(set labels.Set) string {
	tests := []string{"true"}
	for _, key := range slices.Sorted(maps.Keys(set)) {
		tests = append(tests, fmt.Sprintf("has(o.metadata) && has(o.metadata.labels) && %q in o.metadata.labels && o.metadata.labels[%[1]q] == %q", key, set[key]))
	}
	return fmt.Sprintf("[object, oldObject].all(o, o == null || %s)", strings.Join(tests, " && "))
}
