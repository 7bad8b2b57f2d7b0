// Package match says whether applying a body to a live object is sure to change
// nothing. It is pure: it compares two trees, led by the owner's managed fields.
package match

import (
	"encoding/json"
	"reflect"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/kubekeep/kubekeep/internal/quirks"
	"github.com/kubekeep/kubekeep/internal/tree"
)

// Body is what one owner asks of an object.
type Body struct {
	Kind    schema.GroupKind
	Content map[string]any
	// BuiltIn means that the server holds the object in a Go type, as it does no custom resource.
	BuiltIn bool
	// Shape is that of the kind's Go type, if there is one.
	Shape *tree.Type
	// Exact allows no extra field in an atomic value. It is for a body that holds
	// no digest of itself, where a dropped field would look like a default.
	Exact bool
}

// Initial stands in a body for a value that need only be present, whoever owns it.
// It hides the value from the digest.
type Initial struct {
	Value any
	// ZeroIsValue means that the object holds a zero by leaving the field out.
	ZeroIsValue bool
}

// MarshalJSON gives the value.
func (i Initial) MarshalJSON() ([]byte, error) { return json.Marshal(i.Value) }

// InSync reports whether the owner owns exactly the body's fields, and live
// contains the body. Any doubt gives false.
func InSync(body Body, live map[string]any, owned FieldSet) bool {
	m := matcher{exact: body.Exact, kind: quirks.Of(body.Kind)}
	return m.fields(body.Content, live, owned, body.Shape)
}

type matcher struct {
	exact bool
	kind  *quirks.Kind
	// inList is set below an atomic list.
	inList bool
}

// fields compares a map whose keys are owned one by one.
func (m matcher) fields(want, live map[string]any, owned FieldSet, t *tree.Type) bool {
	claimed := 0
	for name, value := range want {
		have, present := live[name]
		below, isOwned := owned.Field(name)
		if isOwned {
			claimed++
			if !m.owned(value, have, present, below, t.Child(name)) {
				return false
			}
		} else if !needsNoOwner(value, have, present) {
			return false
		}
	}
	return claimed == owned.size()
}

// needsNoOwner reports whether want holds although its owner has no claim: a
// field that is set once may change hands, and an empty list has no members.
func needsNoOwner(want, live any, present bool) bool {
	switch want := want.(type) {
	case Initial:
		return present || want.ZeroIsValue
	case []any:
		return len(want) == 0 && tree.IsEmpty(live)
	case map[string]any:
		// The map may be atomic, and someone else's by now, with more in it.
		extra := len(tree.Map(live))
		for name, value := range want {
			have, ok := tree.Map(live)[name]
			if !needsNoOwner(value, have, ok) {
				return false
			}
			if _, list := value.([]any); !list {
				extra = 0
			} else if ok {
				extra--
			}
		}
		return present && len(want) > 0 && extra <= 0
	}
	return false
}

func (m matcher) owned(want, live any, present bool, owned FieldSet, f tree.Field) bool {
	if initial, ok := want.(Initial); ok {
		return present || initial.ZeroIsValue
	}
	if owned.size() == 0 {
		// An empty map is owned whole even where others may add to it.
		fields, isMap := want.(map[string]any)
		if isMap && len(fields) == 0 && tree.Map(live) != nil && !quirks.IsSelector(f.Name) {
			return true
		}
		return m.atomic(want, live, present, f)
	}
	switch want := want.(type) {
	case map[string]any:
		return tree.Map(live) != nil && m.fields(want, tree.Map(live), owned, f.Type)
	case []any:
		return m.items(want, tree.List(live), owned, f.Type.Child(""))
	}
	return false
}

// atomic compares a value that is owned whole. Live may add defaults to it.
func (m matcher) atomic(want, live any, present bool, f tree.Field) bool {
	if initial, ok := want.(Initial); ok {
		return present || initial.ZeroIsValue
	}
	if want == nil { // the server kept the null, dropped it or put a default there
		return true
	}
	if live == nil {
		return f.Omits(want) || m.kind.Omits(f.Name, want)
	}
	switch want := want.(type) {
	case map[string]any:
		have := tree.Map(live)
		found := 0
		for name, value := range want {
			child, ok := have[name]
			if !m.atomic(value, child, ok, f.Type.Child(name)) {
				return false
			}
			if ok {
				found++
			}
		}
		mayHaveMore := func() bool { return !m.exact && m.takesDefaults(want, f) }
		return have != nil && (found == len(have) || mayHaveMore())
	case []any:
		have := tree.List(live)
		if have == nil || len(have) != len(want) {
			return false
		}
		item := f.Type.Child("")
		m.inList = true
		for i := range want {
			if !m.atomic(want[i], have[i], true, item) {
				return false
			}
		}
		return true
	}
	if tree.Equal(want, live) {
		return true
	}
	stored, err := f.Type.RoundTrip(want)
	return err == nil && tree.Equal(stored, live)
}

// takesDefaults tells a struct, to which the server may add fields, from a map,
// in which an extra key is drift. A webhook adds one without taking ownership.
func (m matcher) takesDefaults(want map[string]any, f tree.Field) bool {
	switch kind := f.Type.Kind(); {
	case kind == reflect.Map:
		return m.kind.Completes(f.Name)
	case kind != reflect.Invalid:
		return !tree.Is[metav1.LabelSelector](f.Type)
	case f.Name == "" || len(want) == 0 || m.inList: // with no Go type, there is only the name to go by
		return !quirks.LooksLikeAMap(f.Name)
	}
	for _, value := range want {
		if _, text := value.(string); !text {
			return true
		}
	}
	return false
}
