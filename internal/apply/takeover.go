package apply

import (
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/util/csaupgrade"
	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"

	"github.com/kubekeep/kubekeep/internal/object"
)

// inherit returns live's managedFields with the fields of older Update-style
// managers moved to the owner, or nil if there are none to move. Finalizers and
// status stay where they are: no body sets them, so the apply would drop them.
func (j *Job) inherit(live object.Object) ([]metav1.ManagedFieldsEntry, error) {
	owner := j.Body.owner.name
	entries := live.GetManagedFields()
	managers := sets.New(j.Settings.TakeOver...)
	if j.SoleManager || object.AppliedEntry(entries, owner) < 0 {
		managers.Insert(owner) // what it wrote under CreateOnly, or in a restore that was cut short
	}
	spared := fieldpath.NewSet(fieldpath.MakePathOrDie("metadata", "finalizers"), fieldpath.MakePathOrDie("status"))
	var moving, staying []metav1.ManagedFieldsEntry
	found := false
	for _, entry := range entries {
		if !managers.Has(entry.Manager) || entry.Operation != metav1.ManagedFieldsOperationUpdate || entry.Subresource != "" {
			moving = append(moving, *entry.DeepCopy()) // csaupgrade writes to its input
			continue
		}
		all, err := object.FieldsOf(entry)
		if err != nil {
			return nil, fmt.Errorf("take over: %w", err)
		}
		taken := all.RecursiveDifference(spared)
		if !taken.Empty() {
			found = true
			moving = append(moving, object.WithFields(entry, taken))
		}
		if left := all.Difference(taken); !left.Empty() {
			staying = append(staying, object.WithFields(entry, left))
		}
	}
	if !found {
		return nil, nil
	}
	holder := &metav1.PartialObjectMetadata{ObjectMeta: metav1.ObjectMeta{ManagedFields: moving}}
	if err := csaupgrade.UpgradeManagedFields(holder, managers, owner); err != nil {
		return nil, fmt.Errorf("take over: %w", err)
	}
	return append(holder.ManagedFields, staying...), nil
}
