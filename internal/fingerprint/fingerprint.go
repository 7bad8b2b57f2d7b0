// Package fingerprint tells whether a Go value is the same as an
// earlier one that is no longer there. A fingerprint holds only within one process.
package fingerprint

import (
	"hash/maphash"
	"math"
	"math/bits"
	"reflect"
	"time"
)

// Sum is a fingerprint. The zero value is that of nothing.
type Sum uint64

// seed is random, so that nobody can make two values collide.
var seed = maphash.MakeSeed()

var salt = maphash.String(seed, "") | 1

// maxDepth is above any nesting that an object may have. What lies deeper is ignored,
// and such an object is refused before its fingerprint is remembered.
const maxDepth = 2000

// Number returns the fingerprint of what s stands for, followed by n.
func (s Sum) Number(n uint64) Sum {
	const odd = 0x9e3779b97f4a7c15
	high, low := bits.Mul64(uint64(s)^n^salt, odd)
	return Sum((high ^ low) + bits.RotateLeft64(uint64(s), 29))
}

// Text is Number for a string.
func (s Sum) Text(text string) Sum { return s.Number(maphash.String(seed, text)) }

// Value is Number for any value, with all that it points to.
func (s Sum) Value(v any) Sum { return s.untyped(v, 0) }

func (s Sum) tag(kind reflect.Kind, length int) Sum {
	return s.Number(uint64(kind)<<56 | uint64(length))
}

// untyped reads the types of an unstructured object without reflection.
func (s Sum) untyped(v any, depth int) Sum {
	if depth > maxDepth {
		return s
	}
	switch v := v.(type) {
	case string:
		return s.Text(v)
	case map[string]any:
		var entries Sum // their sum does not depend on their order
		for key, value := range v {
			entries += Sum(0).Text(key).untyped(value, depth+1)
		}
		return s.tag(reflect.Map, len(v)).Number(uint64(entries))
	case []any:
		s = s.tag(reflect.Slice, len(v))
		for _, item := range v {
			s = s.untyped(item, depth+1)
		}
		return s
	}
	value := reflect.ValueOf(v)
	return s.tag(value.Kind(), 0).reflected(value, depth)
}

func (s Sum) reflected(v reflect.Value, depth int) Sum {
	if depth > maxDepth {
		return s
	}
	switch v.Kind() {
	case reflect.String:
		return s.Text(v.String())
	case reflect.Bool:
		if v.Bool() {
			return s.Number(1)
		}
	case reflect.Int, reflect.Int8, reflect.Int16, reflect.Int32, reflect.Int64:
		return s.Number(uint64(v.Int()))
	case reflect.Uint, reflect.Uint8, reflect.Uint16, reflect.Uint32, reflect.Uint64:
		return s.Number(v.Uint())
	case reflect.Float32, reflect.Float64:
		return s.Number(math.Float64bits(v.Float()))
	case reflect.Struct:
		return s.fields(v, depth)
	case reflect.Array:
		return s.items(v, depth)
	case reflect.Pointer, reflect.Interface, reflect.Slice, reflect.Map:
		if !v.IsNil() {
			return s.tag(v.Kind(), 0).referenced(v, depth)
		}
	}
	return s.Number(0)
}

// fields passes over the empty ones, which are most of a Kubernetes object's.
func (s Sum) fields(v reflect.Value, depth int) Sum {
	count := v.NumField()
	for i := range count {
		field := v.Field(i)
		switch field.Kind() {
		case reflect.String:
			if field.Len() == 0 {
				continue
			}
		case reflect.Pointer, reflect.Interface, reflect.Slice, reflect.Map:
			if field.IsNil() {
				continue
			}
		}
		s = s.tag(reflect.Struct, i).reflected(field, depth+1)
	}
	return s.tag(reflect.Struct, count)
}

func (s Sum) referenced(v reflect.Value, depth int) Sum {
	switch {
	case v.Kind() == reflect.Slice && v.Type().Elem().Kind() == reflect.Uint8:
		return s.Number(maphash.Bytes(seed, v.Bytes()))
	case v.Kind() == reflect.Slice:
		return s.items(v, depth)
	case v.Kind() == reflect.Map:
		return s.entries(v, depth)
	case v.Type() == reflect.TypeFor[*time.Location](): // shared, filled in lazily, and no part of the instant
		return s
	case v.Kind() == reflect.Interface && v.CanInterface():
		return s.untyped(v.Interface(), depth+1)
	}
	return s.reflected(v.Elem(), depth+1)
}

func (s Sum) items(v reflect.Value, depth int) Sum {
	s = s.Number(uint64(v.Len()))
	for i := range v.Len() {
		s = s.reflected(v.Index(i), depth+1)
	}
	return s
}

func (s Sum) entries(v reflect.Value, depth int) Sum {
	var entries Sum
	var plain any
	if v.CanInterface() {
		plain = v.Interface()
	}
	switch plain := plain.(type) {
	case map[string]any:
		return s.untyped(plain, depth)
	case map[string]string:
		for key, text := range plain {
			entries += Sum(0).Text(key).Text(text)
		}
	case nil: // an unexported map, whose entries may not be assigned
		for entry := v.MapRange(); entry.Next(); {
			entries += Sum(0).reflected(entry.Key(), depth+1).reflected(entry.Value(), depth+1)
		}
	default:
		key := reflect.New(v.Type().Key()).Elem()
		value := reflect.New(v.Type().Elem()).Elem()
		for entry := v.MapRange(); entry.Next(); {
			key.SetIterKey(entry)
			value.SetIterValue(entry)
			entries += Sum(0).reflected(key, depth+1).reflected(value, depth+1)
		}
	}
	return s.Number(uint64(v.Len())).Number(uint64(entries))
}
