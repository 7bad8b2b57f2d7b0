package apply

import (
	"reflect"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/kubekeep/kubekeep/internal/kinds"
	"github.com/kubekeep/kubekeep/internal/rawjson"
	"github.com/kubekeep/kubekeep/internal/tree"
)

// fieldSet is a node of FieldsV1. Its keys are "f:name" for a field, "k:{...}"
// for a keyed list item, "v:..." for a set item and "." for the node itself. A
// node without children is owned whole.
type fieldSet map[string]any

func (s fieldSet) size() int {
	if _, self := s["."]; self {
		return len(s) - 1
	}
	return len(s)
}

// matches reports whether applying the body to live is sure to change nothing:
// the owner owns exactly the body's fields, and live contains the body. The
// hash annotation is one of those fields; it reveals a field dropped from inside
// an atomic value, which otherwise looks like a default. Any doubt gives false.
func (b *Body) matches(live Object) bool {
	var content map[string]any
	if u, ok := live.(runtime.Unstructured); ok {
		content = u.UnstructuredContent()
	} else if !b.isSecret() && live.GetAnnotations()[b.hashKey] != b.hash {
		return false
	} else if content, _ = tree.Observed(live); content == nil {
		return false
	}
	owned, ok := b.ownedFields(live)
	gk := b.GVK.GroupKind()
	m := matcher{exact: b.isSecret(), extension: gk == kinds.CRD || gk == kinds.APIService}
	return ok && m.fields(b.content, content, owned, b.shape)
}

// ownedFields returns what the owner applied to live, or false if that cannot
// be compared with the body.
func (b *Body) ownedFields(live Object) (owned fieldSet, ok bool) {
	apiVersion := b.GVK.GroupVersion().String()
	if u, untyped := live.(runtime.Unstructured); untyped { // GetManagedFields would encode every entry
		entries := tree.List(tree.Map(u.UnstructuredContent()["metadata"])["managedFields"])
		for _, entry := range entries {
			if e := tree.Map(entry); e["manager"] == b.Owner && e["operation"] == "Apply" && e["subresource"] == nil {
				return tree.Map(e["fieldsV1"]), e["apiVersion"] == apiVersion
			}
		}
		return nil, true
	}
	entries := live.GetManagedFields()
	if i := appliedEntry(entries, b.Owner); i >= 0 {
		if entries[i].FieldsV1 == nil {
			return nil, false
		}
		owned, err := parseFieldSet(entries[i].FieldsV1.GetRawBytes())
		return owned, err == nil && entries[i].APIVersion == apiVersion
	}
	return nil, true
}

// parseFieldSet needs no general decoder, as every value is again an object.
func parseFieldSet(data []byte) (set map[string]any, err error) {
	err = rawjson.Members(data, func(key, value []byte) error {
		if set == nil {
			set = map[string]any{}
		}
		below, err := parseFieldSet(value)
		set[string(key)] = below
		return err
	})
	return set, err
}

type matcher struct {
	// exact allows no extra field in an atomic value, for want of a hash.
	exact bool
	// extension is set for the built-in kinds whose Go types client-go lacks.
	extension bool
	// inList is set below an atomic list.
	inList bool
}

// fields compares a map whose keys are owned one by one.
func (m matcher) fields(want, live map[string]any, owned fieldSet, t *tree.Type) bool {
	claimed := 0
	for name, value := range want {
		have, present := live[name]
		below, isOwned := owned["f:"+name].(map[string]any)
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
	case kept:
		return present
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

func (m matcher) owned(want, live any, present bool, owned fieldSet, f tree.Field) bool {
	if _, once := want.(kept); once {
		return present
	}
	if owned.size() == 0 {
		// An empty map is owned whole even where others may add to it.
		if fields, ok := want.(map[string]any); ok && len(fields) == 0 && tree.Map(live) != nil && !isSelector(f) {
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
	if _, once := want.(kept); once {
		return present
	}
	if live == nil {
		return want == nil && present || f.Omits(want) || m.extension && extensionOmits(f.Name, want)
	}
	switch want := want.(type) {
	case map[string]any:
		have, found := tree.Map(live), 0
		for name, value := range want {
			child, ok := have[name]
			if !m.atomic(value, child, ok, f.Type.Child(name)) {
				return false
			}
			if ok {
				found++
			}
		}
		return have != nil && (found == len(have) || !m.exact && m.takesDefaults(want, f))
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
	if tree.Equal(want, live) || want == "" && f.Omits(want) && defaultsIfEmpty(f.Name) {
		return true
	}
	stored, err := f.Type.RoundTrip(want)
	return err == nil && tree.Equal(stored, live)
}

// takesDefaults tells a struct, to which the server may add fields, from a map,
// in which an extra key is drift. A webhook adds one without taking ownership.
func (m matcher) takesDefaults(want map[string]any, f tree.Field) bool {
	switch kind := f.Type.Kind(); {
	case kind == reflect.Map: // a LimitRange completes these two from its max and min
		return f.Name == "default" || f.Name == "defaultRequest"
	case kind != reflect.Invalid:
		return !isLabelSelector(f)
	case f.Name == "" || len(want) == 0 || m.inList: // with no Go type, there is only the name to go by
		return !isSelector(f) && f.Name != "annotations" && !strings.HasSuffix(strings.ToLower(f.Name), "labels")
	}
	for _, value := range want {
		if _, text := value.(string); !text {
			return true
		}
	}
	return false
}

// defaultsIfEmpty names the built-in fields in which "" asks for the server's
// choice, as templates often leave them.
func defaultsIfEmpty(name string) bool {
	switch name {
	case "apiGroup", "clusterIP", "dnsPolicy", "imagePullPolicy", "restartPolicy", "schedulerName", "sessionAffinity", "terminationMessagePolicy":
		return true
	}
	return false
}

func isSelector(f tree.Field) bool {
	return f.Name == "selector" || strings.HasSuffix(f.Name, "Selector")
}

func isLabelSelector(f tree.Field) bool {
	return isSelector(f) && f.Type.Child("matchLabels").Type != nil
}

// extensionOmits is tree.Field.Omits for CRDs and APIServices.
func extensionOmits(name string, want any) bool {
	switch name {
	case "preserveUnknownFields", "deprecated", "nullable", "uniqueItems", "exclusiveMinimum", "exclusiveMaximum",
		"x-kubernetes-embedded-resource", "x-kubernetes-int-or-string", "insecureSkipTLSVerify", "priority",
		"description", "title", "format", "pattern", "type", "message", "messageExpression", "fieldPath", "caBundle",
		"required", "enum", "properties", "allOf", "anyOf", "oneOf", "x-kubernetes-list-map-keys", "x-kubernetes-validations",
		"additionalPrinterColumns", "selectableFields", "shortNames", "categories", "labels", "annotations":
		return tree.IsEmpty(want)
	}
	return false
}

// WrittenBy reports whether owner has written to the object itself, as opposed
// to a parent whose labels it inherited.
func WrittenBy(live Object, owner string) bool {
	return slices.ContainsFunc(live.GetManagedFields(), func(e metav1.ManagedFieldsEntry) bool { return e.Manager == owner })
}

func appliedEntry(entries []metav1.ManagedFieldsEntry, owner string) int {
	for i, e := range entries {
		if e.Manager == owner && e.Operation == metav1.ManagedFieldsOperationApply && e.Subresource == "" {
			return i
		}
	}
	return -1
}
