package object

import (
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"

	"github.com/kubekeep/kubekeep/internal/tree"
)

// WrittenBy reports whether manager has written to the object itself, as opposed
// to a parent whose labels it inherited.
func WrittenBy(live Object, manager string) bool {
	return slices.ContainsFunc(live.GetManagedFields(), func(e metav1.ManagedFieldsEntry) bool { return e.Manager == manager })
}

// HasManagers reports whether live has any managedFields.
func HasManagers(live Object) bool {
	if u, untyped := live.(runtime.Unstructured); untyped { // GetManagedFields would encode every entry
		return len(tree.List(tree.Map(u.UnstructuredContent()["metadata"])["managedFields"])) > 0
	}
	return len(live.GetManagedFields()) > 0
}

// AppliedEntry returns the position of the entry for manager's applies, or -1.
func AppliedEntry(entries []metav1.ManagedFieldsEntry, manager string) int {
	return slices.IndexFunc(entries, func(e metav1.ManagedFieldsEntry) bool {
		return e.Manager == manager && e.Operation == metav1.ManagedFieldsOperationApply && e.Subresource == ""
	})
}

// FieldsOf returns the fields of an entry.
func FieldsOf(entry metav1.ManagedFieldsEntry) (*fieldpath.Set, error) {
	set := fieldpath.NewSet()
	if entry.FieldsV1 == nil {
		return set, nil
	}
	return set, set.FromJSON(entry.FieldsV1.GetRawReader())
}

// WithFields returns entry with other fields.
func WithFields(entry metav1.ManagedFieldsEntry, set *fieldpath.Set) metav1.ManagedFieldsEntry {
	raw, _ := set.ToJSON() // it holds only what was read from JSON
	entry.FieldsType = "FieldsV1"
	entry.FieldsV1 = metav1.NewFieldsV1(string(raw))
	return entry
}

// Owns reports whether one of the entries that accept picks has the field at path,
// or one below it.
func Owns(entries []metav1.ManagedFieldsEntry, path fieldpath.Path, accept func(metav1.ManagedFieldsEntry) bool) bool {
	return slices.ContainsFunc(entries, func(entry metav1.ManagedFieldsEntry) bool {
		if !accept(entry) {
			return false
		}
		fields, err := FieldsOf(entry)
		return err == nil && !fields.RecursiveDifference(fieldpath.NewSet(path)).Equals(fields)
	})
}

// By picks the entries of one manager, but for those of its subresources.
func By(manager string) func(metav1.ManagedFieldsEntry) bool {
	return func(entry metav1.ManagedFieldsEntry) bool { return entry.Manager == manager && entry.Subresource == "" }
}

// SetOwnerReference reports whether manager gave live its reference to owner.
func SetOwnerReference(live Object, manager string, owner types.UID) bool {
	reference := fieldpath.MakePathOrDie("metadata", "ownerReferences", fieldpath.KeyByFields("uid", string(owner)))
	return Owns(live.GetManagedFields(), reference, By(manager))
}

// SettersOfReference returns the managers that gave live its reference to owner.
func SettersOfReference(live Object, owner types.UID) (managers []string) {
	for _, entry := range live.GetManagedFields() {
		if SetOwnerReference(live, entry.Manager, owner) {
			managers = append(managers, entry.Manager)
		}
	}
	return managers
}

// ControlledBy reports whether parent is live's controller. On a fake that gives no UIDs
// the name decides.
func ControlledBy(live, parent Object) bool {
	ref := metav1.GetControllerOfNoCopy(live)
	return ref != nil && ref.UID == parent.GetUID() && (ref.UID != "" || ref.Name == parent.GetName())
}
