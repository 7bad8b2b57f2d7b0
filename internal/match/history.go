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

// Emptied returns the paths in live of the maps and lists that the body asks to be
// empty, and whose whole content only the owner owns. An apply would leave null there.
func Emptied(body Body, live map[string]any, owned, others FieldSet) (paths []tree.Path) {
	var visit func(path tree.Path, want, live any, owned, others FieldSet)
	visit = func(path tree.Path, want, live any, owned, others FieldSet) {
		if owned.size() == 0 {
			return
		}
		if want != nil && tree.IsEmpty(want) {
			size := len(tree.Map(live)) + len(tree.List(live))
			nullDiffers := !body.BuiltIn || body.Shape.At(path).IsPointer()
			if nullDiffers && size > 0 && size <= owned.size() && others.size() == 0 {
				paths = append(paths, slices.Clone(path))
			}
			return
		}
		for name, value := range tree.Map(want) {
			ownedBelow, _ := owned.Field(name)
			othersBelow, _ := others.Field(name)
			visit(append(path, tree.Step{Key: name}), value, tree.Map(live)[name], ownedBelow, othersBelow)
		}
		if items, isList := want.([]any); isList {
			paired, _ := pairItems(items, tree.List(live), owned)
			for i, item := range paired {
				if item != nil && item.found > 0 {
					visit(append(path, tree.Index(item.found-1)), items[i], tree.List(live)[item.found-1], item.fields, tree.Map(others[item.name]))
				}
			}
		}
	}
	visit(nil, body.Content, live, owned, others)
	return slices.DeleteFunc(paths, func(path tree.Path) bool { return len(path) == 0 || path[0].Key == "metadata" })
}
