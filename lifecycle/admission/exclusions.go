package admission

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	registrationv1 "k8s.io/api/admissionregistration/v1"
	authenticationv1 "k8s.io/api/authentication/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/kubekeep/kubekeep/labels"
)

// Exclusions are match conditions, in CEL. Every text in them has been validated as a name
// or a label, and is quoted besides.

// spare returns the condition that leaves out the requests which pass all the tests.
func spare(name string, tests ...string) registrationv1.MatchCondition {
	return registrationv1.MatchCondition{Name: "admission.kubekeep/spare-" + name, Expression: "!(" + strings.Join(tests, " && ") + ")"}
}

func isResource(group, resource string) string {
	return fmt.Sprintf("request.resource.group == %q && request.resource.resource == %q", group, resource)
}

func equals(field, value string) string {
	return fmt.Sprintf("has(request.%s) && request.%[1]s == %q", field, value)
}

// labelled tests both versions of an object, so that an update cannot escape
// review by adding the labels.
func labelled(set labels.Set) string {
	var tests []string
	for _, key := range slices.Sorted(maps.Keys(set)) {
		tests = append(tests, fmt.Sprintf("has(o.metadata) && has(o.metadata.labels) && %q in o.metadata.labels && o.metadata.labels[%[1]q] == %q", key, set[key]))
	}
	return fmt.Sprintf("[object, oldObject].all(o, o == null || (%s))", strings.Join(tests, " && "))
}

// hasRule reports whether a rule has one of the groups, and one of the resources or their
// subresources.
func (c Config) hasRule(groups, resources []string) bool {
	isGroup := func(group string) bool { return slices.Contains(groups, group) }
	isResource := func(resource string) bool {
		resource, _, _ = strings.Cut(resource, "/")
		return slices.Contains(resources, resource)
	}
	return slices.ContainsFunc(c.Rules, func(rule registrationv1.RuleWithOperations) bool {
		return slices.ContainsFunc(rule.APIGroups, isGroup) && slices.ContainsFunc(rule.Resources, isResource)
	})
}

// covers reports whether a rule may match the resource, by name or by a wildcard.
func (c Config) covers(group, resource string) bool {
	return c.hasRule([]string{group, "*"}, []string{resource, "*"})
}

// ownExclusions keep the webhook from gating what it needs in order to start, and the
// deletion of its namespace, which comes after it has stopped.
func (c Config) ownExclusions() (conditions []registrationv1.MatchCondition) {
	if c.ReviewOwnObjects {
		return nil
	}
	exclude := func(group, resource string, tests ...string) {
		if c.covers(group, resource) {
			conditions = append(conditions, spare(resource, append([]string{isResource(group, resource)}, tests...)...))
		}
	}
	here := equals("namespace", c.Namespace)
	exclude(coordinationv1.GroupName, "leases")
	if len(c.OwnPods) > 0 { // a Binding, by which the scheduler places a Pod, does not carry its labels
		exclude("", "pods", here, fmt.Sprintf("(%s || %s)", equals("subResource", "binding"), labelled(c.OwnPods)))
	}
	if c.Service != "" {
		exclude("", "serviceaccounts", here, equals("subResource", "token"))
		exclude("", "endpoints", here, equals("name", c.Service))
		exclude(discoveryv1.GroupName, "endpointslices", here, labelled(labels.Set{discoveryv1.LabelServiceName: c.Service}))
	}
	if certificates := c.Certificates; certificates != nil {
		exclude("", "secrets", equals("namespace", certificates.config.Namespace), equals("name", certificates.config.Secret))
	}
	if c.FailurePolicy == registrationv1.Fail && c.mayBlockNamespaceDeletion() {
		conditions = append(conditions, spare("namespace-deletion", here, byNamespaceController))
	}
	return conditions
}

// byNamespaceController also accepts the one account that all controllers share in some clusters.
const byNamespaceController = `has(request.userInfo.username) && (request.userInfo.username == "system:serviceaccount:kube-system:namespace-controller" || ` +
	`(request.userInfo.username == "system:kube-controller-manager" && (request.operation == "DELETE" || request.resource.resource == "namespaces")))`

func (c Config) mayBlockNamespaceDeletion() bool {
	return c.covers("", "namespaces") || slices.ContainsFunc(c.Rules, func(rule registrationv1.RuleWithOperations) bool {
		return slices.Contains(rule.Operations, registrationv1.Delete) || slices.Contains(rule.Operations, registrationv1.OperationAll)
	})
}

// systemExclusions keep a webhook that fails closed from taking the cluster down with it.
// What the caller has named is reviewed all the same.
func (c Config) systemExclusions() (conditions []registrationv1.MatchCondition) {
	if c.ReviewSystemObjects || c.FailurePolicy != registrationv1.Fail {
		return nil
	}
	if !c.selectsByName(metav1.NamespaceSystem) {
		conditions = append(conditions, spare(metav1.NamespaceSystem, equals("namespace", metav1.NamespaceSystem)))
	}
	for _, needed := range []schema.GroupResource{
		{Resource: "nodes"},
		{Group: "storage.k8s.io", Resource: "csinodes"}, // a kubelet is not ready without one
		{Group: authenticationv1.GroupName, Resource: "tokenreviews"},
		{Group: authenticationv1.GroupName, Resource: "selfsubjectreviews"},
		{Group: authorizationv1.GroupName, Resource: "subjectaccessreviews"},
		{Group: authorizationv1.GroupName, Resource: "localsubjectaccessreviews"},
		{Group: authorizationv1.GroupName, Resource: "selfsubjectaccessreviews"},
		{Group: authorizationv1.GroupName, Resource: "selfsubjectrulesreviews"},
	} {
		named := c.hasRule([]string{needed.Group, "*"}, []string{needed.Resource})
		if c.covers(needed.Group, needed.Resource) && !named {
			conditions = append(conditions, spare(needed.Resource, isResource(needed.Group, needed.Resource)))
		}
	}
	return conditions
}

// selectsByName reports whether NamespaceSelector asks for this very namespace.
func (c Config) selectsByName(namespace string) bool {
	if c.NamespaceSelector == nil {
		return false
	}
	lists := func(e metav1.LabelSelectorRequirement) bool {
		return e.Key == corev1.LabelMetadataName && e.Operator == metav1.LabelSelectorOpIn && slices.Contains(e.Values, namespace)
	}
	return c.NamespaceSelector.MatchLabels[corev1.LabelMetadataName] == namespace || slices.ContainsFunc(c.NamespaceSelector.MatchExpressions, lists)
}
