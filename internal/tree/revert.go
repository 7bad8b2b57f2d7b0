package tree

import (
	"maps"
	"slices"
)

// Revert returns current with the changes from before to after undone. It
// leaves a value that has changed again since, and returns the paths of those.
func Revert(before, after, current any) (reverted any, left []Path) {
	reverted = revert(nil, before, after, current, &left)
	return reverted, left
}

func revert(path Path, before, after, current any, left *[]Path) any {
	switch {
	case Equal(before, after), Equal(before, current):
		return current
	case Equal(after, current):
		return before
	}
	children := pair(before, after)
	if fields := maps.Clone(Map(current)); fields != nil && len(children) > 0 && !children[0].Step.intoList() {
		for _, child := range children {
			key := child.Step.Key
			if value := revert(append(slices.Clip(path), child.Step), child.Old, child.New, fields[key], left); value != nil {
				fields[key] = value
			} else if child.New != nil {
				delete(fields, key)
			}
		}
		return fields
	}
	if items := slices.Clone(List(current)); items != nil && len(children) > 0 && children[0].Step.Item != "" {
		for _, child := range children {
			now, _ := Path{child.Step}.Get(items)
			value := revert(append(slices.Clip(path), child.Step), child.Old, child.New, now, left)
			i := child.Step.find(items)
			switch {
			case i >= 0 && value != nil:
				items[i] = value
			case i >= 0:
				items = slices.Delete(items, i, i+1)
			case value != nil:
				items = slices.Insert(items, min(child.Step.find(List(before)), len(items)), value)
			}
		}
		return items
	}
	*left = append(*left, path)
	return current
}
