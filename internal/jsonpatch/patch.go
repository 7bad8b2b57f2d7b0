// Package jsonpatch turns the edit of a Go value into a JSON patch (RFC 6902) for the
// document that the value was decoded from.
//
// A Go type is a poor view of a document: it lacks the fields that it does not know, adds
// zeros of its own, and spells some values differently. So the edit is found by comparing
// two encodings of the value, which share those faults, and is then fitted to the document.
package jsonpatch

import (
	"bytes"
	"encoding/json"
	"errors"
	"slices"

	"github.com/kubekeep/kubekeep/internal/rawjson"
	"github.com/kubekeep/kubekeep/internal/tree"
)

// Edit is one place in three JSON texts. Each is nil where its text has nothing.
type Edit struct {
	// Document is what the patch applies to.
	Document []byte
	// Before and After are json.Marshal's encodings of the Go value, before and after its edit.
	Before, After []byte
	// Type is the shape of the Go value, or nil for plain JSON.
	Type *tree.Type
}

// Patch returns the operations that make the edit, or nil if none is needed. It reads
// only as deep as Before and After differ.
func (e Edit) Patch() ([]byte, error) {
	if bytes.Equal(e.Before, e.After) {
		return nil, nil
	}
	if !rawjson.IsObject(e.Document) || !rawjson.IsObject(e.Before) || !rawjson.IsObject(e.After) {
		return nil, errors.New("the value is not a JSON object")
	}
	var p patch
	err := p.object(nil, e)
	if err != nil || len(p) == 0 {
		return nil, err
	}
	return json.Marshal(p)
}

type operation struct {
	Op    string          `json:"op"`
	Path  string          `json:"path"`
	Value json.RawMessage `json:"value,omitempty"`
}

type patch []operation

func (p *patch) append(op string, path tree.Path, value []byte) {
	*p = append(*p, operation{Op: op, Path: path.Pointer(), Value: value})
}

// value uses the operation overwrite for a value that changes whole.
func (p *patch) value(path tree.Path, e Edit, overwrite string) error {
	switch {
	case bytes.Equal(e.Before, e.After):
	case e.After == nil:
		if e.Document != nil {
			p.append("remove", path, nil)
		}
	case rawjson.IsObject(e.After) && rawjson.IsObject(e.Document):
		return p.object(path, e)
	case rawjson.IsList(e.After) && rawjson.IsList(e.Document) && rawjson.IsList(e.Before):
		return p.list(path, e)
	case rawjson.IsNull(e.Document):
		added, err := e.changedPart()
		if added != nil {
			p.append(overwrite, path, added)
		}
		return err
	default:
		p.append(overwrite, path, e.After)
	}
	return nil
}

func (p *patch) object(path tree.Path, e Edit) error {
	members, err := e.changedMembers()
	if err != nil {
		return err
	}
	for _, m := range members {
		if err := p.value(append(path, tree.Step{Key: m.name}), m.edit, "add"); err != nil {
			return err
		}
	}
	return nil
}

func (p *patch) list(path tree.Path, e Edit) error {
	document, documentErr := rawjson.List(e.Document)
	before, beforeErr := rawjson.List(e.Before)
	after, afterErr := rawjson.List(e.After)
	if err := errors.Join(documentErr, beforeErr, afterErr); err != nil {
		return err
	}
	if len(document) != len(before) { // the Go type has its own idea of the items
		p.append("replace", path, e.After)
		return nil
	}
	origins, err := findOrigins(before, after)
	if err != nil {
		return err
	}
	if err := p.keepItems(path, document, origins); err != nil {
		return err
	}
	itemType := e.Type.Child("").Type
	for i, origin := range origins {
		itemPath := append(path, tree.Index(i))
		if origin == none {
			p.append("add", itemPath, after[i])
			continue
		}
		item := Edit{Document: document[origin], Before: before[origin], After: after[i], Type: itemType}
		if err := p.value(itemPath, item, "replace"); err != nil {
			return err
		}
	}
	return nil
}

// keepItems leaves in the list only the items that origins names, in that order.
func (p *patch) keepItems(path tree.Path, items []json.RawMessage, origins []int) error {
	kept := slices.DeleteFunc(slices.Clone(origins), func(origin int) bool { return origin == none })
	if slices.IsSorted(kept) {
		for i := range slices.Backward(items) {
			if _, stays := slices.BinarySearch(kept, i); !stays {
				p.append("remove", append(path, tree.Index(i)), nil)
			}
		}
		return nil
	}
	// The document's own items, in one operation: each "move" would cost the server a
	// copy of the list.
	reordered := make([]json.RawMessage, len(kept))
	for i, origin := range kept {
		reordered[i] = items[origin]
	}
	value, err := json.Marshal(reordered)
	p.append("replace", path, value)
	return err
}

// changedPart returns After without the zeros that the edit did not touch, or nil if
// that leaves nothing.
func (e Edit) changedPart() ([]byte, error) {
	if !rawjson.IsObject(e.Before) || !rawjson.IsObject(e.After) {
		return e.After, nil
	}
	members, err := e.changedMembers()
	if err != nil {
		return nil, err
	}
	parts := map[string]json.RawMessage{}
	for _, m := range members {
		part, err := m.edit.changedPart()
		if err != nil {
			return nil, err
		}
		if part != nil {
			parts[m.name] = part
		}
	}
	if len(parts) == 0 {
		return nil, nil
	}
	return json.Marshal(parts)
}
