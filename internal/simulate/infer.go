package simulate

import (
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/managedfields"
	"k8s.io/kube-openapi/pkg/validation/spec"
	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"

	"github.com/kubekeep/kubekeep/internal/object"
	"github.com/kubekeep/kubekeep/internal/tree"
)

// inferTypes types a custom resource. Maps merge and lists are atomic, but for the two
// lists in metadata, and for those whose items the managed fields show to have keys.
func inferTypes(gvk schema.GroupVersionKind, live *unstructured.Unstructured) (managedfields.TypeConverter, error) {
	managed := fieldpath.NewSet()
	var content map[string]any
	if live != nil {
		content = live.Object
		for _, entry := range live.GetManagedFields() {
			if fields, err := object.FieldsOf(entry); err == nil {
				managed = managed.Union(fields)
			}
		}
	}
	metadata := fieldpath.NewSet(fieldpath.MakePathOrDie("metadata"))
	root := objectSchema(managed.RecursiveDifference(metadata), content)
	root.SetProperty("metadata", *metadataSchema())
	root.AddExtension("x-kubernetes-group-version-kind", []any{
		map[string]any{"group": gvk.Group, "version": gvk.Version, "kind": gvk.Kind},
	})
	const preserveUnknownFields = true
	return managedfields.NewTypeConverter(map[string]*spec.Schema{"resource": root}, preserveUnknownFields)
}

func metadataSchema() *spec.Schema {
	return new(spec.Schema).Typed("object", "").WithProperties(map[string]spec.Schema{
		"labels":          *spec.MapProperty(spec.StringProperty()),
		"annotations":     *spec.MapProperty(spec.StringProperty()),
		"finalizers":      *mergedBy(nil, spec.ArrayProperty(spec.StringProperty())),
		"ownerReferences": *mergedBy([]any{"uid"}, spec.ArrayProperty(atomicSchema())),
	})
}

// atomicSchema is that of any value that is managed as a whole.
func atomicSchema() *spec.Schema {
	atomic := &spec.Schema{}
	atomic.AddExtension("x-kubernetes-map-type", "atomic")
	return atomic
}

// mergedBy has the list's items merge by these keys or, if there are none, by value.
func mergedBy(keys []any, list *spec.Schema) *spec.Schema {
	if len(keys) == 0 {
		list.AddExtension("x-kubernetes-list-type", "set")
		return list
	}
	list.AddExtension("x-kubernetes-list-type", "map")
	list.AddExtension("x-kubernetes-list-map-keys", keys)
	return list
}

func objectSchema(managed *fieldpath.Set, live map[string]any) *spec.Schema {
	fields := new(spec.Schema).Typed("object", "")
	for step := range managed.Children.All() {
		if name := step.FieldName; name != nil {
			fields.SetProperty(*name, *valueSchema(managed.WithPrefix(step), tree.Map(live[*name])))
		}
	}
	// A map with content, of which no part has a manager, is managed as a whole.
	for step := range managed.Members.All() {
		if name := step.FieldName; name != nil && managed.WithPrefix(step).Empty() && len(tree.Map(live[*name])) > 0 {
			fields.SetProperty(*name, *atomicSchema())
		}
	}
	return fields
}

// valueSchema lets the value have any form, as a later body may give it another.
func valueSchema(managed *fieldpath.Set, live map[string]any) *spec.Schema {
	value := objectSchema(managed, live)
	value.Type = nil

	hasItems := false
	var keys []any
	itemFields := fieldpath.NewSet()
	inspect := func(step fieldpath.PathElement) {
		if step.FieldName != nil {
			return
		}
		hasItems = true
		itemFields = itemFields.Union(managed.WithPrefix(step))
		if step.Key != nil && len(*step.Key) > len(keys) {
			keys = nil
			for _, key := range *step.Key {
				keys = append(keys, key.Name)
			}
		}
	}
	managed.Members.Iterate(inspect)
	managed.Children.Iterate(inspect)
	if !hasItems {
		return value
	}
	item := atomicSchema()
	if !itemFields.Empty() {
		item = objectSchema(itemFields, nil)
	}
	value.Items = &spec.SchemaOrArray{Schema: item}
	return mergedBy(keys, value)
}
