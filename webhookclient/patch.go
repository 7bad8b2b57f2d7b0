package webhookclient

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	jsonpatch "gopkg.in/evanphx/json-patch.v4"

	"github.com/kubekeep/kubekeep/internal/rawjson"
)

// maxPatchOperations is the API server's limit on its clients' patches.
const maxPatchOperations = 10000

// applyPatch limits both the result and the sum of what the patch copies to
// maxBytes, or to the object's size if that is more.
func applyPatch(object []byte, patch jsonpatch.Patch, maxBytes int64) (patched []byte, err error) {
	defer recoverAsError(&err) // the patch library panics on some patches
	switch {
	case len(patch) == 0:
		return object, nil
	case len(patch) > maxPatchOperations:
		return nil, fmt.Errorf("it has more than %d operations", maxPatchOperations)
	case rawjson.IsNull(object):
		return nil, errors.New("the request has no object")
	}
	limit := max(maxBytes, int64(len(object)))
	if err := checkCopies(object, patch, limit); err != nil {
		return nil, err
	}
	patched, err = patch.Apply(object)
	if err != nil {
		return nil, err
	}
	if int64(len(patched)) > limit {
		return nil, fmt.Errorf("%w: the patched object passes %d bytes", ErrResponseTooLarge, limit)
	}
	return patched, nil
}

// checkCopies follows the patch in a dry run, to add up what it copies. Each copy
// can double the object, and the library's own limit is a global variable, which
// is the program's to set. Its version 5 has a limit for each call, but refuses
// patches that the API server applies, such as a replace of a missing member.
func checkCopies(object []byte, patch jsonpatch.Patch, limit int64) error {
	isCopy := func(operation jsonpatch.Operation) bool { return operation.Kind() == "copy" }
	if !slices.ContainsFunc(patch, isCopy) {
		return nil
	}
	run := dryRun{root: json.RawMessage(object)}
	for i, operation := range patch {
		if err := run.apply(operation); err != nil {
			return fmt.Errorf("operation %d: %w", i, err)
		}
		if run.copied > limit {
			return fmt.Errorf("%w: it copies more than %d bytes", ErrResponseTooLarge, limit)
		}
	}
	return nil
}

// dryRun reads paths as leniently as the library does. Its values are
// json.RawMessage, which copies share, until a path leads into one and it becomes
// a container.
type dryRun struct {
	root   any
	copied int64
}

func (d *dryRun) apply(operation jsonpatch.Operation) error {
	kind := operation.Kind()
	if kind == "test" {
		return nil
	}
	path, err := operation.Path()
	if err != nil {
		return err
	}
	value, err := d.operand(operation)
	if err != nil {
		return err
	}
	if kind == "replace" && path == "" {
		d.root = value
		return nil
	}
	parent, key, err := d.find(path)
	if err != nil {
		return err
	}
	switch kind {
	case "remove":
		parent.remove(key)
	case "replace":
		parent.set(key, value)
	default:
		parent.add(key, value)
	}
	return nil
}

// operand returns the value that an operation writes. A move removes it from its old place.
func (d *dryRun) operand(operation jsonpatch.Operation) (any, error) {
	kind := operation.Kind()
	if kind != "copy" && kind != "move" {
		if value := operation["value"]; value != nil {
			return *value, nil
		}
		return nil, nil
	}
	from, err := operation.From()
	if err != nil {
		return nil, err
	}
	parent, key, err := d.find(from)
	if err != nil {
		return nil, err
	}
	value := parent.get(key)
	if kind == "move" {
		parent.remove(key)
		return value, nil
	}
	data, isRaw := value.(json.RawMessage)
	if !isRaw {
		data, err = json.Marshal(value)
	}
	d.copied += int64(len(data))
	return data, err
}

// find returns the container that a JSON pointer leads into, and the key within it.
func (d *dryRun) find(pointer string) (parent container, key string, err error) {
	keys := strings.Split(pointer, "/")[1:]
	if len(keys) == 0 {
		return nil, "", fmt.Errorf("%q is not the path of a member", pointer)
	}
	parent, err = asContainer(d.root)
	if err != nil {
		return nil, "", err
	}
	d.root = parent
	last := len(keys) - 1
	for _, escaped := range keys[:last] {
		key := unescapeKey(escaped)
		child, err := asContainer(parent.get(key))
		if err != nil {
			return nil, "", fmt.Errorf("the object has no path %q", pointer)
		}
		parent.set(key, child)
		parent = child
	}
	return parent, unescapeKey(keys[last]), nil
}

func unescapeKey(key string) string {
	return strings.ReplaceAll(strings.ReplaceAll(key, "~1", "/"), "~0", "~")
}

// container is an object or an array. It ignores a bad index, which the library then reports.
type container interface {
	get(key string) any
	set(key string, value any)
	add(key string, value any)
	remove(key string)
}

func asContainer(value any) (container, error) {
	if c, ok := value.(container); ok {
		return c, nil
	}
	data, _ := value.(json.RawMessage)
	if rawjson.IsList(data) {
		raw, err := rawjson.List(data)
		items := make(jsonArray, len(raw))
		for i, item := range raw {
			items[i] = item
		}
		return &items, err
	}
	members := jsonObject{}
	err := rawjson.Members(data, func(key, value []byte) error {
		members[string(key)] = json.RawMessage(value)
		return nil
	})
	return members, err
}

type jsonObject map[string]any

func (o jsonObject) get(key string) any        { return o[key] }
func (o jsonObject) set(key string, value any) { o[key] = value }
func (o jsonObject) add(key string, value any) { o[key] = value }
func (o jsonObject) remove(key string)         { delete(o, key) }

type jsonArray []any

func (a *jsonArray) get(key string) any {
	if i, ok := parseIndex(key, len(*a)); ok {
		return (*a)[i]
	}
	return nil
}

func (a *jsonArray) set(key string, value any) {
	if i, ok := parseIndex(key, len(*a)); ok {
		(*a)[i] = value
	}
}

func (a *jsonArray) add(key string, value any) {
	if key == "-" {
		*a = append(*a, value)
	} else if i, ok := parseIndex(key, len(*a)+1); ok {
		*a = slices.Insert(*a, i, value)
	}
}

func (a *jsonArray) remove(key string) {
	if i, ok := parseIndex(key, len(*a)); ok {
		*a = slices.Delete(*a, i, i+1)
	}
}

// parseIndex counts a negative index from the end, as the library does.
func parseIndex(key string, length int) (int, bool) {
	i, err := strconv.Atoi(key)
	if i < 0 {
		i += length
	}
	return i, err == nil && 0 <= i && i < length
}
