package manifest

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"math"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/kubekeep/kubekeep/internal/tree"
)

var errAliases = fmt.Errorf("aliases expand to more than %d MiB", maxAliasBytes>>20)

// parseYAML works from the parser's nodes. apimachinery's conversion to JSON
// would turn the keys on and 1.10 into "true" and "1.1", and either overlooks
// repeated keys or refuses a merge that overrides one.
func parseYAML(text []byte, aliasBytes *int64) (values []any, err error) {
	for decoder := yaml.NewDecoder(bytes.NewReader(text)); ; {
		var root yaml.Node
		if err := decoder.Decode(&root); errors.Is(err, io.EOF) {
			return values, nil
		} else if err != nil && strings.Contains(err.Error(), "unknown anchor") { // it would quote the value
			return nil, errors.New("a value starts with *, which makes it a YAML alias, but it has no anchor; put it in quotes")
		} else if err != nil {
			return nil, err
		}
		value, err := expander{aliasBytes: aliasBytes}.value(root.Content[0])
		if err != nil {
			return nil, err
		}
		if value != nil {
			values = append(values, value)
		}
	}
}

type expander struct {
	aliasBytes *int64
	depth      int
	aliased    bool
}

func (e expander) charge(node *yaml.Node) error {
	const overhead = 32
	if e.aliased {
		*e.aliasBytes += int64(overhead + len(node.Value))
	}
	if *e.aliasBytes > maxAliasBytes {
		return errAliases
	}
	return nil
}

func (e expander) value(node *yaml.Node) (any, error) {
	e.depth++
	if e.depth > tree.MaxDepth {
		return nil, tree.ErrTooDeep
	}
	if err := e.charge(node); err != nil {
		return nil, err
	}
	switch node.Kind {
	case yaml.AliasNode:
		e.aliased = true
		return e.value(node.Alias)
	case yaml.MappingNode:
		return e.mapping(node)
	case yaml.SequenceNode:
		items := make([]any, len(node.Content))
		for i, item := range node.Content {
			var err error
			if items[i], err = e.value(item); err != nil {
				return nil, err
			}
		}
		return items, nil
	}
	return scalar(node)
}

func (e expander) mapping(node *yaml.Node) (any, error) {
	fields := make(map[string]any, len(node.Content)/2)
	var merged []any
	for i := 0; i < len(node.Content); i += 2 {
		key := node.Content[i]
		if key.Kind == yaml.AliasNode {
			key = key.Alias
			e.aliased = true
		}
		if key.Kind != yaml.ScalarNode {
			return nil, fmt.Errorf("line %d: a key is not plain text; is this an unrendered template?", key.Line)
		}
		value, err := e.value(node.Content[i+1])
		if err = errors.Join(err, e.charge(key)); err != nil {
			return nil, err
		}
		if list, isList := value.([]any); key.Tag == "!!merge" && isList {
			merged = append(merged, list...)
		} else if key.Tag == "!!merge" {
			merged = append(merged, value)
		} else if _, repeated := fields[key.Value]; repeated {
			return nil, fmt.Errorf("line %d: the key %q is repeated; if a new object starts here, put --- before it", key.Line, key.Value)
		} else {
			fields[key.Value] = value
		}
	}
	for _, source := range merged {
		if tree.Map(source) == nil {
			return nil, fmt.Errorf("line %d: only mappings can be merged with <<", node.Line)
		}
		for key, value := range tree.Map(source) {
			if _, set := fields[key]; !set {
				fields[key] = value
			}
		}
	}
	return fields, nil
}

// scalar reads a value as kubectl does, by YAML 1.1. Its errors leave the value
// out, as it may be a Secret's.
func scalar(node *yaml.Node) (any, error) {
	switch node.Tag {
	case "!!str", "!!timestamp", "!!merge":
		if node.Style == 0 {
			switch node.Value {
			case "y", "Y", "yes", "Yes", "YES", "on", "On", "ON":
				return true, nil
			case "n", "N", "no", "No", "NO", "off", "Off", "OFF":
				return false, nil
			}
		}
		return node.Value, nil
	case "!!null", "!!bool", "!!int", "!!float", "!!binary":
	default:
		return nil, fmt.Errorf("line %d: a value starts with !, which makes it a YAML tag; put it in quotes", node.Line)
	}
	var value any
	if node.Decode(&value) != nil {
		return nil, fmt.Errorf("line %d: the value is not a valid %s", node.Line, node.Tag)
	}
	switch number := value.(type) {
	case int:
		return int64(number), nil
	case uint64:
		return float64(number), nil
	case float64:
		if math.IsInf(number, 0) || math.IsNaN(number) {
			return nil, fmt.Errorf("line %d: the number is not finite", node.Line)
		}
		if tree.Equal(int64(number), number) { // as after a trip through JSON
			return int64(number), nil
		}
	}
	return value, nil
}
