package jsonpatch

import (
	"slices"

	utiljson "k8s.io/apimachinery/pkg/util/json"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/kubekeep/kubekeep/internal/tree"
)

// keyFields are what Kubernetes tells list items apart by. An item's key is the first
// of them that it has.
var keyFields = []string{"name", "key", "containerPort", "port", "ip", "type"}

// leaf is a string, number or boolean in an item, other than a zero.
type leaf struct {
	depth int
	field string
	value any
}

func (it *item) readKey() error {
	members, err := membersOf(it.text)
	for _, field := range keyFields {
		key := string(members[field])
		if !slices.Contains([]string{"", `""`, "0", "null"}, key) {
			it.keyField = field
			it.key = key
			break
		}
	}
	return err
}

// soleOwners reads the items' leaves, and returns for each the item that has it, or nil
// if several do.
func soleOwners(items []*item) (map[leaf]*item, error) {
	owners := map[leaf]*item{}
	for _, it := range items {
		var value any
		if err := utiljson.Unmarshal(it.text, &value); err != nil {
			return nil, err
		}
		it.leaves = sets.New[leaf]()
		it.addLeaves(leaf{value: value})
		for value := range it.leaves {
			if _, taken := owners[value]; taken {
				owners[value] = nil
			} else {
				owners[value] = it
			}
		}
	}
	return owners, nil
}

func (it *item) addLeaves(at leaf) {
	switch value := at.value.(type) {
	case map[string]any:
		for field, child := range value {
			it.addLeaves(leaf{at.depth + 1, field, child})
		}
	case []any:
		for _, child := range value {
			it.addLeaves(leaf{at.depth + 1, at.field, child})
		}
	default:
		if !tree.IsEmpty(value) {
			it.leaves.Insert(at)
		}
	}
}

// comparison says what became of an old item's leaves in a new one.
type comparison struct {
	kept, lost    int
	newKey, moved bool
}

func compare(old, updated *item) comparison {
	kept := old.leaves.Intersection(updated.leaves).Len()
	gainedKey := slices.Index(keyFields, updated.keyField) < slices.Index(keyFields, old.keyField) && updated.key != ""
	sameKey := old.keyField == updated.keyField && old.key == updated.key
	return comparison{
		kept:   kept,
		lost:   old.leaves.Len() - kept,
		newKey: old.key != "" && !sameKey && !gainedKey,
		moved:  old.gap != updated.gap,
	}
}

// similar asks more of an item with another key, which is usually another item.
func (c comparison) similar() bool {
	if c.newKey {
		return !c.moved && c.kept > c.lost
	}
	return c.kept >= c.lost
}

// editedInPlace also accepts the change of one value, unless a key is all that the item had.
func (c comparison) editedInPlace() bool {
	onlyKey := c.newKey && c.kept == 0
	return c.similar() || (c.lost == 1 && !onlyKey)
}
