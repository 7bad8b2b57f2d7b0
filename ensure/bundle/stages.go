package bundle

import (
	"slices"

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

// writeOrder is that within a wave. It has webhooks last, as one that fails closed would
// refuse the objects that its own backend needs.
func writeOrder() [][]tier {
	return [][]tier{{namespaces, definitions}, {foundations, aggregatedRoles}, {configuration}, {workloads, customResources}, {apiServices, webhooks}}
}

// comesFirst is true of the tiers that belong to no wave.
func (t tier) comesFirst() bool { return t == namespaces || t == definitions }

// stage is a tier of one wave.
type stage struct {
	wave wave
	tier tier
}

func (s stage) has(m *member) bool {
	return m.tier == s.tier && (m.tier.comesFirst() || m.wave == s.wave)
}

// deleteOrder goes through the waves backwards. It has custom resources, and with their
// CRDs other people's, go while the operator that finalizes them still runs.
func deleteOrder(members []*member) (order []stage) {
	waves := atLeastOneWave(members)
	ofDefinitions := waveOfDefinitions(members, waves[len(waves)-1])
	for _, w := range slices.Backward(waves) {
		for _, t := range []tier{webhooks, customResources, definitions, apiServices, workloads, configuration, aggregatedRoles, foundations} {
			if t != definitions || w == ofDefinitions {
				order = append(order, stage{w, t})
			}
		}
	}
	return append(order, stage{waves[0], namespaces})
}

// waveOfDefinitions returns the wave with which the CRDs are deleted: the one that deletes
// the last custom resources. With none, they go with the wave that is deleted first.
func waveOfDefinitions(members []*member, deletedFirst wave) wave {
	withResources := wavesOf(inTiers(members, customResources))
	if len(withResources) == 0 {
		return deletedFirst
	}
	return withResources[0]
}

// inTiers returns the members of these tiers, one tier after another.
func inTiers(members []*member, tiers ...tier) (found []*member) {
	for _, t := range tiers {
		found = append(found, filter(members, func(m *member) bool { return m.tier == t })...)
	}
	return found
}
