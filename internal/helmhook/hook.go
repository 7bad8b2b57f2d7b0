// Package helmhook reads Helm's hook annotations, and says which objects may share a name
// because of them.
package helmhook

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/runtime"

	"github.com/kubekeep/kubekeep/internal/object"
	"github.com/kubekeep/kubekeep/internal/tree"
)

// Helm's annotations, as `helm template` leaves them.
const (
	hookAnnotation   = "helm.sh/hook"
	weightAnnotation = "helm.sh/hook-weight"
)

// Phase is when an object is written, relative to those that are no hooks.
type Phase int

// The phases, in order.
const (
	Pre Phase = iota - 1
	Main
	Post
)

// Hook is what the annotations say of an object. The zero value is no hook.
type Hook struct {
	// Install and Upgrade are Main if it is no hook for that event.
	Install, Upgrade Phase
	Weight           int
	// Never means that it is a hook for other events only.
	Never bool
}

// IsHook reports whether it is a hook for an install or an upgrade.
func (h Hook) IsHook() bool { return h.Install != Main || h.Upgrade != Main }

// InstallOnly reports whether it is a hook for an install and not for an upgrade.
func (h Hook) InstallOnly() bool { return h.IsHook() && h.Upgrade == Main }

// UpgradeOnly reports whether it is a hook for an upgrade and not for an install.
func (h Hook) UpgradeOnly() bool { return h.IsHook() && h.Install == Main }

// Of reads the annotations of obj. It takes a hook that is both before and after an event
// to be before it.
func Of(obj object.Object) (h Hook, err error) {
	annotations := annotationsOf(obj)
	text := annotations[hookAnnotation]
	if strings.TrimSpace(text) == "" {
		return h, nil
	}
	for event := range strings.SplitSeq(strings.ToLower(text), ",") {
		event = strings.TrimSpace(event)
		switch event {
		case "pre-install":
			h.Install = Pre
		case "post-install":
			h.Install = cmp.Or(h.Install, Post)
		case "pre-upgrade":
			h.Upgrade = Pre
		case "post-upgrade":
			h.Upgrade = cmp.Or(h.Upgrade, Post)
		case "crd-install": // CRDs come first anyway
			return Hook{}, nil
		case "pre-delete", "post-delete", "pre-rollback", "post-rollback", "test", "test-success", "test-failure", "":
		default:
			return h, fmt.Errorf("its annotation %s has the unknown event %q", hookAnnotation, event)
		}
	}
	h.Never = !h.IsHook()
	weight := strings.TrimSpace(annotations[weightAnnotation])
	if h.Never || weight == "" {
		return h, nil
	}
	h.Weight, err = strconv.Atoi(weight)
	if err != nil {
		return h, fmt.Errorf("its annotation %s is %q, which is no whole number", weightAnnotation, weight)
	}
	return h, nil
}

// annotationsOf also reads an unstructured object whose annotations are a map of strings,
// or have one that is no string. Building its body refuses the latter.
func annotationsOf(obj object.Object) map[string]string {
	u, untyped := obj.(runtime.Unstructured)
	if !untyped {
		return obj.GetAnnotations()
	}
	switch annotations := tree.Map(u.UnstructuredContent()["metadata"])["annotations"].(type) {
	case map[string]string:
		return annotations
	case map[string]any:
		if annotations[hookAnnotation] == nil {
			return nil
		}
		events, _ := annotations[hookAnnotation].(string)
		weight, _ := annotations[weightAnnotation].(string)
		return map[string]string{hookAnnotation: events, weightAnnotation: weight}
	}
	return nil
}
