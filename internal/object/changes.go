package object

import (
	"errors"
	"maps"
	"strings"

	"k8s.io/apimachinery/pkg/runtime"

	"github.com/kubekeep/kubekeep/internal/quirks"
	"github.com/kubekeep/kubekeep/internal/tree"
)

// DigestPrefix starts the key of the annotation that holds the digest of an owner's body.
const DigestPrefix = "applied.kubekeep/"

// StripBookkeeping removes the annotations that tools and controllers keep
// about an object. A copy of a live object carries them, and kubectl's repeats
// a Secret's values.
func StripBookkeeping(content map[string]any) {
	metadata := tree.Map(content["metadata"])
	annotations := tree.Map(metadata["annotations"])
	maps.DeleteFunc(annotations, func(key string, _ any) bool {
		return strings.HasPrefix(key, DigestPrefix) || quirks.IsBookkeeping(key)
	})
	if len(annotations) == 0 {
		delete(metadata, "annotations")
	}
}

// Strip also removes the kind, which typed clients do not always fill in.
func Strip(content map[string]any) {
	delete(content, "apiVersion")
	delete(content, "kind")
	StripBookkeeping(content)
}

// Observe returns a tree of a live object without the metadata that the server sets.
func Observe(live runtime.Object, withStatus bool) (map[string]any, error) {
	content, err := tree.Observed(live)
	if err != nil || !withStatus {
		return content, err
	}
	status, err := tree.ObservedField(live, "status")
	if status != nil {
		content["status"] = status
	}
	return content, err
}

// Changes compares two states of an object, without their bookkeeping.
func Changes(before, after runtime.Object, withStatus bool) ([]tree.Change, error) {
	old, errOld := Observe(before, withStatus)
	updated, errUpdated := Observe(after, withStatus)
	if err := errors.Join(errOld, errUpdated); err != nil {
		return nil, err
	}
	Strip(old)
	Strip(updated)
	return tree.Diff(old, updated), nil
}
