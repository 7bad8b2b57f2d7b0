package tree

import (
	"maps"
	"slices"
	"strings"
)

// Change is one value that differs between two trees. Old or New is nil where
// the value is absent.
type Change struct {
	Path     Path
	Old, New any
}

// Diff returns the changes from before to after, in a stable order. List items
// are told apart by name where they have one; any other list that changed
// length or order is one change.
func Diff(before, after any) []Change { return diff(nil, make(Path, 0, 16), before, after) }

func diff(changes []Change, path Path, before, after any) []Change {
	if Equal(before, after) {
		return changes
	}
	count := len(changes)
	if wholeItem := len(path) > 0 && path[len(path)-1].intoList() && (before == nil || after == nil); !wholeItem {
		for _, child := range pair(before, after) {
			changes = diff(changes, append(path, child.Step), child.Old, child.New)
		}
	}
	if len(changes) == count {
		changes = append(changes, Change{slices.Clone(path), before, after})
	}
	return changes
}

// paired is a place that at least one of two trees has.
type paired struct {
	Step     Step
	Old, New any
}

// pair lines up the children of two maps or two lists. It returns nothing for
// values that can only be compared whole.
func pair(before, after any) (children []paired) {
	old := Map(before)
	updated := Map(after)
	step := func(key string) Step { return Step{Key: key} }
	bothMaps := (before == nil || old != nil) && (after == nil || updated != nil)
	if !bothMaps {
		oldItems := List(before)
		newItems := List(after)
		if oldItems == nil || newItems == nil {
			return nil
		}
		old = byName(oldItems)
		updated = byName(newItems)
		step = func(name string) Step { return Step{Key: "name", Item: name} }
		if old == nil || updated == nil {
			if len(oldItems) == len(newItems) && len(oldItems) > 0 && Map(oldItems[0]) != nil {
				for i := range oldItems {
					children = append(children, paired{Index(i), oldItems[i], newItems[i]})
				}
			}
			return children
		}
	}
	keys := slices.AppendSeq(slices.Collect(maps.Keys(old)), maps.Keys(updated))
	slices.Sort(keys)
	for _, key := range slices.Compact(keys) {
		children = append(children, paired{step(key), old[key], updated[key]})
	}
	return children
}

// byName indexes a list, or returns nil unless every item has its own name.
func byName(items []any) map[string]any {
	index := make(map[string]any, len(items))
	for _, item := range items {
		name, _ := Map(item)["name"].(string)
		if name == "" || strings.Contains(name, "]") || index[name] != nil {
			return nil
		}
		index[name] = item
	}
	return index
}
