package apply

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"

	"github.com/kubekeep/kubekeep/internal/match"
	"github.com/kubekeep/kubekeep/internal/object"
	"github.com/kubekeep/kubekeep/internal/quirks"
	"github.com/kubekeep/kubekeep/internal/tree"
)

// planEdit finds what would stay behind from the object's history.
func (w *write) planEdit(ctx context.Context) error {
	if slices.ContainsFunc(w.managers(), object.By(editor)) {
		w.edit.managers = slices.DeleteFunc(slices.Clone(w.managers()), object.By(editor))
	}
	if err := w.joinParts(); err != nil {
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
		if err := w.unstick(ctx, rule); err != nil {
			return err
		}
	}
	return w.emptyContainers()
}

func (w *write) owns(path tree.Path) bool {
	return object.Owns(w.managers(), managedPath(path), object.By(w.body.owner.name))
}

func (w *write) byOthers(entry metav1.ManagedFieldsEntry) bool {
	return entry.Manager != w.body.owner.name
}

func (w *write) othersOwn(path tree.Path) bool {
	return object.Owns(w.managers(), managedPath(path), w.byOthers)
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
	writesSource := setsSource
	if w.owns(source) {
		writesSource = !w.draft.sameBody
	}
	wasChosen := w.owns(source) || w.othersOwn(source)
	if !writesSource || (wasChosen && tree.Equal(before, after)) || (!rule.Alias && w.othersOwn(derived)) {
		return nil
	}
	return w.claim(fieldpath.NewSet(managedPath(derived)))
}

// unstick resets a field that the body drops and the server would keep, or refuses
// as the server would refuse any other change to it.
func (w *write) unstick(ctx context.Context, rule quirks.Sticky) error {
	for _, path := range quirks.Expand(w.draft.observed, rule.Path) {
		value, _ := path.Get(w.draft.observed)
		wanted, given := path.Get(w.draft.content)
		omitted := !given && !w.draft.sameBody && !rule.Unless(w.draft.content) && !w.othersOwn(path)
		dropped := omitted && (w.owns(path) || w.endsImplication(ctx, rule))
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

// endsImplication reports whether the write takes away what made the server choose the
// field's value. The body alone cannot tell, as it may be only a part of the object.
func (w *write) endsImplication(ctx context.Context, rule quirks.Sticky) bool {
	if rule.Implied == nil || !rule.Implied(w.draft.observed) {
		return false
	}
	result, err := w.foresee(ctx)
	return err == nil && !rule.Implied(result)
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
	return fieldSet(entries, func(entry metav1.ManagedFieldsEntry) bool { return object.By(b.owner.name)(entry) == ofOwner })
}

// fieldSet returns the fields of the entries that accept picks.
func fieldSet(entries []metav1.ManagedFieldsEntry, accept func(metav1.ManagedFieldsEntry) bool) (match.FieldSet, error) {
	all := fieldpath.NewSet()
	for _, entry := range entries {
		if !accept(entry) {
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
