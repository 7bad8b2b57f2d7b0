// Package rawjson splits a JSON object or list without decoding its values.
// encoding/json and jsontext check every byte of a value even to skip it,
// which is most of the cost of a large admission review.
//
// It checks structure only: that strings end and brackets pair up. Whoever
// decodes a value checks the rest.
package rawjson

import (
	"bytes"
	"encoding/json"
	"errors"
	"unicode/utf8"
)

// maxDepth is the limit of encoding/json.
const maxDepth = 10000

var (
	errNoObject = errors.New("not one well-formed JSON object")
	errNoList   = errors.New("not one well-formed JSON list")
)

// IsNull reports whether data is empty or null.
func IsNull(data []byte) bool { return len(data) == 0 || string(data) == "null" }

// IsObject reports whether data begins as an object does.
func IsObject(data []byte) bool {
	_, found := cut(data, '{')
	return found
}

// IsList reports whether data begins as a list does.
func IsList(data []byte) bool {
	_, found := cut(data, '[')
	return found
}

// Members calls visit with each key and raw value of the object in data. The
// slices share data's memory.
func Members(data []byte, visit func(key, value []byte) error) error {
	rest, ok := cut(data, '{')
	if !ok {
		return errNoObject
	}
	for first := true; !closes(rest, '}'); first = false {
		var key, value []byte
		key, rest = nextElement(rest, first)
		rest, ok = cut(rest, ':')
		value, rest = next(rest)
		if !ok || len(key) == 0 || key[0] != '"' || len(value) == 0 {
			return errNoObject
		}
		name, err := unquote(key)
		if err != nil {
			return err
		}
		if err := visit(name, value); err != nil {
			return err
		}
	}
	return nil
}

// Object returns the raw members of the object in data, which share its memory.
func Object(data []byte) (map[string]json.RawMessage, error) {
	members := map[string]json.RawMessage{}
	err := Members(data, func(key, value []byte) error {
		members[string(key)] = value
		return nil
	})
	return members, err
}

// List returns the raw items of the list in data, which share its memory.
func List(data []byte) (items []json.RawMessage, _ error) {
	rest, ok := cut(data, '[')
	if !ok {
		return nil, errNoList
	}
	for !closes(rest, ']') {
		var item []byte
		item, rest = nextElement(rest, items == nil)
		if len(item) == 0 {
			return nil, errNoList
		}
		items = append(items, item)
	}
	return items, nil
}

// Member returns the raw value of one member, or nil.
func Member(data []byte, name string) (found []byte, err error) {
	err = Members(data, func(key, value []byte) error {
		if string(key) == name {
			found = value
		}
		return nil
	})
	return found, err
}

func trim(data []byte) []byte {
	for len(data) > 0 && (data[0] == ' ' || data[0] == '\n' || data[0] == '\t' || data[0] == '\r') {
		data = data[1:]
	}
	return data
}

func cut(data []byte, token byte) ([]byte, bool) {
	if data = trim(data); len(data) > 0 && data[0] == token {
		return data[1:], true
	}
	return data, false
}

// closes reports whether the bracket is all that is left.
func closes(data []byte, bracket byte) bool {
	rest, found := cut(data, bracket)
	return found && len(trim(rest)) == 0
}

// unquote reads a key as encoding/json does, which also replaces invalid UTF-8.
func unquote(key []byte) ([]byte, error) {
	name := key[1 : len(key)-1]
	if bytes.IndexByte(name, '\\') < 0 && utf8.Valid(name) {
		return name, nil
	}
	var decoded string
	err := json.Unmarshal(key, &decoded)
	return []byte(decoded), err
}

// nextElement is next for a key or an item, which follows a comma unless it is the first.
func nextElement(data []byte, first bool) (value, rest []byte) {
	data, follows := cut(data, ',')
	if follows == first {
		return nil, nil
	}
	return next(data)
}

// next splits off one value, which is empty if it is malformed.
func next(data []byte) (value, rest []byte) {
	data = trim(data)
	closers := make([]byte, 0, 64)
	for i := 0; i < len(data); i++ {
		switch c := data[i]; c {
		case '"':
			if i = closingQuote(data, i); i < 0 {
				return nil, nil
			}
		case '{', '[':
			closers = append(closers, c+2) // '}' and ']' in ASCII
			if len(closers) > maxDepth {
				return nil, nil
			}
			continue
		case '}', ']':
			if len(closers) == 0 {
				return data[:i], data[i:]
			}
			if closers[len(closers)-1] != c {
				return nil, nil
			}
			closers = closers[:len(closers)-1]
		case ',', ' ', '\n', '\t', '\r':
			if len(closers) == 0 {
				return data[:i], data[i:]
			}
			continue
		default:
			continue
		}
		if len(closers) == 0 {
			return data[:i+1], data[i+1:]
		}
	}
	return nil, nil
}

// closingQuote returns where the string that opens at start ends, or -1.
func closingQuote(data []byte, start int) int {
	for i := start + 1; ; i++ {
		offset := bytes.IndexByte(data[i:], '"')
		if offset < 0 {
			return -1
		}
		i += offset
		backslashes := 0
		for data[i-1-backslashes] == '\\' {
			backslashes++
		}
		if backslashes%2 == 0 {
			return i
		}
	}
}
