package quirks

import (
	"slices"
	"strings"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/kubekeep/kubekeep/internal/kinds"
	"github.com/kubekeep/kubekeep/internal/tree"
)

// The functions that the table names.

func always(_, _ any) bool { return true }

func isDropped(source, _ any) bool { return tree.IsEmpty(source) }

func isGiven(source, _ any) bool { return !tree.IsEmpty(source) }

func becomes(value string) func(source, _ any) bool {
	return func(source, _ any) bool { return source == value }
}

func pullPolicyDiffers(image, policy any) bool {
	return isLatest(image) != (policy == string(corev1.PullAlways))
}

func policyTypesDiffer(egress, types any) bool {
	return tree.IsEmpty(egress) == slices.Contains(tree.List(types), "Egress")
}

// isLatest reports whether the server defaults the image's pull policy to Always.
func isLatest(image any) bool {
	text, _ := image.(string)
	name, _, hasDigest := strings.Cut(text, "@")
	_, tag, hasTag := strings.Cut(name[strings.LastIndex(name, "/")+1:], ":")
	return tag == "latest" || (!hasTag && !hasDigest)
}

func isExternalNameOrHeadless(content map[string]any) bool {
	spec := tree.Map(content["spec"])
	headless := spec["clusterIP"] == corev1.ClusterIPNone || slices.Contains(tree.List(spec["clusterIPs"]), any(corev1.ClusterIPNone))
	return spec["type"] == string(corev1.ServiceTypeExternalName) || headless
}

// needsNoFamily reports whether a Service has neither an address nor Pods of its own.
// A headless one then gets both IP families, whatever the cluster has.
func needsNoFamily(content map[string]any) bool {
	spec := tree.Map(content["spec"])
	hasPods := spec["type"] != string(corev1.ServiceTypeExternalName) && !tree.IsEmpty(spec["selector"])
	return isExternalNameOrHeadless(content) && !hasPods
}

// own returns a top-level field of a body as a map that may be changed.
func own(content map[string]any, field string) map[string]any {
	if value, ok := content[field]; ok {
		content[field] = tree.Clone(value)
	}
	return tree.Map(content[field])
}

func foldStringData(content map[string]any) {
	if content["stringData"] == nil {
		return
	}
	own(content, "data")
	for key, value := range tree.Map(content["stringData"]) {
		text, _ := value.(string)
		tree.EnsureMap(content, "data")[key] = []byte(text)
	}
	delete(content, "stringData")
}

// Aggregates reports whether the body is a ClusterRole whose rules a controller sets.
func Aggregates(gk schema.GroupKind, content map[string]any) bool {
	return gk == kinds.ClusterRole && content["aggregationRule"] != nil
}

func dropAggregatedRules(content map[string]any) {
	if Aggregates(kinds.ClusterRole, content) {
		delete(content, "rules")
	}
}

func dropBlankRoleGroup(content map[string]any) {
	if tree.Map(content["roleRef"])["apiGroup"] == "" {
		delete(own(content, "roleRef"), "apiGroup")
	}
}

func dropClaimStatus(content map[string]any) {
	hasStatus := func(claim any) bool { return tree.Map(claim)["status"] != nil }
	if !slices.ContainsFunc(tree.List(tree.Map(content["spec"])["volumeClaimTemplates"]), hasStatus) {
		return
	}
	for _, claim := range tree.List(own(content, "spec")["volumeClaimTemplates"]) {
		delete(tree.Map(claim), "status")
	}
}

// dropJobSelector removes the selector and the labels that hold another Job's UID and name.
func dropJobSelector(content map[string]any) {
	const legacyUID, legacyName = "controller-uid", "job-name"
	spec := tree.Map(content["spec"])
	selected := tree.Map(tree.Map(spec["selector"])["matchLabels"])
	if spec["manualSelector"] == true || (selected[batchv1.ControllerUidLabel] == nil && selected[legacyUID] == nil) {
		return
	}
	spec = own(content, "spec")
	delete(spec, "selector")
	for _, metadata := range []map[string]any{own(content, "metadata"), tree.Map(tree.Map(spec["template"])["metadata"])} {
		for _, key := range []string{batchv1.ControllerUidLabel, batchv1.JobNameLabel, legacyUID, legacyName} {
			delete(tree.Map(metadata["labels"]), key)
		}
		if len(tree.Map(metadata["labels"])) == 0 {
			delete(metadata, "labels")
		}
	}
}
