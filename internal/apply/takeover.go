package apply

import (
	"context"
	"fmt"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"

	"github.com/kubekeep/kubekeep/internal/object"
	"github.com/kubekeep/kubekeep/internal/remote"
	"github.com/kubekeep/kubekeep/labels"
)

// takeOverNote says that the owner has written the object with this manager in TakeOver.
// What is written under that name from then on is someone else's.
func takeOverNote(manager string) string { return noteOn("take over", manager) }

func (j *Job) takeOverNotes() (notes []string) {
	for _, manager := range j.Settings.TakeOver {
		notes = append(notes, takeOverNote(manager))
	}
	return notes
}

// ofNotes returns the owner of the notes on an object that needed no other write. In the
// owner's stamp they would have the release that wrote format v1 write it again, for ever.
func (o Owner) ofNotes() Owner { return NewOwner("kubekeep-taken-"+labels.Value(o.name), nil) }

// yetToTakeOver returns the managers in TakeOver of which live has no note.
func (j *Job) yetToTakeOver(live object.Object) []string {
	if len(j.Settings.TakeOver) == 0 {
		return nil
	}
	annotations := live.GetAnnotations()
	notes := sets.New[string]()
	for _, owner := range []Owner{j.Body.owner, j.Body.owner.ofStatus(), j.Body.owner.ofNotes()} {
		notes.Insert(strings.Split(annotations[owner.digestKey], ".")...)
	}
	return slices.DeleteFunc(slices.Clone(j.Settings.TakeOver), func(manager string) bool { return notes.Has(takeOverNote(manager)) })
}

// noteTakeOver records that TakeOver has found nothing to take on an object that is in sync.
func (j *Job) noteTakeOver(ctx context.Context, live object.Object) (Outcome, error) {
	owner := j.Body.owner.ofNotes()
	noted, err := remote.PatchMetadata(ctx, j.writer(live), j.Body.Ref.Name, owner.name, map[string]any{
		"resourceVersion": live.GetResourceVersion(),
		"annotations":     map[string]string{owner.digestKey: strings.Join(j.takeOverNotes(), ".")},
	})
	if apierrors.IsConflict(err) || remote.IsAbsent(err, j.Body.Ref.Name) {
		err = raced{err}
	}
	if err != nil {
		return Outcome{}, fmt.Errorf("take over: %w", err)
	}
	return Outcome{Action: Unchanged, Object: noted}, nil
}

// predecessorsOn returns the managers whose fields the owner is yet to inherit.
func (j *Job) predecessorsOn(live object.Object) sets.Set[string] {
	managers := sets.New(j.yetToTakeOver(live)...)
	if j.Predecessors != nil {
		managers.Insert(j.Predecessors(live)...)
	}
	owner := j.Body.owner.name
	if j.SoleManager || object.AppliedEntry(live.GetManagedFields(), owner) < 0 {
		managers.Insert(owner) // what it wrote under CreateOnly, or in a restore that was cut short
	}
	return managers
}

// inherit is [Job.Inherit] for an apply.
func (j *Job) inherit(live object.Object) ([]metav1.ManagedFieldsEntry, error) {
	return j.Inherit(live, metav1.ManagedFieldsOperationApply)
}

// Inherit returns live's managedFields with the fields of the owner's predecessors moved
// to the owner, or nil if there are none to move. The operation is that of the write which
// takes the object in. Finalizers and status stay where they are: no body sets them, so the
// apply would drop them.
func (j *Job) Inherit(live object.Object, operation metav1.ManagedFieldsOperationType) ([]metav1.ManagedFieldsEntry, error) {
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
	heir := metav1.ManagedFieldsEntry{
		Manager:    j.Body.owner.name,
		Operation:  operation,
		APIVersion: j.Body.Ref.GVK.GroupVersion().String(),
	}
	if own >= 0 {
		heir = entries[own]
	}
	folded, err := j.Body.foldedFields(heir, inherited)
	if err != nil {
		return nil, fmt.Errorf("take over: %w", err)
	}
	inherited = inherited.Union(folded)
	if inherited.Empty() {
		return nil, nil
	}
	return addEntry(staying, object.WithFields(heir, inherited))
}

// foldedFields returns where the server stored what was applied under another name. It
// records the name that was sent, so nobody owns those fields, and no apply would drop them.
func (b *Body) foldedFields(heir metav1.ManagedFieldsEntry, inherited *fieldpath.Set) (*fieldpath.Set, error) {
	folded := fieldpath.NewSet()
	for sent, stored := range b.quirks.Folded {
		owned, err := object.FieldsOf(heir)
		if err != nil {
			return nil, err
		}
		owned.Union(inherited).WithPrefix(fieldpath.FieldNameElement(sent)).Iterate(func(below fieldpath.Path) {
			folded.Insert(slices.Concat(fieldpath.MakePathOrDie(stored), below))
		})
	}
	return folded, nil
}
