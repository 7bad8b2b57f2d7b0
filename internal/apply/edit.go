package apply

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"

	"github.com/kubekeep/kubekeep/internal/match"
	"github.com/kubekeep/kubekeep/internal/object"
	"github.com/kubekeep/kubekeep/internal/quirks"
	"github.com/kubekeep/kubekeep/internal/remote"
	"github.com/kubekeep/kubekeep/internal/tree"
)

// edit is a change that an apply cannot make, and that must come just before it.
type edit struct {
	// managers, if set, replaces the object's managedFields.
	managers []metav1.ManagedFieldsEntry
	values   []patchOperation
}

// patchOperation is one step of a JSON patch.
type patchOperation struct {
	Op    string `json:"op"`
	Path  string `json:"path"`
	Value any    `json:"value"`
}

func (e *edit) set(path tree.Path, value any) {
	e.values = append(slices.Clip(e.values), patchOperation{"replace", path.Pointer(), value})
}

// patch returns the edit as a JSON patch that conflicts with any version but live's.
func (e edit) patch(live object.Object) ([]byte, error) {
	operations := append([]patchOperation{{"add", "/metadata/resourceVersion", live.GetResourceVersion()}}, e.values...)
	if e.managers != nil {
		operations = append(operations, patchOperation{"add", "/metadata/managedFields", e.managers})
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
	edited, err := w.client.Patch(ctx, w.body.Ref.Name, types.JSONPatchType, patch, metav1.PatchOptions{FieldManager: w.body.owner.name})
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

// planEdit finds what would stay behind from the object's history.
func (w *write) planEdit() (err error) {
	if w.edit.managers, err = w.job.inherit(w.current); err != nil {
		return err
	}
	for _, rule := range w.body.quirks.Derived {
		for _, path := range quirks.Expand(w.draft.content, rule.In) {
			if err := w.rederive(rule, path); err != nil {
				return err
			}
		}
	}
	for _, rule := range w.body.quirks.Sticky {
		if err := w.unstick(rule); err != nil {
			return err
		}
	}
	return w.emptyContainers()
}

func (w *write) owns(path tree.Path) bool {
	return object.Owns(w.managers(), managedPath(path), object.By(w.body.owner.name))
}

// rederive has the apply remove a derived field whose source it changes, so that the
// server computes it anew.
func (w *write) rederive(rule quirks.Derived, in tree.Path) error {
	source := append(slices.Clip(in), tree.Step{Key: rule.Source})
	derived := append(slices.Clip(in), tree.Step{Key: rule.Field})
	before, _ := source.Get(w.draft.observed)
	after, setsSource := source.Get(w.draft.content)
	value, exists := derived.Get(w.draft.observed)
	_, setsDerived := derived.Get(w.draft.content)
	if !exists || setsDerived || !rule.Stale(after, value) {
		return nil
	}
	// Only a source that this very write changes counts. What the owner has under an
	// unchanged body is as the server made it.
	changes := setsSource
	if w.owns(source) {
		changes = !w.draft.sameBody && !tree.Equal(before, after)
	}
	if !changes {
		return nil
	}
	byOthers := func(entry metav1.ManagedFieldsEntry) bool { return entry.Manager != w.body.owner.name }
	if !rule.Alias && object.Owns(w.managers(), managedPath(derived), byOthers) {
		return nil
	}
	return w.claim(fieldpath.NewSet(managedPath(derived)))
}

// unstick resets a field that the body drops and the server would keep, or refuses
// as the server would refuse any other change to it.
func (w *write) unstick(rule quirks.Sticky) error {
	for _, path := range quirks.Expand(w.draft.observed, rule.Path) {
		value, _ := path.Get(w.draft.observed)
		wanted, given := path.Get(w.draft.content)
		askedFor := func() bool { return w.owns(path) || (rule.Implied != nil && rule.Implied(w.draft.observed)) }
		dropped := !given && !w.draft.sameBody && !rule.Unless(w.draft.content) && askedFor()
		gained := given && wanted == rule.Value && value != rule.Value && !w.draft.sameBody
		if rule.Default == nil && (gained || (dropped && value == rule.Value)) {
			problem := field.Invalid(field.NewPath(rule.Path), cmp.Or[any](wanted, ""), apivalidation.FieldImmutableErrorMsg)
			return apierrors.NewInvalid(w.body.Ref.GVK.GroupKind(), w.body.Ref.Name, field.ErrorList{problem})
		}
		if rule.Default == nil || !dropped || value == rule.Default {
			continue
		}
		w.edit.set(path, rule.Default)
	}
	return nil
}

// emptyContainers empties the maps and lists in which an apply would leave null.
func (w *write) emptyContainers() error {
	if !hasEmptyContainer(w.draft.content) {
		return nil
	}
	owned, errOwned := w.body.fieldSet(w.managers(), true)
	others, errOthers := w.body.fieldSet(w.managers(), false)
	for _, path := range match.Emptied(w.draft.forMatching(), w.draft.observed, owned, others) {
		if value, _ := path.Get(w.draft.observed); tree.Map(value) != nil {
			w.edit.set(path, map[string]any{})
		} else {
			w.edit.set(path, []any{})
		}
	}
	return errors.Join(errOwned, errOthers)
}

func hasEmptyContainer(content map[string]any) (found bool) {
	tree.Walk(content, func(_ tree.Path, value any) {
		isContainer := tree.Map(value) != nil || tree.List(value) != nil
		found = found || (isContainer && tree.IsEmpty(value))
	})
	return found
}

// fieldSet returns the fields of the owner, or those of all others.
func (b *Body) fieldSet(entries []metav1.ManagedFieldsEntry, ofOwner bool) (match.FieldSet, error) {
	all := fieldpath.NewSet()
	for _, entry := range entries {
		if object.By(b.owner.name)(entry) != ofOwner {
			continue
		}
		fields, err := object.FieldsOf(entry)
		if err != nil {
			return nil, err
		}
		all = all.Union(fields)
	}
	data, err := all.ToJSON()
	if err != nil {
		return nil, err
	}
	return match.ParseFieldSet(data)
}

// forgetRemovedVersions frees an object whose managedFields name a version that its
// CRD no longer has, as no apply can convert to that. The server names only one.
func (w *write) forgetRemovedVersions(_ context.Context, refusal error) bool {
	if w.current == nil || !strings.Contains(refusal.Error(), "request to convert CR to an invalid group/version") {
		return false
	}
	version := w.body.Ref.GVK.GroupVersion().String()
	var merged []metav1.ManagedFieldsEntry
	for _, entry := range w.managers() {
		entry.APIVersion = version
		var err error
		if merged, err = addEntry(merged, entry); err != nil {
			return false
		}
	}
	w.edit.managers = merged
	return true
}

// addEntry joins entry with one that the server would take for the same.
func addEntry(entries []metav1.ManagedFieldsEntry, entry metav1.ManagedFieldsEntry) ([]metav1.ManagedFieldsEntry, error) {
	i := slices.IndexFunc(entries, func(e metav1.ManagedFieldsEntry) bool {
		return e.Manager == entry.Manager && e.Operation == entry.Operation && e.Subresource == entry.Subresource && e.APIVersion == entry.APIVersion
	})
	if i < 0 {
		return append(entries, entry), nil
	}
	have, errHave := object.FieldsOf(entries[i])
	more, errMore := object.FieldsOf(entry)
	entries[i] = object.WithFields(entries[i], have.Union(more))
	return entries, errors.Join(errHave, errMore)
}
