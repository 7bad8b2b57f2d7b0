package quirks

import (
	"encoding/base64"
	"regexp"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/kubekeep/kubekeep/internal/kinds"
	"github.com/kubekeep/kubekeep/internal/tree"
)

// What holds for every kind, or for any custom one.

// IsBookkeeping reports whether a tool or a controller keeps this annotation about an object.
func IsBookkeeping(key string) bool {
	return key == corev1.LastAppliedConfigAnnotation || key == "deployment.kubernetes.io/revision" || key == appsv1.DeprecatedTemplateGeneration
}

// IsSelector reports whether a field of this name selects everything when it is empty.
func IsSelector(name string) bool { return name == "selector" || strings.HasSuffix(name, "Selector") }

// LooksLikeAMap reports whether a field with no Go type is, by its name, a map and
// so gets no defaults.
func LooksLikeAMap(name string) bool {
	return IsSelector(name) || name == "annotations" || strings.HasSuffix(strings.ToLower(name), "labels")
}

// CleanCustom returns a custom resource without the null creationTimestamp that Go
// programs put into embedded objects, and where those were. Most schemas drop it, but
// count it as a change.
func CleanCustom(content map[string]any) (_ map[string]any, nulls []tree.Path) {
	tree.Walk(content, func(path tree.Path, value any) {
		last := len(path) - 1
		if value == nil && last > 0 && path[last].Key == "creationTimestamp" && path[last-1].Key == "metadata" {
			nulls = append(nulls, slices.Clone(path))
		}
	})
	if len(nulls) > 0 {
		content = tree.Clone(content)
	}
	for _, path := range nulls {
		path.Remove(content)
	}
	return content, nulls
}

// HoldsData reports whether deleting live destroys data that no manifest can
// bring back. Of a StatefulSet it needs more than the metadata.
func HoldsData(gvk schema.GroupVersionKind, live runtime.Object) bool {
	switch gvk.GroupKind() {
	case kinds.Namespace, kinds.CRD, kinds.Volume, kinds.VolumeClaim:
		return true
	case kinds.StatefulSet:
		spec, err := tree.ObservedField(live, "spec")
		return err != nil || tree.Map(tree.Map(spec)["persistentVolumeClaimRetentionPolicy"])["whenDeleted"] == "Delete"
	}
	return false
}

// DataBytes returns the size of a ConfigMap's or a Secret's values, which the server
// limits alike.
func DataBytes(gk schema.GroupKind, content map[string]any) (size int) {
	if gk != kinds.Secret && gk != kinds.ConfigMap {
		return 0
	}
	for _, name := range []string{"data", "binaryData"} {
		inBase64 := gk == kinds.Secret || name == "binaryData"
		for _, value := range tree.Map(content[name]) {
			if text, ok := value.(string); ok && inBase64 {
				value, _ = base64.StdEncoding.DecodeString(text) // its type has been checked
			}
			size += tree.TextBytes(value)
		}
	}
	return size
}

// IsForeignExpression reports whether a managed cluster might have added this
// expression to a shared selector, to exclude its own namespaces.
func IsForeignExpression(expression any) bool {
	operator := tree.Map(expression)["operator"]
	return operator == string(metav1.LabelSelectorOpNotIn) || operator == string(metav1.LabelSelectorOpDoesNotExist)
}

// immutableText matches the server's ways of saying that a field cannot change; there
// is no cause type for it. A message may quote the value first, so only its end counts.
var immutableText = regexp.MustCompile(`(?i)(` + strings.Join([]string{
	`immutable[^"]*`,
	`cannot change roleRef`,
	`(once set|once created)\.?`,
	`(may not|cannot|can not|can't) be (changed|modified|updated)[^"]*`,
	`failed rule: (self(\.\w+)* ?== ?oldSelf|oldSelf(\.\w+)* ?== ?self)(\.\w+)*`,
	`item may not be (added|removed)`,
}, "|") + `)$|^Forbidden: (updates to |(pod|node) updates may not |[^"]*immutable)`)

// IsImmutable reports whether the server gave this cause because a field cannot change.
func IsImmutable(cause metav1.StatusCause) bool { return immutableText.MatchString(cause.Message) }

// IsFrozen reports whether the cause is that the object itself has been made immutable.
// Whoever did that could change its data in the same write.
func IsFrozen(cause metav1.StatusCause) bool {
	return strings.HasSuffix(cause.Message, "is immutable when `immutable` is set")
}
