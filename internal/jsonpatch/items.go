package jsonpatch

import (
	"cmp"
	"encoding/json"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"
)

// none is the origin of a new item, and the partner of one that has none yet.
const none = -1

// item is a list item, before or after the edit.
type item struct {
	text  []byte
	index int
	// partner is the index of the same item in the other list.
	partner int
	// keyField and key are empty for an item without a key.
	keyField, key string
	// gap is the old index of the nearest paired item in front of this one.
	gap    int
	leaves sets.Set[leaf]
}

// lists is one list, before and after the edit.
type lists struct{ before, after []*item }

// findOrigins returns, for each item of after, the index that it had in before, or none.
// Values have no identity, so it goes from the surest evidence to the weakest. Each step
// looks items up in a map, and none compares all with all.
func findOrigins(before, after []json.RawMessage) ([]int, error) {
	l := lists{newItems(before), newItems(after)}
	steps := []func() error{l.pairUnchanged, l.pairByKey, l.pairByLeaves, l.pairByPlace, l.pairDuplicates}
	for _, step := range steps {
		if !slices.ContainsFunc(l.before, (*item).unpaired) || !slices.ContainsFunc(l.after, (*item).unpaired) {
			break
		}
		if err := step(); err != nil {
			return nil, err
		}
	}
	origins := make([]int, len(after))
	for i, it := range l.after {
		origins[i] = it.partner
	}
	return origins, nil
}

func newItems(texts []json.RawMessage) []*item {
	items := make([]*item, len(texts))
	for i, text := range texts {
		items[i] = &item{text: text, index: i, partner: none}
	}
	return items
}

func (it *item) unpaired() bool { return it.partner == none }

func pair(old, updated *item) {
	if old.unpaired() && updated.unpaired() {
		old.partner = updated.index
		updated.partner = old.index
	}
}

// group returns the items that have something in common, for each such thing.
func group[K comparable](l lists, of func(*item) K) map[K]lists {
	groups := make(map[K]lists, len(l.before))
	for _, it := range l.before {
		key := of(it)
		groups[key] = lists{append(groups[key].before, it), nil}
	}
	for _, it := range l.after {
		key := of(it)
		if g, found := groups[key]; found {
			groups[key] = lists{g.before, append(g.after, it)}
		}
	}
	return groups
}

func (l lists) unpaired() lists {
	paired := func(it *item) bool { return !it.unpaired() }
	return lists{slices.DeleteFunc(slices.Clone(l.before), paired), slices.DeleteFunc(slices.Clone(l.after), paired)}
}

func (l lists) pairInOrder() {
	for i := range min(len(l.before), len(l.after)) {
		pair(l.before[i], l.after[i])
	}
}

func textOf(it *item) string { return string(it.text) }

// pairUnchanged leaves equal items for later if their number has changed: which of them
// was edited or removed shows only by its place.
func (l lists) pairUnchanged() error {
	for _, equal := range group(l, textOf) {
		if len(equal.before) == len(equal.after) {
			equal.pairInOrder()
		}
	}
	return nil
}

// pairByKey pairs the items whose key no other item has.
func (l lists) pairByKey() error {
	for _, it := range slices.Concat(l.before, l.after) {
		if err := it.readKey(); err != nil {
			return err
		}
	}
	for key, same := range group(l, func(it *item) string { return it.keyField + it.key }) {
		if key != "" && len(same.before) == 1 && len(same.after) == 1 {
			same.pairInOrder()
		}
	}
	return nil
}

// pairByLeaves pairs similar items that share values which no other item has. Those
// that share the most go first.
func (l lists) pairByLeaves() error {
	oldOwners, err := soleOwners(l.before)
	if err != nil {
		return err
	}
	newOwners, err := soleOwners(l.after)
	if err != nil {
		return err
	}
	type match struct{ old, updated *item }
	shared := map[match]int{}
	for value, old := range oldOwners {
		updated := newOwners[value]
		if old != nil && updated != nil {
			shared[match{old, updated}]++
		}
	}
	bestFirst := func(a, b match) int {
		return cmp.Or(shared[b]-shared[a], a.old.index-b.old.index, a.updated.index-b.updated.index)
	}
	l.findGaps()
	for _, m := range slices.SortedFunc(maps.Keys(shared), bestFirst) {
		if m.old.unpaired() && m.updated.unpaired() && compare(m.old, m.updated).similar() {
			pair(m.old, m.updated)
		}
	}
	return nil
}

func (l lists) findGaps() {
	gap := none
	for _, it := range l.before {
		it.gap = gap
		if !it.unpaired() {
			gap = it.index
		}
	}
	gap = none
	for _, it := range l.after {
		it.gap = gap
		if !it.unpaired() {
			gap = it.partner
		}
	}
}

// pairByPlace pairs the items that stand in the same place between paired ones. If their
// number there has changed, the place says too little for any but equal items.
func (l lists) pairByPlace() error {
	l.findGaps()
	for _, gap := range group(l.unpaired(), func(it *item) int { return it.gap }) {
		sameNumber := len(gap.before) == len(gap.after)
		for i := range min(len(gap.before), len(gap.after)) {
			old := gap.before[i]
			updated := gap.after[i]
			edited := sameNumber && compare(old, updated).editedInPlace()
			if edited || textOf(old) == textOf(updated) {
				pair(old, updated)
			}
		}
	}
	return nil
}

// pairDuplicates takes the equal items that nothing told apart to have kept their order.
func (l lists) pairDuplicates() error {
	for _, equal := range group(l.unpaired(), textOf) {
		equal.pairInOrder()
	}
	return nil
}
