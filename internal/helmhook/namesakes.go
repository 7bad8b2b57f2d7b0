package helmhook

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/kubekeep/kubekeep/internal/kinds"
	"github.com/kubekeep/kubekeep/internal/object"
	"github.com/kubekeep/kubekeep/internal/tree"
)

// ErrRepeated is the cause for two objects that no hook annotation tells apart.
var ErrRepeated = errors.New("the object is repeated")

// Namesakes holds the objects of one kind, namespace and name. The zero value is empty.
//
// Helm deletes a hook before it creates the next, so a chart may reuse a name. A bundle
// writes a name once in a call. So two objects can share one only if one of them is never
// written, if one is for installs alone and the other for upgrades alone, or if they are
// copies: the same but for their hook annotations, and no Job or Pod, which would run twice.
type Namesakes struct{ written []namesake }

type namesake struct {
	object object.Object
	gvk    schema.GroupVersionKind
	where  string
	hook   Hook
	err    error
}

// Add adds obj, which was given at where. If it cannot share its name, Add returns where
// the other object was given, and the cause.
func (n *Namesakes) Add(obj object.Object, gvk schema.GroupVersionKind, where string) (other string, cause error) {
	added := namesake{object: obj, gvk: gvk, where: where}
	added.hook, added.err = Of(obj)
	if added.hook.Never {
		return "", nil
	}
	for _, earlier := range n.written {
		if err := checkPair(earlier, added); err != nil {
			return earlier.where, err
		}
	}
	n.written = append(n.written, added)
	return "", nil
}

// AreCopies reports whether one object can stand for all those that are written. If not,
// each of them is for installs alone or for upgrades alone.
func (n *Namesakes) AreCopies() bool {
	return !slices.ContainsFunc(n.written, func(other namesake) bool { return !areCopies(n.written[0], other) })
}

func checkPair(a, b namesake) error {
	if err := cmp.Or(b.err, a.err); err != nil {
		return err
	}
	kind := a.gvk.GroupKind()
	ignoresHooks := kind == kinds.Namespace || kind == kinds.CRD
	sameEvents := a.hook.Install == b.hook.Install && a.hook.Upgrade == b.hook.Upgrade
	if ignoresHooks || sameEvents {
		return ErrRepeated
	}
	event := sharedEvent(a.hook, b.hook)
	switch {
	case a.gvk != b.gvk:
		return errors.New("a hook may share its name, but their apiVersions differ; give both the same")
	case event == "" || areCopies(a, b):
		return nil
	case runsToAnEnd(kind):
		return fmt.Errorf("by their %s annotations both would run in %s; give one another name", hookAnnotation, event)
	}
	return fmt.Errorf("by their %s annotations %s would write both, and they differ; make them the same, or give one another name", hookAnnotation, event)
}

// sharedEvent names an event in which both are written, or gives "".
func sharedEvent(a, b Hook) string {
	switch {
	case !a.UpgradeOnly() && !b.UpgradeOnly():
		return "an install"
	case !a.InstallOnly() && !b.InstallOnly():
		return "an upgrade"
	}
	return ""
}

func runsToAnEnd(kind schema.GroupKind) bool { return kind == kinds.Job || kind == kinds.Pod }

func areCopies(a, b namesake) bool {
	if runsToAnEnd(a.gvk.GroupKind()) {
		return false
	}
	first, firstErr := withoutHook(a.object)
	second, secondErr := withoutHook(b.object)
	return firstErr == nil && secondErr == nil && tree.Equal(first, second)
}

// withoutHook also leaves out the kind and the namespace, which a namesake need not spell out.
func withoutHook(obj object.Object) (map[string]any, error) {
	content, err := tree.Desired(obj, false)
	delete(content, "apiVersion")
	delete(content, "kind")
	metadata := tree.Map(content["metadata"])
	delete(metadata, "namespace")
	annotations := tree.Map(metadata["annotations"])
	maps.DeleteFunc(annotations, func(key string, _ any) bool { return strings.HasPrefix(key, hookAnnotation) })
	if len(annotations) == 0 {
		delete(metadata, "annotations")
	}
	return content, err
}
