package keeper

import (
	"bytes"
	"slices"

	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"

	"github.com/kubekeep/kubekeep/internal/object"
	"github.com/kubekeep/kubekeep/labels"
)

// relevance is whether a change touched fields that the keeper's function sets.
// The keeper is not told which those are, so it goes by the object's managedFields.
type relevance int

const (
	irrelevant relevance = iota
	// uncertain is a manager changing its own fields, where it may or may not be the keeper.
	uncertain
	relevant
)

func relevanceOf(before, after metav1.Object) relevance {
	if len(after.GetManagedFields()) == 0 { // as from an informer that strips them
		return relevant
	}
	owners := ownersOf(before).Union(ownersOf(after))
	if len(owners) == 0 { // the function does not write through package ensure
		if changedHands(before, after) {
			return relevant
		}
		return uncertain
	}
	result := irrelevant
	for owner := range owners {
		oldDigest := digestOf(before, owner)
		newDigest := digestOf(after, owner)
		newBody := oldDigest != "" && newDigest != "" && oldDigest != newDigest
		switch {
		case newBody && len(owners) > 1:
			result = uncertain
		case newBody, !equality.Semantic.DeepEqual(entriesOf(before, owner), entriesOf(after, owner)):
			// An edit takes the field from its owner, and a repair takes it back.
			return relevant
		}
	}
	return result
}

// ownersOf returns the managers that have written obj through package ensure.
func ownersOf(obj metav1.Object) sets.Set[string] {
	owners := sets.New[string]()
	for _, entry := range obj.GetManagedFields() {
		if digestOf(obj, entry.Manager) != "" {
			owners.Insert(entry.Manager)
		}
	}
	return owners
}

func digestOf(obj metav1.Object, owner string) string {
	return obj.GetAnnotations()[object.DigestPrefix+labels.Value(owner)]
}

func entriesOf(obj metav1.Object, manager string) []metav1.ManagedFieldsEntry {
	return slices.DeleteFunc(slices.Clone(obj.GetManagedFields()), func(entry metav1.ManagedFieldsEntry) bool {
		return entry.Manager != manager || entry.Subresource == "status"
	})
}

// changedHands reports whether a field passed from one manager to another.
func changedHands(before, after metav1.Object) bool {
	ownedBefore := fieldsOf(before.GetManagedFields())
	for _, entry := range after.GetManagedFields() {
		had := fieldsOf(entriesOf(before, entry.Manager))
		gained := fieldsOf(entriesOf(after, entry.Manager)).Difference(had)
		if !gained.Intersection(ownedBefore).Empty() {
			return true
		}
	}
	return false
}

func fieldsOf(entries []metav1.ManagedFieldsEntry) *fieldpath.Set {
	all := fieldpath.NewSet()
	for _, entry := range entries {
		fields := fieldpath.NewSet()
		if entry.FieldsV1 != nil && fields.FromJSON(bytes.NewReader(entry.FieldsV1.GetRawBytes())) == nil {
			all = all.Union(fields)
		}
	}
	return all
}
