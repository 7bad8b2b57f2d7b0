package quirks

import (
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/kubekeep/kubekeep/internal/kinds"
)

// ConfigRef names a ConfigMap or a Secret in a Pod's own namespace.
type ConfigRef struct {
	Kind schema.GroupKind
	Name string
}

// ReferencedConfig returns what a pod spec mounts or takes into its environment.
func ReferencedConfig(podSpec map[string]any) (refs []ConfigRef) {
	add := func(kind schema.GroupKind, patterns ...string) {
		for _, pattern := range patterns {
			for _, path := range Expand(podSpec, pattern) {
				value, _ := path.Get(podSpec)
				name, _ := value.(string)
				refs = append(refs, ConfigRef{kind, name})
			}
		}
	}
	add(kinds.ConfigMap, under("volumes.*.", "configMap.name", "projected.sources.*.configMap.name")...)
	add(kinds.Secret, under("volumes.*.", "secret.secretName", "projected.sources.*.secret.name", "csi.nodePublishSecretRef.name")...)
	for _, list := range []string{"containers.*.", "initContainers.*."} {
		add(kinds.ConfigMap, under(list, "envFrom.*.configMapRef.name", "env.*.valueFrom.configMapKeyRef.name")...)
		add(kinds.Secret, under(list, "envFrom.*.secretRef.name", "env.*.valueFrom.secretKeyRef.name")...)
	}
	return refs
}
