package apply

import (
	"context"
	"encoding/json"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"

	"github.com/kubekeep/kubekeep/internal/match"
	"github.com/kubekeep/kubekeep/internal/object"
	"github.com/kubekeep/kubekeep/internal/remote"
	"github.com/kubekeep/kubekeep/internal/tree"
)

// editor is the field manager of edits. Every later write drops its entry, which would
// otherwise keep a field that the owner drops.
const editor = "kubekeep-edit"

// edit is a change that an apply cannot make, and that must come just before it.
type edit struct {
	// managers, if set, replaces the object's managedFields.
	managers []metav1.ManagedFieldsEntry
	values   []match.Operation
}

func (e *edit) set(path tree.Path, value any) {
	e.values = append(slices.Clip(e.values), match.Operation{Op: "replace", Path: path.Pointer(), Value: value})
}

// wholeChange returns the patch that gives the object, but for its metadata, the content
// that the write would leave. It spares the fields that the client's Go type lacks.
func (w *write) wholeChange(ctx context.Context) ([]match.Operation, error) {
	live, err := object.Unstructured(w.current, w.body.Ref.GVK)
	if err != nil {
		return nil, err
	}
	var managed, others match.FieldSet
	if _, complete := w.current.(runtime.Unstructured); !complete {
		entries := w.current.GetManagedFields()
		if managed, err = fieldSet(entries, func(metav1.ManagedFieldsEntry) bool { return true }); err != nil {
			return nil, err
		}
		if others, err = w.body.fieldSet(w.managers(), false); err != nil {
			return nil, err
		}
		metadata := live.Object["metadata"]
		live.Object = tree.Map(match.WithoutPadding(live.Object, managed))
		live.Object["metadata"] = metadata
	}
	trial := *w
	trial.current = live
	result, err := trial.foresee(ctx)
	if err != nil {
		return nil, err
	}
	result["metadata"] = live.Object["metadata"]
	return match.Patch(live.Object, result, managed, others), nil
}

// patch returns the edit as a JSON patch that conflicts with any version but live's.
func (e edit) patch(live object.Object) ([]byte, error) {
	operations := append([]match.Operation{{Op: "add", Path: "/metadata/resourceVersion", Value: live.GetResourceVersion()}}, e.values...)
	if e.managers != nil {
		operations = append(operations, match.Operation{Op: "add", Path: "/metadata/managedFields", Value: e.managers})
	}
	return json.Marshal(operations)
}

func (w *write) storeEdit(ctx context.Context) error {
	if w.edit.managers == nil && len(w.edit.values) == 0 {
		return nil
	}
	patch, err := w.edit.patch(w.current)
	if err != nil {
		return err
	}
	edited, err := w.client.Patch(ctx, w.body.Ref.Name, types.JSONPatchType, patch, metav1.PatchOptions{FieldManager: editor})
	if err != nil {
		return w.asRace(ctx, err)
	}
	w.current = edited
	w.edit = edit{}
	return nil
}

// asRace turns the failure of an edit into a Conflict if the object has changed, as
// the patch may then have met no such path before its version was checked.
func (w *write) asRace(ctx context.Context, err error) error {
	live, getErr := remote.Find(ctx, w.client, w.body.Ref.Name)
	if getErr == nil && live != nil && live.GetResourceVersion() != w.current.GetResourceVersion() {
		return apierrors.NewConflict(schema.GroupResource{Resource: w.body.Ref.GVK.Kind}, w.body.Ref.Name, err)
	}
	return err
}

// managers returns the managedFields that the object will have after the edit.
func (w *write) managers() []metav1.ManagedFieldsEntry {
	if w.edit.managers != nil {
		return w.edit.managers
	}
	return w.current.GetManagedFields()
}

// claim gives fields to the owner alone, so that an apply without them removes
// them.
func (w *write) claim(fields *fieldpath.Set) error {
	entries := slices.Clone(w.managers())
	if object.AppliedEntry(entries, w.body.owner.name) < 0 {
		entries = append(entries, metav1.ManagedFieldsEntry{
			Manager: w.body.owner.name, Operation: metav1.ManagedFieldsOperationApply, APIVersion: w.body.Ref.GVK.GroupVersion().String(),
		})
	}
	own := object.AppliedEntry(entries, w.body.owner.name)
	for i, entry := range entries {
		set, err := object.FieldsOf(entry)
		if err != nil {
			return err
		}
		set = set.RecursiveDifference(fields)
		if i == own {
			set = set.Union(fields)
		}
		entries[i] = object.WithFields(entry, set)
	}
	w.edit.managers = entries
	return nil
}

// managedPath returns a path of the table's, whose list items go by name, as managedFields has it.
func managedPath(path tree.Path) (managed fieldpath.Path) {
	for _, step := range path {
		if step.Item != "" {
			managed = append(managed, fieldpath.PathElement{Key: fieldpath.KeyByFields(step.Key, step.Item)})
		} else {
			managed = append(managed, fieldpath.FieldNameElement(step.Key))
		}
	}
	return managed
}
