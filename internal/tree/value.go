package tree

import (
	"bytes"
	"encoding/base64"
	"maps"
	"slices"
)

// Map returns v if it is a map, and otherwise a nil map, which reads as empty.
func Map(v any) map[string]any {
	m, _ := v.(map[string]any)
	return m
}

// List returns v if it is a list, and otherwise nil.
func List(v any) []any {
	l, _ := v.([]any)
	return l
}

// EnsureMap returns the map under key, which it adds if there is none.
func EnsureMap(parent map[string]any, key string) map[string]any {
	child := Map(parent[key])
	if child == nil {
		child = map[string]any{}
		parent[key] = child
	}
	return child
}

// IsEmpty reports whether v is null, false, zero, or has no length.
func IsEmpty(v any) bool {
	switch v := v.(type) {
	case map[string]any:
		return len(v) == 0
	case []any:
		return len(v) == 0
	case []byte:
		return len(v) == 0
	}
	return v == nil || v == "" || v == false || v == int64(0) || v == float64(0)
}

// Equal reports whether two trees encode to the same JSON.
func Equal(a, b any) bool {
	switch a := a.(type) {
	case map[string]any:
		b, ok := b.(map[string]any)
		return ok && maps.EqualFunc(a, b, Equal)
	case []any:
		b, ok := b.([]any)
		return ok && slices.EqualFunc(a, b, Equal)
	case []byte:
		if raw, ok := b.([]byte); ok {
			return bytes.Equal(a, raw)
		}
		return b == base64.StdEncoding.EncodeToString(a)
	case string:
		if raw, ok := b.([]byte); ok {
			return Equal(raw, a)
		}
	case int64:
		if f, ok := b.(float64); ok {
			return float64(a) == f && a == int64(f)
		}
	case float64:
		if i, ok := b.(int64); ok {
			return Equal(i, a)
		}
	}
	return a == b
}

// Clone copies a tree's maps and lists.
func Clone[T any](root T) T {
	return clone(root, func(leaf any) any { return leaf })
}

// CloneAsJSON is [Clone], with what decoding would give in place of each leaf that has no
// JSON type, such as bytes. One that cannot be encoded becomes nil.
func CloneAsJSON(root map[string]any) map[string]any {
	return clone(root, func(leaf any) any {
		switch leaf.(type) {
		case string, bool, int64, float64:
			return leaf
		}
		decoded, _ := viaJSON(leaf)
		return decoded
	})
}

func clone[T any](root T, convertLeaf func(any) any) T {
	var out any
	switch v := any(root).(type) {
	case nil:
		return root
	case map[string]any:
		m := make(map[string]any, len(v))
		for key, child := range v {
			m[key] = clone(child, convertLeaf)
		}
		out = m
	case []any:
		l := make([]any, len(v))
		for i, child := range v {
			l[i] = clone(child, convertLeaf)
		}
		out = l
	default:
		out = convertLeaf(v)
	}
	cloned, _ := out.(T) // a leaf may have become nil
	return cloned
}

// TextBytes returns the total length of a tree's strings.
func TextBytes(v any) (n int) {
	switch v := v.(type) {
	case map[string]any:
		for _, child := range v {
			n += TextBytes(child)
		}
	case []any:
		for _, child := range v {
			n += TextBytes(child)
		}
	case string:
		n = len(v)
	case []byte:
		n = len(v)
	}
	return n
}
