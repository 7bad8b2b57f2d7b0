package match

import (
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/kubekeep/kubekeep/internal/object"
	"github.com/kubekeep/kubekeep/internal/rawjson"
	"github.com/kubekeep/kubekeep/internal/tree"
)

// FieldSet is a node of FieldsV1. Its keys are "f:name" for a field, "k:{...}"
// for a keyed list item, "v:..." for a set item and "." for the node itself. A
// node without children is owned whole.
type FieldSet map[string]any

func (s FieldSet) size() int {
	if _, self := s["."]; self {
		return len(s) - 1
	}
	return len(s)
}

// Field returns the node of a field, and whether there is one.
func (s FieldSet) Field(name string) (FieldSet, bool) {
	below, owned := s["f:"+name].(map[string]any)
	return below, owned
}

// Owned returns what manager applied to live, or false if that cannot be compared
// with a body of this version.
func Owned(live object.Object, manager, apiVersion string) (owned FieldSet, ok bool) {
	if u, untyped := live.(runtime.Unstructured); untyped { // GetManagedFields would encode every entry
		for _, entry := range tree.List(tree.Map(u.UnstructuredContent()["metadata"])["managedFields"]) {
			if e := tree.Map(entry); e["manager"] == manager && e["operation"] == "Apply" && e["subresource"] == nil {
				return tree.Map(e["fieldsV1"]), e["apiVersion"] == apiVersion
			}
		}
		return nil, true
	}
	entries := live.GetManagedFields()
	i := object.AppliedEntry(entries, manager)
	if i < 0 {
		return nil, true
	}
	if entries[i].FieldsV1 == nil {
		return nil, false
	}
	owned, err := ParseFieldSet(entries[i].FieldsV1.GetRawBytes())
	return owned, err == nil && entries[i].APIVersion == apiVersion
}

// ParseFieldSet needs no general decoder, as every value is again an object.
func ParseFieldSet(data []byte) (set FieldSet, err error) {
	err = rawjson.Members(data, func(key, value []byte) error {
		if set == nil {
			set = FieldSet{}
		}
		below, err := ParseFieldSet(value)
		set[string(key)] = map[string]any(below)
		return err
	})
	return set, err
}
