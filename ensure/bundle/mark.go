package bundle

import (
	"context"
	"crypto/rand"
	"fmt"

	"github.com/kubekeep/kubekeep/internal/apply"
	"github.com/kubekeep/kubekeep/internal/kinds"
	"github.com/kubekeep/kubekeep/internal/object"
	"github.com/kubekeep/kubekeep/internal/remote"
	"github.com/kubekeep/kubekeep/internal/resource"
)

const (
	// initialAnnotation marks a Secret that holds the only copy of a value, for the
	// calls that see it without the options that it was written with.
	initialAnnotation = "kubekeep/initial"
	// saltAnnotation is a Secret's random key for the digest of RestartOnChange.
	saltAnnotation = "kubekeep/salt"
	// bookkeeper is the field manager of the edits that are no part of a member's body.
	bookkeeper = "kubekeep"
)

func hasInitialValue(live object.Object) bool {
	return live.GetAnnotations()[initialAnnotation] == "true"
}

// missingMarks returns the annotations that a Secret lacks. They are never removed, as
// a rollback or an older replica may need them again.
func (in *install) missingMarks(m *member) map[string]string {
	if m.place.GroupKind() != kinds.Secret || m.job.Settings.DryRun || m.live == nil || m.isLeftToOthers() {
		return nil
	}
	missing := map[string]string{}
	// An object that CreateOnly found is not this bundle's to keep or delete.
	if apply.KeepsSecretValue(m.job.Settings) && !hasInitialValue(m.live) && object.WrittenBy(m.live, in.manager) {
		missing[initialAnnotation] = "true"
	}
	if in.options.restartOnChange && m.live.GetAnnotations()[saltAnnotation] == "" {
		missing[saltAnnotation] = rand.Text()
	}
	return missing
}

func (in *install) needsMark(m *member) bool { return len(in.missingMarks(m)) > 0 }

// mark runs in the Secret's stage, so before any workload of the call can use it.
func (in *install) mark(ctx context.Context, m *member) error {
	if in.needsLabel(m) {
		if err := in.label(ctx, m); err != nil {
			return fmt.Errorf("label: %w", err)
		}
	}
	missing := in.missingMarks(m)
	if len(missing) == 0 {
		return nil
	}
	if err := in.patchMetadata(ctx, m, bookkeeper, map[string]any{"uid": m.live.GetUID(), "annotations": missing}); err != nil {
		return fmt.Errorf("annotate: %w", err)
	}
	return nil
}

func (op *operation) patchMetadata(ctx context.Context, m *member, manager string, metadata map[string]any) error {
	client := op.client(m.place, resource.Typed)
	patched, err := remote.PatchMetadata(ctx, client, m.name(), manager, metadata)
	if err == nil {
		m.live = patched
	}
	return remote.MaskLive(ctx, client, m.name(), err)
}
