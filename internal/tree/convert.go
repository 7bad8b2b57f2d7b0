package tree

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"unicode/utf8"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/intstr"
	utiljson "k8s.io/apimachinery/pkg/util/json"
)

// MaxDepth is the deepest nesting accepted. The largest public CRDs reach
// about 50 levels.
const MaxDepth = 500

// ErrTooDeep reports nesting beyond [MaxDepth].
var ErrTooDeep = fmt.Errorf("nested more than %d levels deep", MaxDepth)

// Desired returns a new tree of what obj asks for: no status, no metadata that
// the server sets, and none of the zero structs that Go cannot leave out.
func Desired(obj runtime.Object, dropNulls bool) (map[string]any, error) {
	return converter{desired: true, dropNulls: dropNulls}.object(obj)
}

// Borrowed is [Desired], but only the top level and the metadata are sure to be
// new. The rest may be an unstructured object's own, and must not be changed.
func Borrowed(obj runtime.Object, dropNulls bool) (map[string]any, error) {
	return converter{desired: true, dropNulls: dropNulls, borrow: true}.object(obj)
}

// Observed returns a tree of obj without its status and the metadata that the
// server sets. It shares with obj as [Borrowed] does.
func Observed(obj runtime.Object) (map[string]any, error) { return converter{borrow: true}.object(obj) }

// ObservedField returns one top-level field of obj, which may be its status, or nil.
// It shares with obj as [Borrowed] does.
func ObservedField(obj runtime.Object, name string) (any, error) {
	content, err := converter{borrow: true, only: name}.object(obj)
	return content[name], err
}

// Outline returns a tree of obj, which must not be changed, for a reader that needs no
// field of that name. It spares converting those.
func Outline(obj runtime.Object, unneeded string) (map[string]any, error) {
	if u, untyped := obj.(runtime.Unstructured); untyped {
		return u.UnstructuredContent(), nil
	}
	return converter{unneeded: unneeded}.object(obj)
}

// DesiredStatus returns a new tree of the status that obj asks for, or nil.
func DesiredStatus(obj runtime.Object) (any, error) {
	content, err := converter{desired: true, only: "status"}.object(obj)
	if IsEmpty(content["status"]) {
		return nil, err
	}
	return content["status"], err
}

// ignored reports whether the field is the server's to set. parent is "" at the
// top of an object.
func ignored(parent, name string) bool {
	if parent == "" {
		return name == "status"
	}
	switch name {
	case "uid", "resourceVersion", "generation", "creationTimestamp", "deletionTimestamp",
		"deletionGracePeriodSeconds", "managedFields", "selfLink":
		return parent == "metadata"
	}
	return false
}

// converter exists because apimachinery's cannot tell a zero struct from one
// that was asked for, and encodes all that is about to be thrown away.
type converter struct {
	desired   bool
	dropNulls bool
	borrow    bool
	// only keeps that one top-level field.
	only string
	// unneeded is left out at any depth.
	unneeded string
	// copyBytes keeps the tree of an unstructured object from sharing with it.
	copyBytes bool
	// skipMetadata is set only while converting the object's own metadata.
	skipMetadata bool
}

func (c converter) object(obj runtime.Object) (map[string]any, error) {
	var root any = obj
	if u, ok := obj.(runtime.Unstructured); ok {
		root = u.UnstructuredContent()
	}
	converted, err := c.untyped(root, 0)
	if err != nil {
		return nil, err
	}
	content, ok := converted.(map[string]any)
	if !ok {
		return nil, fmt.Errorf("%T does not encode as a JSON object", obj)
	}
	return content, nil
}

// enter returns the converter for a field's value, or false to skip the field.
func (c converter) enter(name string, depth int) (converter, bool) {
	switch {
	case depth == 0 && c.only != "":
		return c, name == c.only
	case c.unneeded != "" && name == c.unneeded, depth == 0 && ignored("", name), c.skipMetadata && ignored("metadata", name):
		return c, false
	}
	c.skipMetadata = depth == 0 && name == "metadata"
	return c, true
}

func (c converter) untyped(v any, depth int) (any, error) {
	if depth > MaxDepth {
		return nil, ErrTooDeep
	}
	switch typed := v.(type) {
	case nil, bool, int64, float64:
		return v, nil
	case string:
		return v, c.checkText(typed)
	case json.Number:
		return viaJSON(v)
	case map[string]any:
		out := make(map[string]any, len(typed))
		for name, child := range typed {
			inner, keep := c.enter(name, depth)
			if !keep || c.drops(child) {
				continue
			}
			if c.borrow && depth == 0 && name != "metadata" && c.finished(child, 1) {
				out[name] = child
				continue
			}
			converted, err := inner.untyped(child, depth+1)
			if err != nil {
				return nil, At(Step{Key: name}, err)
			}
			out[name] = converted
		}
		return out, nil
	case []any:
		return list(len(typed), func(i int) (any, error) { return c.untyped(typed[i], depth+1) })
	}
	c.copyBytes = depth > 0
	return c.value(reflect.ValueOf(v), TypeOf(v), depth)
}

// finished reports whether converting v would only copy it.
func (c converter) finished(v any, depth int) bool {
	switch v := v.(type) {
	case string:
		return c.checkText(v) == nil
	case map[string]any:
		if v == nil || depth >= MaxDepth {
			return false
		}
		for _, child := range v {
			if c.drops(child) || !c.finished(child, depth+1) {
				return false
			}
		}
		return true
	case []any:
		return v != nil && depth < MaxDepth && !slices.ContainsFunc(v, func(item any) bool { return !c.finished(item, depth+1) })
	case nil, bool, int64, float64:
		return true
	}
	return false
}

func list(n int, item func(int) (any, error)) (any, error) {
	out := make([]any, n)
	for i := range out {
		var err error
		if out[i], err = item(i); err != nil {
			return nil, At(Index(i), err)
		}
	}
	return out, nil
}

// checkText refuses what JSON would silently replace with U+FFFD.
func (c converter) checkText(s string) error {
	if c.desired && !utf8.ValidString(s) {
		return errors.New("text is not valid UTF-8")
	}
	return nil
}

func (c converter) value(v reflect.Value, t *Type, depth int) (any, error) {
	if depth > MaxDepth {
		return nil, ErrTooDeep
	}
	if t.custom || t.retagged {
		if schema := t.schemaIn(v); schema.IsValid() {
			return c.value(schema, t.elem, depth)
		}
		encoded, err := custom(v)
		if err != nil || depth > 0 {
			return encoded, err
		}
		return c.untyped(encoded, depth) // a whole object has fields to leave out
	}
	switch v.Kind() {
	case reflect.String:
		return v.String(), c.checkText(v.String())
	case reflect.Bool:
		return v.Bool(), nil
	case reflect.Int, reflect.Int8, reflect.Int16, reflect.Int32, reflect.Int64:
		return v.Int(), nil
	case reflect.Pointer:
		if v.IsNil() {
			return nil, nil
		}
		return c.value(v.Elem(), t.elem, depth)
	case reflect.Interface:
		return c.untyped(v.Interface(), depth)
	case reflect.Struct:
		return c.structure(v, t, depth)
	case reflect.Slice:
		if !t.IsBytes() {
			return list(v.Len(), func(i int) (any, error) { return c.value(v.Index(i), t.elem, depth+1) })
		}
		if v.Len() == 0 {
			return "", nil
		}
		if c.copyBytes {
			return bytes.Clone(v.Bytes()), nil
		}
		return v.Bytes(), nil
	case reflect.Map:
		if t.goType.Key().Kind() == reflect.String {
			return c.mapping(v, t, depth)
		}
	}
	return viaJSON(v.Interface())
}

func (c converter) mapping(v reflect.Value, t *Type, depth int) (any, error) {
	c.skipMetadata = false
	out := make(map[string]any, v.Len())
	if texts, ok := reflect.TypeAssert[map[string]string](v); ok { // labels and data, without reflection for each key
		for key, text := range texts {
			if err := c.checkText(text); err != nil {
				return nil, At(Step{Key: key}, err)
			}
			out[key] = text
		}
		return out, nil
	}
	key := reflect.New(t.goType.Key()).Elem()
	elem := reflect.New(t.goType.Elem()).Elem()
	for entry := v.MapRange(); entry.Next(); {
		key.SetIterKey(entry)
		elem.SetIterValue(entry)
		converted, err := c.value(elem, t.elem, depth+1)
		if err != nil {
			return nil, At(Step{Key: key.String()}, err)
		}
		out[key.String()] = converted
	}
	return out, nil
}

func (c converter) structure(v reflect.Value, t *Type, depth int) (any, error) {
	out := map[string]any{}
	for i := range t.fields {
		f := &t.fields[i]
		field, err := v.FieldByIndexErr(f.index)
		if err != nil || c.omits(f, field) { // err: behind a nil embedded pointer
			continue
		}
		inner, keep := c.enter(f.Name, depth)
		zeroStatus := depth == 0 && c.desired && c.only != "" && field.IsZero() // also without omitempty
		if !keep || zeroStatus {
			continue
		}
		converted, err := inner.value(field, f.Type, depth+1)
		if err != nil {
			return nil, At(Step{Key: f.Name}, err)
		}
		if converted != nil {
			out[f.Name] = converted
		}
	}
	return out, nil
}

func (c converter) drops(v any) bool { return v == nil && c.dropNulls }

func (c converter) omits(f *Field, v reflect.Value) bool {
	switch v.Kind() {
	case reflect.Pointer, reflect.Interface:
		return v.IsNil()
	case reflect.Map, reflect.Slice:
		return v.IsNil() || (f.omitEmpty && v.Len() == 0)
	case reflect.Struct:
		omitsZero := f.omitZero || (f.omitEmpty && c.desired)
		return omitsZero && v.IsZero()
	}
	return (f.omitEmpty || f.omitZero) && v.IsZero()
}

func custom(v reflect.Value) (any, error) {
	if v.CanAddr() {
		v = v.Addr()
	}
	switch marshaler := v.Interface().(type) {
	case *intstr.IntOrString:
		if marshaler.Type == intstr.String {
			return marshaler.StrVal, nil
		}
		return int64(marshaler.IntVal), nil
	case interface{ ToUnstructured() any }:
		return marshaler.ToUnstructured(), nil
	default:
		return viaJSON(marshaler)
	}
}

func viaJSON(v any) (out any, err error) {
	data, err := json.Marshal(v)
	if err == nil {
		err = utiljson.Unmarshal(data, &out)
	}
	return out, err
}
