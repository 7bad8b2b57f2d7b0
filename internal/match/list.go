package match

import (
	"maps"
	"slices"
	"strconv"
	"strings"

	utiljson "k8s.io/apimachinery/pkg/util/json"

	"github.com/kubekeep/kubekeep/internal/tree"
)

// ownedItem is a list item that a FieldSet names.
type ownedItem struct {
	// name is its key in the FieldSet, and key the same decoded.
	name   string
	key    any
	fields FieldSet
	// wanted and found are its positions in the body and in live, from one.
	wanted, found int
}

// ownedList indexes the owned items of a keyed list or a set.
type ownedList struct {
	// keyFields is nil for a set, whose items are their own keys.
	keyFields []string
	byID      map[string]*ownedItem
}

// items compares a list whose items are owned one by one. Each wanted item
// must be owned, and be in live once, in the same order among the others.
func (m matcher) items(want, live []any, owned FieldSet, f tree.Field) bool {
	paired, count := pairItems(want, live, owned)
	if paired == nil || count != len(want) {
		return false
	}
	previous := 0
	for i, item := range paired {
		if item == nil || item.found <= previous || !m.owned(want[i], live[item.found-1], true, item.fields, f) {
			return false
		}
		previous = item.found
	}
	return true
}

// pairItems returns the owned item, or nil, for each wanted one, and how many are
// owned in all. It returns nothing if owned is no keyed list or live repeats a key.
func pairItems(want, live []any, owned FieldSet) (paired []*ownedItem, count int) {
	list, ok := parseOwnedList(owned)
	if !ok {
		return nil, 0
	}
	count = len(list.byID)
	paired = list.pair(want)
	for i, item := range paired {
		list.byID[list.id(want[i])] = item // a fake stores a key without its default
	}
	for i, value := range live {
		if item := list.byID[list.id(value)]; item != nil {
			if item.found != 0 {
				return nil, 0
			}
			item.found = i + 1
		}
	}
	return paired, count
}

func parseOwnedList(owned FieldSet) (ownedList, bool) {
	list := ownedList{byID: make(map[string]*ownedItem, len(owned))}
	for name, below := range owned {
		if name == "." {
			continue
		}
		item := &ownedItem{name: name, fields: tree.Map(below)}
		form, key, _ := strings.Cut(name, ":")
		if (form != "k" && form != "v") || utiljson.Unmarshal([]byte(key), &item.key) != nil {
			return list, false
		}
		if form == "k" && list.keyFields == nil {
			list.keyFields = slices.Collect(maps.Keys(tree.Map(item.key)))
		}
		if form == "k" && len(tree.Map(item.key)) != len(list.keyFields) {
			return list, false
		}
		list.byID[list.id(item.key)] = item
	}
	return list, len(list.byID) == owned.size()
}

// id returns text that is equal for items with equal keys.
func (l ownedList) id(item any) string {
	if l.keyFields == nil {
		return tree.Hash(item)
	}
	var id []byte
	for _, name := range l.keyFields {
		switch value := tree.Map(item)[name].(type) {
		case string:
			id = append(append(strconv.AppendInt(id, int64(len(value)), 10), ':'), value...)
		case int64:
			id = append(strconv.AppendInt(id, value, 10), ';')
		default:
			id = append(id, "#"+tree.Hash(value)...)
		}
	}
	return string(id)
}

// pair returns the owned item for each wanted one, or nil. Exact keys go first;
// an item that leaves a key field to its default takes the one key left that
// agrees with it.
func (l ownedList) pair(want []any) []*ownedItem {
	paired := make([]*ownedItem, len(want))
	for i, item := range want {
		if match := l.byID[l.id(item)]; match != nil && match.wanted == 0 {
			paired[i] = match
			match.wanted = i + 1
		}
	}
	// Indexed by the key fields given, which are nearly always the same ones.
	partial := map[string]map[string][]*ownedItem{}
	for i, item := range want {
		if paired[i] != nil || l.keyFields == nil {
			continue
		}
		given := ownedList{keyFields: slices.DeleteFunc(slices.Clone(l.keyFields), func(name string) bool { return tree.Map(item)[name] == nil })}
		names := strings.Join(given.keyFields, ",")
		if partial[names] == nil {
			partial[names] = map[string][]*ownedItem{}
			for _, candidate := range l.byID {
				if candidate.wanted == 0 {
					id := given.id(candidate.key)
					partial[names][id] = append(partial[names][id], candidate)
				}
			}
		}
		if candidates := partial[names][given.id(item)]; len(candidates) == 1 && candidates[0].wanted == 0 {
			paired[i] = candidates[0]
			candidates[0].wanted = i + 1
		}
	}
	return paired
}
