package apply

import (
	"fmt"
	"slices"
	"strings"

	"github.com/kubekeep/kubekeep/internal/match"
	"github.com/kubekeep/kubekeep/internal/option"
	"github.com/kubekeep/kubekeep/internal/tree"
)

// markInitial puts a [match.Initial] in place of each value that is set once.
func (b *Body) markInitial(paths []string) error {
	for _, text := range paths {
		if rest, ok := strings.CutPrefix(text, "stringData"); ok && b.Ref.IsSecret() {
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
		if _, twice := value.(match.Initial); !ok || twice {
			return true
		}
		path.Replace(b.content, match.Initial{Value: value, ZeroIsValue: b.zeroIsValue(path, value)})
		return false
	})
	return nil
}

// zeroIsValue reports whether the field is a flag or a count that its Go type leaves
// out when it is false or 0.
func (b *Body) zeroIsValue(path tree.Path, value any) bool {
	switch value.(type) {
	case bool, int64, float64:
		return b.shape.At(path).Omits(false)
	}
	return false
}

// keepInitial gives the fields that are set once the values that live has. Leaving
// them out instead would delete them.
func (d *draft) keepInitial() {
	for _, path := range d.body.initial {
		marked, _ := path.Get(d.content)
		initial, ok := marked.(match.Initial)
		if !ok {
			continue
		}
		value, present := path.Get(d.observed)
		_, parentExists := path[:len(path)-1].Get(d.observed)
		if present {
			path.Replace(d.own(), value)
		} else if initial.ZeroIsValue && parentExists {
			path.Remove(d.own())
		}
	}
}

// KeepsSecretValue reports whether a Secret with these settings has a value that is
// set once, so that the live object holds the only copy.
func KeepsSecretValue(settings *option.Settings) bool {
	inData := func(path string) bool {
		return strings.HasPrefix(path, "data") || strings.HasPrefix(path, "stringData")
	}
	return settings.CreateOnly || slices.ContainsFunc(settings.Initial, inData)
}
