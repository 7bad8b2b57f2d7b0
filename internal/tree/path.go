package tree

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// Step is one move into a tree: to a map's Key, or to the list item whose field
// Key has the value Item, or to the list item at a position.
type Step struct {
	Key  string
	Item string
	// position counts from one, so that the zero value is not a list step.
	position int
}

// Index returns the step to a list's i'th item.
func Index(i int) Step { return Step{position: i + 1} }

// Path leads from the top of a tree to one value.
type Path []Step

// String gives the form that [Resolve] reads:
// spec.containers[name=app].args[0] or data["tls.crt"].
func (p Path) String() string {
	var b strings.Builder
	for _, s := range p {
		switch {
		case s.position > 0:
			fmt.Fprintf(&b, "[%d]", s.position-1)
		case s.Item != "":
			fmt.Fprintf(&b, "[%s=%s]", s.Key, s.Item)
		case s.Key == "" || strings.ContainsAny(s.Key, ".[]\"= \t\r\n"):
			fmt.Fprintf(&b, "[%q]", s.Key)
		default:
			b.WriteString("." + s.Key)
		}
	}
	return strings.TrimPrefix(b.String(), ".")
}

func (s Step) intoList() bool { return s.position > 0 || s.Item != "" }

// Name returns the key of a step into a map, and "" for a step into a list.
func (s Step) Name() string {
	if s.intoList() {
		return ""
	}
	return s.Key
}

// Pointer gives a path of keys and positions as a JSON pointer (RFC 6901).
func (p Path) Pointer() string {
	escape := strings.NewReplacer("~", "~0", "/", "~1")
	var b strings.Builder
	for _, s := range p {
		if s.position > 0 {
			fmt.Fprintf(&b, "/%d", s.position-1)
		} else {
			b.WriteString("/" + escape.Replace(s.Key))
		}
	}
	return b.String()
}

// Remove deletes the map entry at the path, if there is one.
func (p Path) Remove(root any) {
	parent, _ := p[:len(p)-1].Get(root)
	delete(Map(parent), p[len(p)-1].Key)
}

// Walk calls visit for each value below root. The path is valid only during the call.
func Walk(root any, visit func(Path, any)) { walk(make(Path, 0, 16), root, visit) }

func walk(path Path, v any, visit func(Path, any)) {
	for key, child := range Map(v) {
		below := append(path, Step{Key: key})
		visit(below, child)
		walk(below, child, visit)
	}
	for i, item := range List(v) {
		below := append(path, Index(i))
		visit(below, item)
		walk(below, item, visit)
	}
}

func (s Step) find(items []any) int {
	if s.Item != "" {
		return slices.IndexFunc(items, func(item any) bool { return fmt.Sprint(Map(item)[s.Key]) == s.Item })
	}
	if s.position > len(items) {
		return -1
	}
	return s.position - 1
}

// Get returns the value at the path, if there is one.
func (p Path) Get(root any) (any, bool) {
	for _, s := range p {
		found := false
		if !s.intoList() {
			root, found = Map(root)[s.Key]
		} else if i := s.find(List(root)); i >= 0 {
			root = List(root)[i]
			found = true
		}
		if !found {
			return nil, false
		}
	}
	return root, true
}

// Replace sets the value at the path. A list item, or the map that holds a field, must exist.
func (p Path) Replace(root, value any) {
	parent, _ := p[:len(p)-1].Get(root)
	if last := p[len(p)-1]; last.intoList() {
		List(parent)[last.find(List(parent))] = value
	} else {
		Map(parent)[last.Key] = value
	}
}

// Resolve reads text as the path of a value that root has. A key with dots in
// it needs no quotes unless a shorter key also fits.
func Resolve(root any, text string) (Path, bool) {
	if text == "" {
		return nil, true
	}
	for _, c := range firstSteps(strings.TrimPrefix(text, ".")) {
		if child, ok := (Path{c.step}).Get(root); ok {
			if rest, ok := Resolve(child, c.rest); ok {
				return append(Path{c.step}, rest...), true
			}
		}
	}
	return nil, false
}

type reading struct {
	step Step
	rest string
}

// firstSteps returns each way to read the start of text.
func firstSteps(text string) (readings []reading) {
	bracketed, ok := strings.CutPrefix(text, "[")
	if !ok {
		for i, r := range text + "." {
			if r == '.' || r == '[' {
				readings = append(readings, reading{Step{Key: text[:i]}, text[i:]})
			}
		}
		return readings
	}
	if quoted, err := strconv.QuotedPrefix(bracketed); err == nil {
		key, _ := strconv.Unquote(quoted)
		if rest, ok := strings.CutPrefix(bracketed[len(quoted):], "]"); ok {
			return []reading{{Step{Key: key}, rest}}
		}
	} else if inside, rest, ok := strings.Cut(bracketed, "]"); ok {
		if i, err := strconv.Atoi(inside); err == nil && i >= 0 {
			return []reading{{Index(i), rest}}
		}
		key, item, _ := strings.Cut(inside, "=")
		return []reading{{Step{Key: key, Item: item}, rest}}
	}
	return nil
}

type pathError struct {
	path Path
	err  error
}

func (e *pathError) Error() string { return e.path.String() + ": " + e.err.Error() }
func (e *pathError) Unwrap() error { return e.err }

// At puts one more step in front of the path that err names.
func At(step Step, err error) error {
	if inner, ok := errors.AsType[*pathError](err); ok {
		return &pathError{append(Path{step}, inner.path...), inner.err}
	}
	if errors.Is(err, ErrTooDeep) { // its path would fill the screen
		return err
	}
	return &pathError{Path{step}, err}
}
