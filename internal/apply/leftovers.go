package apply

import (
	"context"
	"maps"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"

	"github.com/kubekeep/kubekeep/internal/kinds"
	"github.com/kubekeep/kubekeep/internal/object"
	"github.com/kubekeep/kubekeep/internal/quirks"
	"github.com/kubekeep/kubekeep/internal/remote"
	"github.com/kubekeep/kubekeep/internal/simulate"
)

// A leftover is a field or a list item that the body does not set, and beside which
// the server refuses it: a union's other member, a default that no longer fits, an
// item that has the name of one of the body's.

// leftoverSearch finds the fewest of them to remove, by dry runs.
type leftoverSearch struct {
	write *write
	// inLive holds every field of the live object.
	inLive *fieldpath.Set
}

// removeLeftovers has the apply remove leftovers, if a dry run shows that the server
// then accepts the result. So a body that is wrong in itself removes nothing.
func (w *write) removeLeftovers(ctx context.Context, refusal error) bool {
	blamed := blamedFields(refusal)
	statusOnly := w.body.isPart && w.body.content["status"] != nil // to it, the owner's own spec would be a leftover
	if w.current == nil || statusOnly || len(blamed) == 0 || w.bodyIsIncomplete(ctx) || w.refusesOnlyTheChange(ctx) {
		return false
	}
	live, err := object.Unstructured(w.current, w.body.Ref.GVK)
	if err != nil {
		return false
	}
	inLive, inBody, err := simulate.FieldSets(live, w.body.asObject(w.draft.content))
	if err != nil {
		return false
	}
	candidates := notIn(inLive, inBody, nil)
	if lacksField(refusal) { // the body may yet gain it, so what others declare must stay
		candidates = slices.DeleteFunc(candidates, w.othersApply)
	}
	search := leftoverSearch{w, inLive}
	// Widen the circle only as far as needed: the farther fields may be immutable.
	var suspects []fieldpath.Path
	for _, ring := range byDistance(candidates, blamed) {
		suspects = append(suspects, ring...)
		if search.accepted(ctx, suspects) {
			leftovers := search.narrow(ctx, nil, suspects)
			return search.accepted(ctx, leftovers) && w.claim(search.withContent(leftovers)) == nil
		}
	}
	return false
}

func lacksField(refusal error) bool {
	return slices.ContainsFunc(remote.Causes(refusal), func(cause metav1.StatusCause) bool {
		return cause.Type == metav1.CauseTypeFieldValueRequired
	})
}

func (w *write) othersApply(path fieldpath.Path) bool {
	return object.Owns(w.managers(), path, func(entry metav1.ManagedFieldsEntry) bool {
		return w.byOthers(entry) && entry.Operation == metav1.ManagedFieldsOperationApply
	})
}

// bodyIsIncomplete reports whether the body only adds to someone else's object.
func (w *write) bodyIsIncomplete(ctx context.Context) bool {
	_, err := w.trial().post(ctx, w.draft.content)
	return lacksField(err)
}

// refusesOnlyTheChange reports whether a custom resource would be valid as a new
// object, so that a rule forbids the step to it. What such a rule reads is a guard.
func (w *write) refusesOnlyTheChange(ctx context.Context) bool {
	if kinds.BuiltIn(w.body.Ref.GVK) {
		return false
	}
	result, err := w.foresee(ctx)
	if err == nil {
		object.StripBookkeeping(result)
		_, err = w.trial().post(ctx, result)
	}
	return !apierrors.IsInvalid(err)
}

// blamedFields returns the names on the way to each field that the refusal blames, or
// nothing if it has a cause that no leftover explains.
func blamedFields(refusal error) (blamed [][]string) {
	for _, cause := range remote.Causes(refusal) {
		tooBig := cause.Type == metav1.CauseType(field.ErrorTypeTooLong) || cause.Type == metav1.CauseType(field.ErrorTypeTooMany)
		if cause.Field == "" || strings.HasPrefix(cause.Field, "metadata") || tooBig || quirks.IsImmutable(cause) {
			return nil
		}
		if cause.Field == "<nil>" { // a rule on the whole object
			blamed = append(blamed, nil)
			continue
		}
		names := strings.FieldsFunc(listIndex.ReplaceAllString(cause.Field, ""), func(r rune) bool { return strings.ContainsRune(".[]", r) })
		blamed = append(blamed, names)
	}
	return blamed
}

func steps(set *fieldpath.Set) *fieldpath.PathElementSet {
	all := &fieldpath.PathElementSet{}
	set.Members.Iterate(all.Insert)
	set.Children.Iterate(all.Insert)
	return all
}

// notIn returns the outermost paths of live that body has nothing of.
func notIn(live, body *fieldpath.Set, prefix fieldpath.Path) (paths []fieldpath.Path) {
	inBody := steps(body)
	steps(live).Iterate(func(step fieldpath.PathElement) {
		path := append(slices.Clip(prefix), step)
		switch {
		case len(path) == 1 && (*step.FieldName == "metadata" || *step.FieldName == "status"):
		case inBody.Has(step):
			paths = append(paths, notIn(live.WithPrefix(step), body.WithPrefix(step), path)...)
		default:
			paths = append(paths, path)
		}
	})
	return paths
}

// byDistance groups paths by how many names they share with a blamed field, the
// nearest first.
func byDistance(paths []fieldpath.Path, blamed [][]string) (rings [][]fieldpath.Path) {
	byShared := map[int][]fieldpath.Path{}
	for _, path := range paths {
		var names []string
		for _, step := range path {
			if step.FieldName != nil {
				names = append(names, *step.FieldName)
			}
		}
		nearest := 0
		for _, field := range blamed {
			shared := 0
			for shared < min(len(field), len(names)) && field[shared] == names[shared] {
				shared++
			}
			nearest = max(nearest, shared)
		}
		byShared[nearest] = append(byShared[nearest], path)
	}
	for _, shared := range slices.Backward(slices.Sorted(maps.Keys(byShared))) {
		rings = append(rings, byShared[shared])
	}
	return rings
}

func (s leftoverSearch) below(path fieldpath.Path) *fieldpath.Set {
	set := s.inLive
	for _, step := range path {
		set = set.WithPrefix(step)
	}
	return set
}

// withContent returns the paths and all that the live object has below them.
func (s leftoverSearch) withContent(paths []fieldpath.Path) *fieldpath.Set {
	all := fieldpath.NewSet(paths...)
	for _, path := range paths {
		s.below(path).Iterate(func(rest fieldpath.Path) { all.Insert(slices.Concat(path, rest)) })
	}
	return all
}

func (s leftoverSearch) accepted(ctx context.Context, removed []fieldpath.Path) bool {
	trial := s.write.trial()
	if trial.claim(s.withContent(removed)) != nil {
		return false
	}
	_, err := trial.send(ctx)
	return err == nil
}

// narrow returns the part of suspects that must go besides fixed. The server must
// accept the removal of both, and refuse that of fixed alone.
func (s leftoverSearch) narrow(ctx context.Context, fixed, suspects []fieldpath.Path) []fieldpath.Path {
	if len(suspects) == 1 {
		return s.narrowWithin(ctx, fixed, suspects[0])
	}
	first := suspects[:len(suspects)/2]
	second := suspects[len(suspects)/2:]
	for _, half := range [][]fieldpath.Path{first, second} {
		if s.accepted(ctx, slices.Concat(fixed, half)) {
			return s.narrow(ctx, fixed, half)
		}
	}
	ofFirst := s.narrow(ctx, slices.Concat(fixed, second), first)
	return slices.Concat(ofFirst, s.narrow(ctx, slices.Concat(fixed, ofFirst), second))
}

// narrowWithin looks for a part of one field that is enough. A list item goes whole.
func (s leftoverSearch) narrowWithin(ctx context.Context, fixed []fieldpath.Path, suspect fieldpath.Path) []fieldpath.Path {
	parts := notIn(s.below(suspect), fieldpath.NewSet(), suspect)
	isItem := suspect[len(suspect)-1].FieldName == nil
	if !isItem && len(parts) > 0 && s.accepted(ctx, slices.Concat(fixed, parts)) {
		if some := s.narrow(ctx, fixed, parts); !s.withContent(some).Equals(s.withContent(parts)) {
			return some
		}
	}
	return []fieldpath.Path{suspect}
}
