// Package rawjson finds the members of a JSON object without decoding them.
// encoding/json reads every byte of a value at least twice even to skip it,
// which is most of the cost of a large admission review.
//
// It checks structure only: that strings end and brackets pair up. Whoever
// decodes a member checks the rest.
package rawjson

import (
	"bytes"
	"encoding/json"
	"errors"
)

// maxDepth is the limit of encoding/json.
const maxDepth = 10000

var errMalformed = errors.New("not one well-formed JSON object")

// Members calls visit with each key and raw value of the object in data. The
// slices share data's memory.
func Members(data []byte, visit func(key, value []byte) error) error {
	rest, ok := cut(data, '{')
	if !ok {
		return errMalformed
	}
	for first := true; ; first = false {
		if tail, end := cut(rest, '}'); end && len(trim(tail)) == 0 {
			return nil
		}
		if !first {
			if rest, ok = cut(rest, ','); !ok {
				return errMalformed
			}
		}
		var key, value []byte
		if key, rest = next(rest); len(key) == 0 || key[0] != '"' {
			return errMalformed
		}
		if rest, ok = cut(rest, ':'); !ok {
			return errMalformed
		}
		if value, rest = next(rest); len(value) == 0 {
			return errMalformed
		}
		name := key[1 : len(key)-1]
		if bytes.IndexByte(name, '\\') >= 0 {
			var unescaped string
			if err := json.Unmarshal(key, &unescaped); err != nil {
				return err
			}
			name = []byte(unescaped)
		}
		if err := visit(name, value); err != nil {
			return err
		}
	}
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
			if closers = append(closers, c+2); len(closers) > maxDepth { // '}' and ']' in ASCII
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
