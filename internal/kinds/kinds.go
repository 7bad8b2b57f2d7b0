// Package kinds holds what is known about Kubernetes' own kinds without asking
// a server.
package kinds

import (
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/kubernetes/scheme"

	"github.com/kubekeep/kubekeep/internal/tree"
)

// Kinds that get special treatment.
var (
	Secret             = schema.GroupKind{Kind: "Secret"}
	ConfigMap          = schema.GroupKind{Kind: "ConfigMap"}
	Namespace          = schema.GroupKind{Kind: "Namespace"}
	Pod                = schema.GroupKind{Kind: "Pod"}
	Volume             = schema.GroupKind{Kind: "PersistentVolume"}
	VolumeClaim        = schema.GroupKind{Kind: "PersistentVolumeClaim"}
	Service            = schema.GroupKind{Kind: "Service"}
	Deployment         = schema.GroupKind{Group: "apps", Kind: "Deployment"}
	DaemonSet          = schema.GroupKind{Group: "apps", Kind: "DaemonSet"}
	StatefulSet        = schema.GroupKind{Group: "apps", Kind: "StatefulSet"}
	Job                = schema.GroupKind{Group: "batch", Kind: "Job"}
	CRD                = schema.GroupKind{Group: "apiextensions.k8s.io", Kind: "CustomResourceDefinition"}
	APIService         = schema.GroupKind{Group: "apiregistration.k8s.io", Kind: "APIService"}
	ClusterRoleBinding = schema.GroupKind{Group: RBACGroup, Kind: "ClusterRoleBinding"}
	ClusterRole        = schema.GroupKind{Group: RBACGroup, Kind: "ClusterRole"}
)

// AdmissionGroup is the API group of webhook configurations and admission policies.
const AdmissionGroup = "admissionregistration.k8s.io"

// RBACGroup is the API group of roles and their bindings.
const RBACGroup = "rbac.authorization.k8s.io"

var clusterScoped = map[string][]string{
	"": {"ComponentStatus", "Namespace", "Node", "PersistentVolume"},
	AdmissionGroup: {
		"MutatingAdmissionPolicy", "MutatingAdmissionPolicyBinding", "MutatingWebhookConfiguration",
		"ValidatingAdmissionPolicy", "ValidatingAdmissionPolicyBinding", "ValidatingWebhookConfiguration",
	},
	CRD.Group:                      {CRD.Kind},
	APIService.Group:               {APIService.Kind},
	"authentication.k8s.io":        {"SelfSubjectReview", "TokenReview"},
	"authorization.k8s.io":         {"SelfSubjectAccessReview", "SelfSubjectRulesReview", "SubjectAccessReview"},
	"certificates.k8s.io":          {"CertificateSigningRequest", "ClusterTrustBundle"},
	"flowcontrol.apiserver.k8s.io": {"FlowSchema", "PriorityLevelConfiguration"},
	"internal.apiserver.k8s.io":    {"StorageVersion"},
	"networking.k8s.io":            {"IPAddress", "IngressClass", "ServiceCIDR"},
	"node.k8s.io":                  {"RuntimeClass"},
	RBACGroup:                      {"ClusterRole", "ClusterRoleBinding"},
	"resource.k8s.io":              {"DeviceClass", "DeviceTaintRule", "ResourcePoolStatusRequest", "ResourceSlice"},
	"scheduling.k8s.io":            {"PriorityClass"},
	"storage.k8s.io":               {"CSIDriver", "CSINode", "StorageClass", "VolumeAttachment", "VolumeAttributesClass"},
	"storagemigration.k8s.io":      {"StorageVersionMigration"},
}

var namespaced = map[string][]string{
	"": {
		"ConfigMap", "Endpoints", "Event", "LimitRange", "PersistentVolumeClaim", "Pod", "PodTemplate",
		"ReplicationController", "ResourceQuota", "Secret", "Service", "ServiceAccount",
	},
	"apps":                {"ControllerRevision", "DaemonSet", "Deployment", "ReplicaSet", "StatefulSet"},
	"autoscaling":         {"HorizontalPodAutoscaler"},
	"batch":               {"CronJob", "Job"},
	"certificates.k8s.io": {"PodCertificateRequest"},
	"coordination.k8s.io": {"Lease", "LeaseCandidate"},
	"discovery.k8s.io":    {"EndpointSlice"},
	"events.k8s.io":       {"Event"},
	"extensions":          {"DaemonSet", "Deployment", "Ingress", "NetworkPolicy", "ReplicaSet"},
	"lifecycle.k8s.io":    {"Eviction", "EvictionRequest"},
	"networking.k8s.io":   {"Ingress", "NetworkPolicy"},
	"policy":              {"PodDisruptionBudget"},
	RBACGroup:             {"Role", "RoleBinding"},
	"resource.k8s.io":     {"ResourceClaim", "ResourceClaimTemplate"},
	"scheduling.k8s.io":   {"CompositePodGroup", "PodGroup", "Workload"},
	"storage.k8s.io":      {"CSIStorageCapacity"},
}

// served says how a built-in kind is served, in any version.
type served struct {
	plural string
	scope  meta.RESTScope
}

// builtIn has each kind of the two lists above.
var builtIn = func() map[schema.GroupKind]served {
	all := map[schema.GroupKind]served{}
	add := func(byGroup map[string][]string, scope meta.RESTScope) {
		for group, names := range byGroup {
			for _, name := range names {
				gvk := schema.GroupVersionKind{Group: group, Kind: name}
				all[gvk.GroupKind()] = served{Guess(gvk, scope).Resource.Resource, scope}
			}
		}
	}
	add(clusterScoped, meta.RESTScopeRoot)
	add(namespaced, meta.RESTScopeNamespace)
	return all
}()

// Mapping returns that of a built-in kind.
func Mapping(gvk schema.GroupVersionKind) meta.RESTMapping {
	kind := builtIn[gvk.GroupKind()]
	return meta.RESTMapping{Resource: gvk.GroupVersion().WithResource(kind.plural), GroupVersionKind: gvk, Scope: kind.scope}
}

// BuiltIn reports whether kube-apiserver itself defines the kind, and its scope is
// known here. Any other kind in client-go's scheme, whether a program's own or one
// of a newer client-go, is treated as a custom resource: the server is asked.
func BuiltIn(gvk schema.GroupVersionKind) bool {
	gk := gvk.GroupKind()
	if gk == CRD || gk == APIService {
		return true
	}
	_, listed := builtIn[gk]
	return listed && scheme.Scheme.Recognizes(gvk)
}

// Listable returns every version of the built-in kinds that have a list type.
func Listable() []schema.GroupVersionKind {
	listable := []schema.GroupVersionKind{CRD.WithVersion("v1"), APIService.WithVersion("v1")}
	for gvk := range scheme.Scheme.AllKnownTypes() {
		if BuiltIn(gvk) && scheme.Scheme.Recognizes(gvk.GroupVersion().WithKind(gvk.Kind+"List")) {
			listable = append(listable, gvk)
		}
	}
	return listable
}

// ClusterScoped reports whether gk is a built-in kind that has no namespace.
func ClusterScoped(gk schema.GroupKind) bool {
	return builtIn[gk].scope == meta.RESTScopeRoot
}

// HasDNSName reports whether the kind's names are known to be DNS subdomains or
// stricter. Roles, for one, may have colons.
func HasDNSName(gvk schema.GroupVersionKind) bool {
	switch gvk.Group {
	case "":
		return gvk.Kind != "Event"
	case "apps", "batch", "autoscaling":
		return true
	}
	return false
}

// Describe names an object the way that every error and report does.
func Describe(kind, namespace, name string) string {
	if namespace != "" {
		name = namespace + "/" + name
	}
	return kind + " " + name
}

// Defined returns the kinds that a CustomResourceDefinition serves.
func Defined(crd map[string]any) (mappings []meta.RESTMapping) {
	text := func(path ...string) string {
		value, _, _ := unstructured.NestedString(crd, path...)
		return value
	}
	scope := meta.RESTScopeNamespace
	if text("spec", "scope") == "Cluster" {
		scope = meta.RESTScopeRoot
	}
	for _, version := range tree.List(tree.Map(crd["spec"])["versions"]) {
		if tree.Map(version)["served"] == true {
			name, _ := tree.Map(version)["name"].(string)
			gv := schema.GroupVersion{Group: text("spec", "group"), Version: name}
			mappings = append(mappings, meta.RESTMapping{
				Resource: gv.WithResource(text("spec", "names", "plural")), GroupVersionKind: gv.WithKind(text("spec", "names", "kind")), Scope: scope,
			})
		}
	}
	return mappings
}

// Guess maps a kind to the lower-case plural of its name, as holds for every
// built-in one.
func Guess(gvk schema.GroupVersionKind, scope meta.RESTScope) meta.RESTMapping {
	plural, _ := meta.UnsafeGuessKindToResource(gvk)
	return meta.RESTMapping{Resource: plural, GroupVersionKind: gvk, Scope: scope}
}

// Scope returns the REST scope of that name.
func Scope(hasNamespace bool) meta.RESTScope {
	if hasNamespace {
		return meta.RESTScopeNamespace
	}
	return meta.RESTScopeRoot
}
