package jsonpatch

import (
	"bytes"
	"encoding/json"
	"errors"
	"reflect"
	"slices"

	"github.com/kubekeep/kubekeep/internal/rawjson"
	"github.com/kubekeep/kubekeep/internal/tree"
)

// member is the edit of one field of an object.
type member struct {
	name string
	edit Edit
}

// changedMembers returns the members in which Before and After differ, sorted by name.
func (e Edit) changedMembers() ([]member, error) {
	document, documentErr := membersOf(e.Document)
	before, beforeErr := membersOf(e.Before)
	after, afterErr := membersOf(e.After)
	if err := errors.Join(documentErr, beforeErr, afterErr); err != nil {
		return nil, err
	}
	var names []string
	for name, value := range after {
		if !bytes.Equal(before[name], value) {
			names = append(names, name)
		}
	}
	for name := range before {
		if after[name] == nil {
			names = append(names, name)
		}
	}
	slices.Sort(names)

	members := make([]member, len(names))
	for i, name := range names {
		field := e.Type.Child(name)
		edit := Edit{Document: document[name], Before: before[name], After: after[name], Type: field.Type}
		if e.Type.Kind() == reflect.Struct {
			if err := edit.undoOmission(field); err != nil {
				return nil, err
			}
		}
		members[i] = member{name, edit}
	}
	return members, nil
}

// undoOmission corrects for how Go encodes the zero of a struct's field. Nil means
// absent, even if it is written as null. A zero struct is still there, even if omitzero
// hides it, and the document may have unknown fields in it.
func (e *Edit) undoOmission(field tree.Field) error {
	if !rawjson.IsNull(e.Before) && !rawjson.IsNull(e.After) {
		return nil
	}
	var zero []byte
	if field.Type.Kind() == reflect.Struct && !field.IsPointer() {
		value, err := field.Type.RoundTrip(struct{}{})
		if err != nil {
			return err
		}
		if zero, err = json.Marshal(value); err != nil {
			return err
		}
	}
	if rawjson.IsNull(e.Before) {
		e.Before = zero
	}
	if rawjson.IsNull(e.After) {
		e.After = zero
	}
	return nil
}

// membersOf returns nothing for a text that is no object.
func membersOf(text []byte) (map[string]json.RawMessage, error) {
	if !rawjson.IsObject(text) {
		return nil, nil
	}
	return rawjson.Object(text)
}
