package match

import (
	"maps"
	"slices"
	"strings"

	"github.com/kubekeep/kubekeep/internal/tree"
)

// KeepOwned returns want with live's value wherever the owner owns the field. Where
// the two differ, the server or a webhook changed the value as it was written: any
// other writer would have taken the field over.
func KeepOwned(want, live any, owned FieldSet) any {
	if owned.size() == 0 {
		if fields, isMap := want.(map[string]any); isMap && len(fields) == 0 { // what others put there is not the owner's
			return want
		}
		return live
	}
	if items, isList := want.([]any); isList {
		kept := slices.Clone(items)
		paired, _ := pairItems(items, tree.List(live), owned)
		for i, item := range paired {
			if item != nil && item.found > 0 {
				kept[i] = KeepOwned(items[i], tree.List(live)[item.found-1], item.fields)
			}
		}
		return kept
	}
	if tree.Map(live) == nil {
		return want
	}
	kept := map[string]any{}
	maps.Copy(kept, tree.Map(want))
	for key, below := range owned {
		name, isField := strings.CutPrefix(key, "f:")
		value, present := tree.Map(live)[name]
		if isField && present {
			kept[name] = KeepOwned(kept[name], value, tree.Map(below))
		} else if isField {
			delete(kept, name)
		}
	}
	return kept
}

// empty is an empty map or list of a body, with what the live object has there.
type empty struct {
	inBody, inLive tree.Path
	live           any
	owned, others  FieldSet
}

// visit calls found for each one below this place.
func (e empty) visit(want any, found func(empty)) {
	isContainer := tree.Map(want) != nil || tree.List(want) != nil
	if isContainer && tree.IsEmpty(want) {
		found(e)
		return
	}
	for name, value := range tree.Map(want) {
		step := tree.Step{Key: name}
		owned, _ := e.owned.Field(name)
		others, _ := e.others.Field(name)
		e.below(step, step, owned, others).visit(value, found)
	}
	if items := tree.List(want); items != nil && e.owned.size() > 0 {
		paired, _ := pairItems(items, tree.List(e.live), e.owned)
		for i, item := range paired {
			if item != nil && item.found > 0 {
				e.below(tree.Index(i), tree.Index(item.found-1), item.fields, tree.Map(e.others[item.name])).visit(items[i], found)
			}
		}
	}
}

func (e empty) below(inBody, inLive tree.Step, owned, others FieldSet) empty {
	live, _ := tree.Path{inLive}.Get(e.live)
	return empty{append(slices.Clip(e.inBody), inBody), append(slices.Clip(e.inLive), inLive), live, owned, others}
}

// Emptied returns the paths in live of the maps and lists that the body asks to be
// empty, and whose whole content only the owner owns. An apply would leave null there.
func Emptied(body Body, live map[string]any, owned, others FieldSet) (paths []tree.Path) {
	empty{live: live, owned: owned, others: others}.visit(body.Content, func(e empty) {
		size := len(tree.Map(e.live)) + len(tree.List(e.live))
		allOwn := size > 0 && size <= e.owned.size() && e.others.size() == 0
		nullDiffers := !body.BuiltIn || body.Shape.At(e.inLive).IsPointer()
		if allOwn && nullDiffers && len(e.inLive) > 0 && e.inLive[0].Key != "metadata" {
			paths = append(paths, e.inLive)
		}
	})
	return paths
}

// SharedLists returns the paths in the body of the empty lists in which others own
// single items. An apply leaves those alone, as it would not the content of an atomic list.
func SharedLists(body Body, live map[string]any, owned, others FieldSet) (paths []tree.Path) {
	empty{live: live, owned: owned, others: others}.visit(body.Content, func(e empty) {
		if tree.List(e.live) != nil && e.owned.size() == 0 && e.others.size() > 0 {
			paths = append(paths, e.inBody)
		}
	})
	return paths
}
