// Package tree turns Kubernetes objects into plain JSON trees, and hashes,
// compares, addresses and encodes those trees.
//
// A tree is made of map[string]any, []any, string, bool, int64, float64 and
// nil. It may also hold []byte, so that large binary values are not copied into
// base64 only to be compared.
package tree

import (
	"encoding"
	"encoding/json"
	jsonv2 "encoding/json/v2"
	"reflect"
	"slices"
	"strings"
	"sync"

	"github.com/kubekeep/kubekeep/internal/kubejson"
)

// Type is the JSON shape of a Go type. A nil *Type is an unknown shape, and
// its methods still work.
type Type struct {
	goType reflect.Type
	// custom is set for a type that marshals itself.
	custom bool
	// retagged is set for a struct that its fields do not describe in full: it quotes a
	// number, or embeds a map.
	retagged bool
	elem     *Type
	fields   []Field
	byName   map[string]*Field
}

// Field is a place in a [Type]: a struct field, a map value or a list item.
type Field struct {
	Name string
	Type *Type

	index     []int
	omitEmpty bool
	omitZero  bool
}

// shapes memoises typeOf, as encoding/json does. An entry never changes.
var shapes sync.Map

// TypeOf returns the shape of v's type.
func TypeOf(v any) *Type { return typeOf(reflect.TypeOf(v)) }

func typeOf(goType reflect.Type) *Type {
	known, ok := shapes.Load(goType)
	if !ok {
		known, _ = shapes.LoadOrStore(goType, build(goType, map[reflect.Type]*Type{}))
	}
	return known.(*Type)
}

// marshalers are the interfaces that encoding/json looks for.
var marshalers = []reflect.Type{
	reflect.TypeFor[jsonv2.MarshalerTo](),
	reflect.TypeFor[json.Marshaler](),
	reflect.TypeFor[encoding.TextAppender](),
	reflect.TypeFor[encoding.TextMarshaler](),
}

func build(goType reflect.Type, building map[reflect.Type]*Type) *Type {
	if t := building[goType]; t != nil {
		return t
	}
	t := &Type{goType: goType}
	building[goType] = t
	t.custom = slices.ContainsFunc(marshalers, reflect.PointerTo(goType).Implements)
	switch kind := goType.Kind(); {
	case isSchemaUnion(goType):
		schema, _ := goType.FieldByName("Schema")
		t.elem = build(schema.Type, building)
	case t.custom:
	case kind == reflect.Pointer, kind == reflect.Slice, kind == reflect.Array, kind == reflect.Map:
		t.elem = build(goType.Elem(), building)
	case kind == reflect.Struct:
		t.addFields(goType, nil, building)
		t.byName = make(map[string]*Field, len(t.fields))
		for i := range t.fields {
			t.byName[t.fields[i].Name] = &t.fields[i]
		}
	}
	return t
}

// isSchemaUnion recognises the types that hold a nested schema of a CRD, or else
// a list or a boolean. Their marshalers encode it once more for each level of depth.
func isSchemaUnion(goType reflect.Type) bool {
	return goType.PkgPath() == "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1" &&
		(goType.Name() == "JSONSchemaPropsOrArray" || goType.Name() == "JSONSchemaPropsOrBool")
}

// schemaIn returns the schema that v encodes as, if t is such a union.
func (t *Type) schemaIn(v reflect.Value) reflect.Value {
	if t.elem == nil {
		return reflect.Value{}
	}
	schema := v.FieldByName("Schema")
	list := v.FieldByName("JSONSchemas")
	noList := !list.IsValid() || list.Len() == 0
	if !schema.IsNil() && noList {
		return schema
	}
	return reflect.Value{}
}

// addFields flattens embedded structs. As in encoding/json, the shallowest
// field of a name hides the others.
func (t *Type) addFields(structType reflect.Type, parent []int, building map[reflect.Type]*Type) {
	for f := range structType.Fields() {
		tag := f.Tag.Get("json")
		options := strings.Split(tag, ",")
		index := slices.Concat(parent, f.Index)
		embedded := f.Type
		if embedded.Kind() == reflect.Pointer {
			embedded = embedded.Elem()
		}
		embeds := slices.Contains(options[1:], "embed")
		if (f.Anonymous || embeds) && options[0] == "" && embedded.Kind() == reflect.Struct {
			t.addFields(embedded, index, building)
			continue
		}
		if tag == "-" || !f.IsExported() {
			continue
		}
		if embeds || slices.Contains(options[1:], "string") {
			t.retagged = true
			continue
		}
		field := Field{
			Name: options[0], Type: build(f.Type, building), index: index,
			omitEmpty: slices.Contains(options[1:], "omitempty"),
			omitZero:  slices.Contains(options[1:], "omitzero"),
		}
		if field.Name == "" {
			field.Name = f.Name
		}
		if i := slices.IndexFunc(t.fields, func(other Field) bool { return other.Name == field.Name }); i < 0 {
			t.fields = append(t.fields, field)
		} else if len(index) < len(t.fields[i].index) {
			t.fields[i] = field
		}
	}
}

func (t *Type) target() *Type {
	for t != nil && t.goType.Kind() == reflect.Pointer {
		t = t.elem
	}
	return t
}

// Kind returns the Go kind behind any pointers. It is Invalid for a type that
// is unknown or marshals itself, and String for []byte.
func (t *Type) Kind() reflect.Kind {
	switch t = t.target(); {
	case t == nil || t.custom || t.goType.Kind() == reflect.Interface:
		return reflect.Invalid
	case t.IsBytes():
		return reflect.String
	}
	return t.goType.Kind()
}

// IsBytes reports whether the type is []byte, which JSON holds as base64.
func (t *Type) IsBytes() bool {
	return t.goType.Kind() == reflect.Slice && t.goType.Elem().Kind() == reflect.Uint8
}

// Child returns the named struct field, or the element of a map or list. Its
// Type is nil if there is no such place.
func (t *Type) Child(name string) Field {
	if t = t.target(); t == nil || t.custom {
		return Field{Name: name}
	}
	if field := t.byName[name]; field != nil {
		return *field
	}
	return Field{Name: name, Type: t.elem}
}

// Omits reports whether the field is absent or null once its Go type has held v.
func (f Field) Omits(v any) bool {
	if f.index == nil || !IsEmpty(v) {
		return false
	}
	switch f.Type.goType.Kind() {
	case reflect.Map, reflect.Slice:
		return true
	case reflect.Pointer, reflect.Interface:
		return false
	case reflect.Struct:
		return f.omitZero
	}
	return f.omitEmpty || f.omitZero
}

// IsPointer reports whether the field tells an empty value from an absent one.
func (f Field) IsPointer() bool { return f.Type != nil && f.Type.goType.Kind() == reflect.Pointer }

// Is reports whether the type, behind any pointers, is the Go type T.
func Is[T any](t *Type) bool {
	t = t.target()
	return t != nil && t.goType == reflect.TypeFor[T]()
}

// At returns the field that path leads to.
func (t *Type) At(path Path) Field {
	field := Field{Type: t}
	for _, step := range path {
		field = field.Type.Child(step.Name())
	}
	return field
}

// RoundTrip returns v as it reads once the Go type has held it: 0.5 becomes
// "500m" in a Quantity.
func (t *Type) RoundTrip(v any) (any, error) {
	if t == nil {
		return v, nil
	}
	data, err := json.Marshal(v)
	if err != nil {
		return nil, err
	}
	held := reflect.New(t.goType)
	if err := kubejson.Unmarshal(data, held.Interface()); err != nil {
		return nil, err
	}
	return converter{}.value(held.Elem(), t, 0)
}
