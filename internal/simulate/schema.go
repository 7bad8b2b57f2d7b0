package simulate

import (
	"errors"
	"sync"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/managedfields"
	"k8s.io/client-go/applyconfigurations"
	"k8s.io/client-go/kubernetes/scheme"
	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"
	smdschema "sigs.k8s.io/structured-merge-diff/v6/schema"
	"sigs.k8s.io/structured-merge-diff/v6/typed"

	"github.com/kubekeep/kubekeep/internal/kinds"
	"github.com/kubekeep/kubekeep/internal/object"
	"github.com/kubekeep/kubekeep/internal/tree"
)

// typesOf returns the schema of a kind. That of a custom resource is inferred from
// live, which may be nil.
func typesOf(gvk schema.GroupVersionKind, live *unstructured.Unstructured) managedfields.TypeConverter {
	if hasSchema(gvk) {
		return applyconfigurations.NewTypeConverter(scheme.Scheme)
	}
	return inferred{managedfields.NewDeducedTypeConverter(), inferType(live)}
}

func hasSchema(gvk schema.GroupVersionKind) bool {
	return kinds.BuiltIn(gvk) && gvk.GroupKind() != kinds.CRD && gvk.GroupKind() != kinds.APIService
}

// Fits reports whether client-go has a schema for obj that has each of its fields,
// and by which no list repeats a key.
func Fits(obj *unstructured.Unstructured) bool {
	gvk := obj.GroupVersionKind()
	if !hasSchema(gvk) {
		return false
	}
	_, err := typesOf(gvk, nil).ObjectToTyped(obj)
	return err == nil
}

// FieldSets returns the fields of a live object and those of a patch for it.
func FieldSets(live, patch *unstructured.Unstructured) (inLive, inPatch *fieldpath.Set, err error) {
	converter := typesOf(patch.GroupVersionKind(), live)
	fieldsOf := func(obj *unstructured.Unstructured) (*fieldpath.Set, error) {
		value, err := converter.ObjectToTyped(obj, typed.AllowDuplicates)
		if err != nil {
			return nil, err
		}
		return value.ToFieldSet()
	}
	inLive, errLive := fieldsOf(live)
	inPatch, errPatch := fieldsOf(patch)
	return inLive, inPatch, errors.Join(errLive, errPatch)
}

// inferred types a custom resource. Maps merge and lists are atomic, but for the two
// lists in metadata, and for those whose items the managed fields show to have keys.
type inferred struct {
	managedfields.TypeConverter
	object typed.ParseableType
}

func (i inferred) ObjectToTyped(obj runtime.Object, opts ...typed.ValidationOptions) (*typed.TypedValue, error) {
	return i.object.FromUnstructured(obj.(*unstructured.Unstructured).Object, opts...)
}

func inferType(live *unstructured.Unstructured) typed.ParseableType {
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
	metadata := fieldpath.MakePathOrDie("metadata")
	root := structOf(managed.RecursiveDifference(fieldpath.NewSet(metadata)), content)
	root.Fields = append(root.Fields, smdschema.StructField{Name: "metadata", Type: named("metadata")})
	return typed.ParseableType{Schema: &baseTypes().Schema, TypeRef: smdschema.TypeRef{Inlined: smdschema.Atom{Map: root}}}
}

func named(name string) smdschema.TypeRef { return smdschema.TypeRef{NamedType: &name} }

func structOf(managed *fieldpath.Set, live map[string]any) *smdschema.Map {
	fields := &smdschema.Map{ElementType: named("deduced")}
	managed.Children.Iterate(func(step fieldpath.PathElement) {
		if step.FieldName != nil {
			fields.Fields = append(fields.Fields, smdschema.StructField{Name: *step.FieldName, Type: typeOf(managed.WithPrefix(step), tree.Map(live[*step.FieldName]))})
		}
	})
	// A map with content, of which no part has a manager, is managed as a whole.
	managed.Members.Iterate(func(step fieldpath.PathElement) {
		if step.FieldName != nil && managed.WithPrefix(step).Empty() && len(tree.Map(live[*step.FieldName])) > 0 {
			fields.Fields = append(fields.Fields, smdschema.StructField{Name: *step.FieldName, Type: named("atomic")})
		}
	})
	return fields
}

// typeOf lets the value have any form, as a later body may give it another.
func typeOf(managed *fieldpath.Set, live map[string]any) smdschema.TypeRef {
	list := &smdschema.List{ElementType: named("atomic"), ElementRelationship: smdschema.Atomic}
	items := fieldpath.NewSet()
	inspect := func(step fieldpath.PathElement) {
		if step.FieldName != nil {
			return
		}
		list.ElementRelationship = smdschema.Associative
		items = items.Union(managed.WithPrefix(step))
		if step.Key != nil && len(*step.Key) > len(list.Keys) {
			list.Keys = nil
			for _, key := range *step.Key {
				list.Keys = append(list.Keys, key.Name)
			}
		}
	}
	managed.Members.Iterate(inspect)
	managed.Children.Iterate(inspect)
	if !items.Empty() {
		list.ElementType = smdschema.TypeRef{Inlined: smdschema.Atom{Map: structOf(items, nil)}}
	}
	return smdschema.TypeRef{Inlined: smdschema.Atom{Scalar: new(smdschema.Untyped), List: list, Map: structOf(managed, live)}}
}

var baseTypes = sync.OnceValue(func() *typed.Parser {
	parser, err := typed.NewParser(`types:
- name: metadata
  map:
    elementType: {namedType: deduced}
    fields:
    - {name: labels, type: {map: {elementType: {scalar: string}}}}
    - {name: annotations, type: {map: {elementType: {scalar: string}}}}
    - {name: finalizers, type: {list: {elementType: {scalar: string}, elementRelationship: associative}}}
    - {name: ownerReferences, type: {list: {elementType: {namedType: atomic}, elementRelationship: associative, keys: [uid]}}}
- name: atomic
  scalar: untyped
  list: {elementType: {namedType: atomic}, elementRelationship: atomic}
  map: {elementType: {namedType: atomic}, elementRelationship: atomic}
- name: deduced
  scalar: untyped
  list: {elementType: {namedType: atomic}, elementRelationship: atomic}
  map: {elementType: {namedType: deduced}, elementRelationship: separable}
`)
	if err != nil {
		panic(err) // the text is constant
	}
	return parser
})
