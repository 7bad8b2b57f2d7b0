package match

import (
	"maps"
	"slices"

	"github.com/kubekeep/kubekeep/internal/tree"
)

// A Go type is a poor view of a stored object. It lacks the fields that it does not
// know, and shows zeros where the server has nothing. managedFields reveal both.

// WithoutPadding returns a value of a Go type without the zeros that no manager has.
func WithoutPadding(value any, managed FieldSet) any {
	if items := tree.List(value); items != nil {
		kept := slices.Clone(items)
		paired, _ := pairItems(items, items, managed)
		for i, item := range paired {
			if item != nil && item.fields.size() > 0 {
				kept[i] = WithoutPadding(items[i], item.fields)
			}
		}
		return kept
	}
	if tree.Map(value) == nil {
		return value
	}
	kept := map[string]any{}
	for name, child := range tree.Map(value) {
		below, isManaged := managed.Field(name)
		if !isManaged || below.size() > 0 {
			child = WithoutPadding(child, below)
		}
		if isManaged || !tree.IsEmpty(child) {
			kept[name] = child
		}
	}
	return kept
}

// Operation is one step of a JSON patch.
type Operation struct {
	Op    string `json:"op"`
	From  string `json:"from,omitempty"`
	Path  string `json:"path"`
	Value any    `json:"value"`
}

// Patch returns the JSON patch that turns live into result. It goes into whatever is
// managed part by part, so that parts which live does not show stay, and replaces any
// other value whole. managed has the fields of all managers; others lacks the owner's.
func Patch(live, result map[string]any, managed, others FieldSet) []Operation {
	return place{managed: managed, others: others}.patchFields(live, result)
}

// place is where a value is, and who manages it.
type place struct {
	path            tree.Path
	managed, others FieldSet
}

func (p place) below(step tree.Step, managedName string) place {
	return place{append(slices.Clip(p.path), step), tree.Map(p.managed[managedName]), tree.Map(p.others[managedName])}
}

func (p place) operation(op string, value any) Operation {
	return Operation{Op: op, Path: p.path.Pointer(), Value: value}
}

func (p place) patchFields(live, result map[string]any) (patch []Operation) {
	both := map[string]any{}
	maps.Copy(both, live)
	maps.Copy(both, result)
	for _, name := range slices.Sorted(maps.Keys(both)) {
		field := p.below(tree.Step{Key: name}, "f:"+name)
		have, exists := live[name]
		want, stays := result[name]
		switch {
		case want == nil && tree.Map(have) != nil && field.others.size() > 0: // what they have is out of view
			patch = append(patch, field.patchFields(tree.Map(have), nil)...)
		case !stays:
			patch = append(patch, field.operation("remove", nil))
		case !exists && tree.Map(want) != nil && field.others.size() > 0: // likewise
			patch = append(patch, field.patchFields(nil, tree.Map(want))...)
		case !exists:
			patch = append(patch, field.operation("add", want))
		default:
			patch = append(patch, field.patchValue(have, want, "add")...)
		}
	}
	return patch
}

// patchValue uses the operation overwrite for a value that changes whole.
func (p place) patchValue(live, result any, overwrite string) []Operation {
	if tree.Equal(live, result) {
		return nil
	}
	if p.managed.size() > 0 {
		if tree.Map(live) != nil && tree.Map(result) != nil {
			return p.patchFields(tree.Map(live), tree.Map(result))
		}
		list, keyed := parseOwnedList(p.managed)
		if keyed && tree.List(live) != nil && tree.List(result) != nil {
			return p.patchItems(tree.List(live), tree.List(result), list)
		}
	}
	return []Operation{p.operation(overwrite, result)}
}

// patchItems moves each item that stays to its new position, with all that is in it.
func (p place) patchItems(live, result []any, list ownedList) (patch []Operation) {
	// rest holds the live items that are not yet placed. They follow those that are.
	rest := slices.Clone(live)
	for i, want := range result {
		id := list.id(want)
		var name string
		if managed := list.byID[id]; managed != nil {
			name = managed.name
		}
		item := p.below(tree.Index(i), name)
		at := slices.IndexFunc(rest, func(have any) bool { return list.id(have) == id })
		if at < 0 {
			patch = append(patch, item.operation("add", want))
			continue
		}
		if at > 0 {
			move := item.operation("move", nil)
			move.From = p.below(tree.Index(i+at), name).path.Pointer()
			patch = append(patch, move)
		}
		patch = append(patch, item.patchValue(rest[at], want, "replace")...)
		rest = slices.Delete(rest, at, at+1)
	}
	for range rest {
		patch = append(patch, p.below(tree.Index(len(result)), "").operation("remove", nil))
	}
	return patch
}
