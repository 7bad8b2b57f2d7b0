package quirks

import (
	"slices"
	"strings"
	"sync"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/kubekeep/kubekeep/internal/kinds"
)

var table = sync.OnceValue(func() map[schema.GroupKind]*Kind {
	const template = "spec.template.spec."
	webhooks := Kind{certificates: []string{"webhooks.*.clientConfig.caBundle"}, SharedSelectors: []string{"webhooks.*.namespaceSelector"}}
	binding := Kind{rewrite: dropBlankRoleGroup, blanks: []string{"subjects.*.apiGroup"}}
	device := func(spec string) []string {
		return under(spec+"devices.requests.*.",
			"exactly.allocationMode", "exactly.count", "exactly.tolerations.*.operator",
			"firstAvailable.*.allocationMode", "firstAvailable.*.count", "firstAvailable.*.tolerations.*.operator")
	}
	entries := map[string]Kind{
		"Pod":                   pod(),
		"PodTemplate":           withPod("template.spec.", Kind{}),
		"ReplicationController": withPod(template, Kind{blanks: []string{"spec.selector"}}),
		"ReplicaSet.apps":       withPod(template, Kind{}),
		"Deployment.apps": withPod(template, Kind{
			blanks:  []string{"spec.strategy.type"},
			Derived: []Derived{{In: "spec.strategy", Field: "rollingUpdate", Source: "type", Stale: becomes("Recreate")}},
		}),
		"DaemonSet.apps": withPod(template, Kind{
			blanks:  []string{"spec.updateStrategy.type"},
			Derived: []Derived{{In: "spec.updateStrategy", Field: "rollingUpdate", Source: "type", Stale: becomes("OnDelete")}},
		}),
		"StatefulSet.apps": withPod(template, Kind{
			rewrite: dropClaimStatus,
			blanks: under("spec.", "podManagementPolicy", "updateStrategy.type",
				"persistentVolumeClaimRetentionPolicy.whenDeleted", "persistentVolumeClaimRetentionPolicy.whenScaled"),
			ignored:      under("spec.volumeClaimTemplates.*.", "apiVersion", "kind"),
			Derived:      []Derived{{In: "spec.updateStrategy", Field: "rollingUpdate", Source: "type", Stale: isGiven}},
			AdoptsPodsBy: []string{"spec.selector", "spec.serviceName"},
		}),
		"Job.batch": withPod(template, Kind{unexport: dropJobSelector, blanks: []string{"spec.podFailurePolicy.rules.*.onPodConditions.*.status"}}),
		"CronJob.batch": withPod("spec.jobTemplate."+template, Kind{
			blanks: []string{"spec.concurrencyPolicy", "spec.jobTemplate.spec.podFailurePolicy.rules.*.onPodConditions.*.status"},
		}),
		"Service": {
			blanks: under("spec.", "type", "clusterIP", "clusterIPs", "ipFamilies", "sessionAffinity", "externalTrafficPolicy",
				"healthCheckNodePort", "ports.*.protocol", "ports.*.targetPort", "ports.*.nodePort"),
			Derived: []Derived{{In: "spec", Field: "internalTrafficPolicy", Source: "type", Stale: becomes("ExternalName")}},
			Sticky: []Sticky{
				{Path: "spec.clusterIP", Value: corev1.ClusterIPNone, Unless: isExternalNameOrHeadless},
				{Path: "spec.ipFamilyPolicy", Default: string(corev1.IPFamilyPolicySingleStack), Unless: needsNoFamily, Implied: needsNoFamily},
			},
			Exclusive: under("spec.", "clusterIP", "clusterIPs", "healthCheckNodePort", "ports.*.nodePort"),
		},
		"Endpoints":                           {blanks: []string{"subsets.*.ports.*.protocol"}},
		"Secret":                              {rewrite: foldStringData, blanks: []string{"type"}, Folded: map[string]string{"stringData": "data"}},
		"Namespace":                           {ignored: []string{"spec.finalizers"}},
		"LimitRange":                          {completed: []string{"default", "defaultRequest"}},
		"PersistentVolumeClaim":               {blanks: []string{"spec.volumeName"}},
		"PersistentVolume":                    {blanks: append(volumeBlanks("spec."), "spec.persistentVolumeReclaimPolicy", "spec.claimRef")},
		"HorizontalPodAutoscaler.autoscaling": {blanks: []string{"spec.metrics"}},
		"NetworkPolicy.networking.k8s.io": {
			blanks:  []string{"spec.policyTypes"},
			Derived: []Derived{{In: "spec", Field: "policyTypes", Source: "egress", Stale: policyTypesDiffer}},
		},
		"CSIDriver.storage.k8s.io":                {blanks: []string{"spec.volumeLifecycleModes"}},
		"FlowSchema.flowcontrol.apiserver.k8s.io": {blanks: []string{"spec.matchingPrecedence"}},
		"PriorityLevelConfiguration.flowcontrol.apiserver.k8s.io": {
			blanks: under("spec.limited.limitResponse.queuing.", "handSize", "queues", "queueLengthLimit"),
		},
		"ResourceClaim.resource.k8s.io":                          {blanks: device("spec.")},
		"ResourceClaimTemplate.resource.k8s.io":                  {blanks: device("spec.spec.")},
		"RoleBinding." + kinds.RBACGroup:                         binding,
		"ClusterRoleBinding." + kinds.RBACGroup:                  binding,
		"ClusterRole." + kinds.RBACGroup:                         {rewrite: dropAggregatedRules},
		"MutatingWebhookConfiguration." + kinds.AdmissionGroup:   webhooks,
		"ValidatingWebhookConfiguration." + kinds.AdmissionGroup: webhooks,
		kinds.APIService.String():                                {certificates: []string{"spec.caBundle"}, omitted: extensionOmits()},
		kinds.CRD.String(): {
			blanks:       under("spec.names.", "singular", "listKind"),
			certificates: []string{"spec.conversion.webhook.clientConfig.caBundle"},
			omitted:      extensionOmits(),
		},
	}
	byKind := make(map[schema.GroupKind]*Kind, len(entries))
	for name, kind := range entries {
		kind.drops = compileDrops(kind)
		byKind[schema.ParseGroupKind(name)] = &kind
	}
	return byKind
})

func under(prefix string, paths ...string) []string {
	prefixed := make([]string, len(paths))
	for i, path := range paths {
		prefixed[i] = prefix + path
	}
	return prefixed
}

// withPod adds the entries of the pod spec at this prefix.
func withPod(spec string, kind Kind) Kind {
	kind.blanks = slices.Concat(kind.blanks, under(spec, "dnsPolicy", "restartPolicy", "schedulerName"), volumeBlanks(spec+"volumes.*."))
	kind.blanks = append(kind.blanks, under(spec+"volumes.*.",
		"image.pullPolicy", "downwardAPI.items.*.fieldRef.apiVersion", "projected.sources.*.downwardAPI.items.*.fieldRef.apiVersion")...)
	in := strings.TrimSuffix(spec, ".")
	kind.Derived = append(kind.Derived,
		Derived{In: in, Field: "serviceAccount", Source: "serviceAccountName", Stale: isDropped, Alias: true},
		Derived{In: in, Field: "serviceAccountName", Source: "serviceAccount", Stale: always, Alias: true},
		Derived{In: spec + "volumes.*.image", Field: "pullPolicy", Source: "reference", Stale: pullPolicyDiffers})
	for _, list := range []string{"containers", "initContainers"} {
		container := spec + list + ".*."
		kind.blanks = append(kind.blanks, under(container, "imagePullPolicy", "terminationMessagePath", "terminationMessagePolicy",
			"ports.*.protocol", "env.*.valueFrom.fieldRef.apiVersion")...)
		for _, probe := range []string{"livenessProbe.", "readinessProbe.", "startupProbe."} {
			kind.blanks = append(kind.blanks, under(container+probe,
				"timeoutSeconds", "periodSeconds", "successThreshold", "failureThreshold", "httpGet.path", "httpGet.scheme")...)
		}
		for _, hook := range []string{"lifecycle.postStart.", "lifecycle.preStop."} {
			kind.blanks = append(kind.blanks, under(container+hook, "httpGet.path", "httpGet.scheme")...)
		}
		kind.Derived = append(kind.Derived, Derived{In: spec + list + ".*", Field: "imagePullPolicy", Source: "image", Stale: pullPolicyDiffers})
	}
	return kind
}

// pod keeps its pull policies, which are immutable while its images are not.
func pod() Kind {
	kind := withPod("spec.", Kind{blanks: under("spec.", "nodeName", "serviceAccountName", "priorityClassName")})
	kind.Derived = slices.DeleteFunc(kind.Derived, func(rule Derived) bool { return !rule.Alias })
	return kind
}

func volumeBlanks(source string) []string {
	return under(source, "rbd.pool", "rbd.user", "rbd.keyring", "iscsi.iscsiInterface", "scaleIO.storageMode", "scaleIO.fsType")
}

// extensionOmits are the omitempty fields of CRDs and APIServices.
func extensionOmits() []string {
	return []string{
		"preserveUnknownFields", "deprecated", "nullable", "uniqueItems", "exclusiveMinimum", "exclusiveMaximum",
		"x-kubernetes-embedded-resource", "x-kubernetes-int-or-string", "insecureSkipTLSVerify", "priority",
		"description", "title", "format", "pattern", "type", "message", "messageExpression", "fieldPath",
		"required", "enum", "properties", "allOf", "anyOf", "oneOf", "x-kubernetes-list-map-keys", "x-kubernetes-validations",
		"additionalPrinterColumns", "selectableFields", "shortNames", "categories", "labels", "annotations",
	}
}
