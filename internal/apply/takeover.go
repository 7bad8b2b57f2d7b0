package apply

import (
	"fmt"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"

	"github.com/kubekeep/kubekeep/internal/object"
)

// takeOverNote says that the owner has written the object with this manager in TakeOver.
// What is written under that name from then on is someone else's.
func takeOverNote(manager string) string { return noteOn("take over", manager) }

// predecessorsOn returns the managers whose fields the owner is yet to inherit.
func (j *Job) predecessorsOn(live object.Object) sets.Set[string] {
	managers := sets.New[string]()
	if j.Predecessors != nil {
		managers.Insert(j.Predecessors(live)...)
	}
	notes := strings.Split(j.Body.stampOn(live), ".")
	for _, manager := range j.Settings.TakeOver {
		if !slices.Contains(notes, takeOverNote(manager)) {
			managers.Insert(manager)
		}
	}
	owner := j.Body.owner.name
	if j.SoleManager || object.AppliedEntry(live.GetManagedFields(), owner) < 0 {
		managers.Insert(owner) // what it wrote under CreateOnly, or in a restore that was cut short
	}
	return managers
}

// inherit returns live's managedFields with the fields of the owner's predecessors moved
// to the owner, or nil if there are none to move. Finalizers and status stay where they
// are: no body sets them, so the apply would drop them.
func (j *Job) inherit(live object.Object) ([]metav1.ManagedFieldsEntry, error) {
	predecessors := j.predecessorsOn(live)
	entries := live.GetManagedFields()
	own := object.AppliedEntry(entries, j.Body.owner.name)
	spared := fieldpath.NewSet(fieldpath.MakePathOrDie("metadata", "finalizers"), fieldpath.MakePathOrDie("status"))
	inherited := fieldpath.NewSet()
	var staying []metav1.ManagedFieldsEntry
	for i, entry := range entries {
		if i == own || !predecessors.Has(entry.Manager) || entry.Subresource != "" {
			staying = append(staying, entry)
			continue
		}
		all, err := object.FieldsOf(entry)
		if err != nil {
			return nil, fmt.Errorf("take over: %w", err)
		}
		taken := all.RecursiveDifference(spared)
		inherited = inherited.Union(taken)
		if left := all.Difference(taken); !left.Empty() {
			staying = append(staying, object.WithFields(entry, left))
		}
	}
	if inherited.Empty() {
		return nil, nil
	}
	heir := metav1.ManagedFieldsEntry{
		Manager:    j.Body.owner.name,
		Operation:  metav1.ManagedFieldsOperationApply,
		APIVersion: j.Body.Ref.GVK.GroupVersion().String(),
	}
	if own >= 0 {
		heir = entries[own]
	}
	return addEntry(staying, object.WithFields(heir, inherited))
}
