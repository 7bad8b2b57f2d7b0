package apply

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/util/csaupgrade"
	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"

	"github.com/kubekeep/kubekeep/internal/tree"
)

// inherit returns live's managedFields with the fields of older Update-style
// managers moved to the owner, or nil if there are none to move. Finalizers and
// status stay where they are: no body sets them, so the apply would drop them.
func (j *Job) inherit(live Object) ([]metav1.ManagedFieldsEntry, error) {
	entries := live.GetManagedFields()
	managers := sets.New(j.TakeOver...)
	if j.SoleManager || appliedEntry(entries, j.Owner) < 0 {
		managers.Insert(j.Owner) // what it wrote under CreateOnly, or in a restore that was cut short
	}
	spared := fieldpath.NewSet(fieldpath.MakePathOrDie("metadata", "finalizers"), fieldpath.MakePathOrDie("status"))
	var moving, staying []metav1.ManagedFieldsEntry
	found := false
	for _, entry := range entries {
		if !managers.Has(entry.Manager) || entry.Operation != metav1.ManagedFieldsOperationUpdate || entry.Subresource != "" {
			moving = append(moving, *entry.DeepCopy()) // csaupgrade writes to its input
			continue
		}
		all, err := fieldsOf(entry)
		if err != nil {
			return nil, fmt.Errorf("take over: %w", err)
		}
		taken := all.RecursiveDifference(spared)
		if !taken.Empty() {
			found = true
			moving = append(moving, withFields(entry, taken))
		}
		if left := all.Difference(taken); !left.Empty() {
			staying = append(staying, withFields(entry, left))
		}
	}
	if !found {
		return nil, nil
	}
	holder := &metav1.PartialObjectMetadata{ObjectMeta: metav1.ObjectMeta{ManagedFields: moving}}
	if err := csaupgrade.UpgradeManagedFields(holder, managers, j.Owner); err != nil {
		return nil, fmt.Errorf("take over: %w", err)
	}
	return append(holder.ManagedFields, staying...), nil
}

// strandedDefaults handles a refusal that blames only defaults which the new
// body rules out, such as rollingUpdate beside the Recreate strategy. Apply
// cannot remove what nobody owns, so it returns managedFields in which the
// owner has claimed them. For any other error it returns nil.
func (j *Job) strandedDefaults(refusal error, live Object, content map[string]any) []metav1.ManagedFieldsEntry {
	entries := slices.Clone(live.GetManagedFields())
	own := appliedEntry(entries, j.Owner)
	stranded := fieldpath.NewSet()
	unexplained := hasCause(refusal, func(cause metav1.StatusCause) bool {
		path, inLive := tree.Resolve(content, cause.Field)
		if _, wanted := path.Get(j.content); !inLive || wanted || strings.Contains(cause.Field, "[") || isImmutable(cause) ||
			cause.Type != metav1.CauseTypeForbidden && !strings.HasSuffix(cause.Field, ".rollingUpdate") {
			return true
		}
		var claim fieldpath.Path
		for _, step := range path {
			claim = append(claim, fieldpath.FieldNameElement(step.Key))
		}
		stranded.Insert(claim)
		return false
	})
	if unexplained || stranded.Empty() || own < 0 {
		return nil
	}
	for i, entry := range entries {
		fields, err := fieldsOf(entry)
		if err != nil {
			return nil
		}
		if i == own {
			entries[i] = withFields(entry, fields.Union(stranded))
		} else if !fields.RecursiveDifference(stranded).Equals(fields) {
			return nil // someone chose that value
		}
	}
	return entries
}

func fieldsOf(entry metav1.ManagedFieldsEntry) (*fieldpath.Set, error) {
	set := fieldpath.NewSet()
	if entry.FieldsV1 == nil {
		return set, nil
	}
	return set, set.FromJSON(entry.FieldsV1.GetRawReader())
}

func withFields(entry metav1.ManagedFieldsEntry, set *fieldpath.Set) metav1.ManagedFieldsEntry {
	raw, _ := set.ToJSON() // it holds only what was read from JSON
	entry.FieldsV1 = metav1.NewFieldsV1(string(raw))
	return entry
}

func (j *Job) setManagedFields(ctx context.Context, live Object, entries []metav1.ManagedFieldsEntry) (Object, error) {
	if len(entries) == 0 { // the server reads an empty list as "no change"
		entries = []metav1.ManagedFieldsEntry{{}}
	}
	patch, err := json.Marshal(map[string]metav1.ObjectMeta{
		"metadata": {ResourceVersion: live.GetResourceVersion(), ManagedFields: entries},
	})
	if err != nil {
		return nil, err
	}
	return j.Client.Patch(ctx, j.Name, types.MergePatchType, patch, metav1.PatchOptions{FieldManager: j.Owner})
}
