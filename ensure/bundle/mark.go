package bundle

import (
	"context"
	"encoding/json"
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kubekeep/kubekeep/internal/object"
	"github.com/kubekeep/kubekeep/internal/remote"
	"github.com/kubekeep/kubekeep/internal/resource"
)

const (
	// initialAnnotation marks a Secret that holds the only copy of a value, for the
	// calls that see it without the options that it was written with.
	initialAnnotation = "kubekeep/initial"
	// bookkeeper is the field manager of the edits that are no part of a member's body.
	bookkeeper = "kubekeep"
)

func hasInitialValue(live object.Object) bool {
	return live.GetAnnotations()[initialAnnotation] == "true"
}

// needsMark reports whether the member lacks the annotation. It is never removed, as
// a rollback or an older replica may bring the value back. An object that CreateOnly
// found is left as it is, unless this bundle made it.
func (in *install) needsMark(m *member) bool {
	return m.job.KeepsSecretValue() && !m.job.Settings.DryRun && !hasInitialValue(m.live) && object.WrittenBy(m.live, in.manager)
}

// mark runs in the Secret's stage, so before any workload of the call can use it.
func (in *install) mark(ctx context.Context, m *member) error {
	if !in.needsMark(m) {
		return nil
	}
	err := in.patchMetadata(ctx, m, map[string]any{"uid": m.live.GetUID(), "annotations": map[string]string{initialAnnotation: "true"}})
	if err != nil {
		return fmt.Errorf("annotate with %s: %w", initialAnnotation, err)
	}
	return nil
}

func (op *operation) patchMetadata(ctx context.Context, m *member, metadata map[string]any) error {
	patch, err := json.Marshal(map[string]any{"metadata": metadata})
	if err != nil {
		return err
	}
	client := op.client(m.place, resource.Typed)
	patched, err := client.Patch(ctx, m.name(), types.MergePatchType, patch, metav1.PatchOptions{FieldManager: bookkeeper})
	if err == nil {
		m.live = patched
	}
	return remote.MaskLive(ctx, client, m.name(), err)
}
