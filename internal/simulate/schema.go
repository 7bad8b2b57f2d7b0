package simulate

import (
	"bytes"
	"errors"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/managedfields"
	"k8s.io/client-go/applyconfigurations"
	"k8s.io/client-go/kubernetes/scheme"
	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"

	"github.com/kubekeep/kubekeep/internal/kinds"
)

// apimachinery v0.37 is built on structured-merge-diff v6, and v0.38 on v7. To compile
// with either, this package passes it no type of that module.

// allowDuplicates is typed.AllowDuplicates in both.
const allowDuplicates = 0

// typesOf returns the schema of a kind. That of a custom resource is inferred from
// live, which may be nil.
func typesOf(gvk schema.GroupVersionKind, live *unstructured.Unstructured) (managedfields.TypeConverter, error) {
	if hasSchema(gvk) {
		return builtInTypes(), nil
	}
	return inferTypes(gvk, live)
}

func builtInTypes() managedfields.TypeConverter {
	return applyconfigurations.NewTypeConverter(scheme.Scheme)
}

func hasSchema(gvk schema.GroupVersionKind) bool {
	return kinds.BuiltIn(gvk) && gvk.GroupKind() != kinds.CRD && gvk.GroupKind() != kinds.APIService
}

// Fits reports whether client-go has a schema for obj that has each of its fields,
// and by which no list repeats a key.
func Fits(obj *unstructured.Unstructured) bool {
	if !hasSchema(obj.GroupVersionKind()) {
		return false
	}
	_, err := builtInTypes().ObjectToTyped(obj)
	return err == nil
}

// FieldSets returns the fields of a live object and those of a patch for it.
func FieldSets(live, patch *unstructured.Unstructured) (inLive, inPatch *fieldpath.Set, err error) {
	types, err := typesOf(patch.GroupVersionKind(), live)
	if err != nil {
		return nil, nil, err
	}
	inLive, errLive := fieldsOf(live, types)
	inPatch, errPatch := fieldsOf(patch, types)
	return inLive, inPatch, errors.Join(errLive, errPatch)
}

func fieldsOf(obj *unstructured.Unstructured, types managedfields.TypeConverter) (*fieldpath.Set, error) {
	value, err := types.ObjectToTyped(obj, allowDuplicates)
	if err != nil {
		return nil, err
	}
	theirs, err := value.ToFieldSet()
	if err != nil {
		return nil, err
	}
	data, err := theirs.ToJSON()
	if err != nil {
		return nil, err
	}
	fields := fieldpath.NewSet()
	return fields, fields.FromJSON(bytes.NewReader(data))
}
