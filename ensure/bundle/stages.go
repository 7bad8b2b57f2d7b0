package bundle

import (
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/kubekeep/kubekeep/internal/kinds"
)

// tier is a class of kinds that are written or deleted together.
type tier int

const (
	namespaces tier = iota
	definitions
	// foundations are what admission looks up when the next tier is written: a
	// binding's role, a token's account, a claim's quota and class.
	foundations
	// aggregatedRoles go before the roles that they gather. Otherwise their
	// controller may apply the new rules just after the delete, which creates them anew.
	aggregatedRoles
	configuration
	workloads
	customResources
	apiServices
	webhooks
)

func tierOf(gvk schema.GroupVersionKind) tier {
	switch gk := gvk.GroupKind(); {
	case gk == kinds.Namespace:
		return namespaces
	case gk == kinds.CRD:
		return definitions
	case gk == kinds.APIService:
		return apiServices
	case gk.Group == kinds.AdmissionGroup:
		return webhooks
	case !kinds.BuiltIn(gvk):
		return customResources
	}
	switch gvk.Kind {
	case "ServiceAccount", "Role", "ClusterRole", "ResourceQuota", "LimitRange", "StorageClass", "PriorityClass", "RuntimeClass", "IngressClass":
		return foundations
	case "Deployment", "StatefulSet", "DaemonSet", "ReplicaSet", "ReplicationController", "Pod", "Job", "CronJob", "HorizontalPodAutoscaler", "Ingress":
		return workloads
	}
	return configuration
}

// writeOrder has webhooks last, as one that fails closed would refuse the
// objects that its own backend needs.
func writeOrder() [][]tier {
	return [][]tier{{namespaces, definitions}, {foundations, aggregatedRoles}, {configuration}, {workloads, customResources}, {apiServices, webhooks}}
}

// deleteOrder has custom resources, and with their CRDs other people's, go while
// the operator that finalizes them still runs.
func deleteOrder() []tier {
	return []tier{webhooks, customResources, definitions, apiServices, workloads, configuration, aggregatedRoles, foundations, namespaces}
}

// inTiers returns the members of these tiers, one tier after another.
func inTiers(members []*member, tiers ...tier) (found []*member) {
	for _, t := range tiers {
		found = append(found, filter(members, func(m *member) bool { return m.tier == t })...)
	}
	return found
}
