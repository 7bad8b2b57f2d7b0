package quirks

import (
	"bytes"
	"encoding/base64"
	"maps"
	"slices"
	"strings"

	"github.com/kubekeep/kubekeep/internal/tree"
)

// dropRule is a node in the tree of the paths at which a kind drops something.
type dropRule struct {
	drops func(value any) bool
	below map[string]*dropRule
}

func compileDrops(kind Kind) *dropRule {
	root := &dropRule{}
	add := func(paths []string, drops func(any) bool) {
		for _, path := range paths {
			rule := root
			for name := range strings.SplitSeq(path, ".") {
				if rule.below == nil {
					rule.below = map[string]*dropRule{}
				}
				if rule.below[name] == nil {
					rule.below[name] = &dropRule{}
				}
				rule = rule.below[name]
			}
			rule.drops = drops
		}
	}
	add(kind.blanks, tree.IsEmpty)
	add(kind.ignored, func(any) bool { return true })
	add(kind.certificates, isPlaceholder)
	return root
}

// isPlaceholder reports whether a caBundle, raw or in base64, holds no certificate.
func isPlaceholder(value any) bool {
	data, raw := value.([]byte)
	text, encoded := value.(string)
	if encoded {
		data, _ = base64.StdEncoding.DecodeString(text) // what is not base64 is no certificate either
	}
	return (raw || encoded) && !bytes.Contains(data, []byte("-----BEGIN "))
}

// apply copies only the maps and lists on the way to what it drops.
func (r *dropRule) apply(v any) (result any, changed bool) {
	if r == nil {
		return v, false
	}
	if items, isList := v.([]any); isList {
		for i, item := range items {
			if cleaned, itemChanged := r.below["*"].apply(item); itemChanged {
				if !changed {
					items = slices.Clone(items)
				}
				items[i] = cleaned
				changed = true
			}
		}
		return items, changed
	}
	fields := tree.Map(v)
	for name, child := range tree.Map(v) {
		rule := r.below[name]
		dropped := rule != nil && rule.drops != nil && rule.drops(child)
		cleaned, childChanged := rule.apply(child)
		if !dropped && !childChanged {
			continue
		}
		if !changed {
			fields = maps.Clone(fields)
		}
		changed = true
		fields[name] = cleaned
		if dropped {
			delete(fields, name)
		}
	}
	if !changed {
		return v, false
	}
	return fields, true
}

// Expand returns the places in content that a path of the table stands for. It
// tells list items apart by their names, where they have any.
func Expand(content map[string]any, pattern string) []tree.Path {
	paths := []tree.Path{nil}
	for name := range strings.SplitSeq(pattern, ".") {
		var next []tree.Path
		for _, path := range paths {
			value, _ := path.Get(content)
			for _, step := range stepsInto(value, name) {
				next = append(next, append(slices.Clip(path), step))
			}
		}
		paths = next
	}
	return paths
}

func stepsInto(value any, name string) (steps []tree.Step) {
	if _, present := tree.Map(value)[name]; present && name != "*" {
		return []tree.Step{{Key: name}}
	}
	for i, item := range tree.List(value) {
		if itemName, _ := tree.Map(item)["name"].(string); itemName != "" {
			steps = append(steps, tree.Step{Key: "name", Item: itemName})
		} else {
			steps = append(steps, tree.Index(i))
		}
	}
	return steps
}
