package apply

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/kubekeep/kubekeep/internal/tree"
)

// kept stands in a body for a field that is set once. It hides its value from
// the hash, and the comparison asks only that the live object has one.
type kept struct{ value any }

func (k kept) MarshalJSON() ([]byte, error) { return json.Marshal(k.value) }

func (b *Body) markInitial(paths []string) error {
	for _, text := range paths {
		if rest, ok := strings.CutPrefix(text, "stringData"); ok && b.isSecret() {
			text = "data" + rest
		}
		// A misspelt path must not pass: the value that it was to keep would be overwritten.
		path, ok := tree.Resolve(b.content, text)
		if !ok || len(path) == 0 {
			return fmt.Errorf("the Initial path %q names no field that the desired object sets", text)
		}
		if path[0].Key == "metadata" && len(path) < 3 { // kubekeep keeps keys of its own there
			return fmt.Errorf("the Initial path %q must name one label or annotation", text)
		}
		b.initial = append(b.initial, path)
	}
	if len(paths) > 0 {
		b.content = tree.Clone(b.content)
	}
	// A path inside another is then no longer found, and need not be.
	slices.SortStableFunc(b.initial, func(p, q tree.Path) int { return len(p) - len(q) })
	b.initial = slices.DeleteFunc(b.initial, func(path tree.Path) bool {
		value, ok := path.Get(b.content)
		if _, twice := value.(kept); !ok || twice {
			return true
		}
		path.Replace(b.content, kept{value})
		return false
	})
	return nil
}

// KeepsSecretValue reports whether the job is for a Secret with a value that is
// set once, so that the live object holds the only copy.
func (j *Job) KeepsSecretValue() bool {
	inData := func(path tree.Path) bool { return path[0].Key == "data" }
	return j.isSecret() && (j.CreateOnly || slices.ContainsFunc(j.initial, inData))
}

// keeping returns the body's content with the values that live has for the
// fields that are set once. Leaving them out instead would delete them.
func (b *Body) keeping(live map[string]any) map[string]any {
	if len(b.initial) == 0 {
		return b.content
	}
	content := tree.Clone(b.content)
	for _, path := range b.initial {
		if value, ok := path.Get(live); ok {
			path.Replace(content, value)
		}
	}
	return content
}
