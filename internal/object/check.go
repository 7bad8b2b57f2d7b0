package object

import (
	"encoding/base64"
	"errors"
	"fmt"
	"reflect"
	"strings"
	"unicode/utf8"

	"k8s.io/apimachinery/pkg/api/validate/content"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	metavalidation "k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/client-go/kubernetes/scheme"

	"github.com/kubekeep/kubekeep/internal/kinds"
	"github.com/kubekeep/kubekeep/internal/tree"
)

// KindOf finds obj's kind in the first scheme that knows its Go type, then in
// client-go's, then in its own TypeMeta.
func KindOf(obj runtime.Object, schemes ...*runtime.Scheme) (schema.GroupVersionKind, error) {
	stated := obj.GetObjectKind().GroupVersionKind()
	complete := stated.Kind != "" && stated.Version != ""
	if _, untyped := obj.(runtime.Unstructured); untyped {
		if !complete {
			return stated, errors.New("the object needs both apiVersion and kind")
		}
		return stated, nil
	}
	if _, partial := obj.(*metav1.PartialObjectMetadata); partial && complete {
		return stated, nil
	}
	for _, s := range append(schemes, scheme.Scheme) {
		if s == nil {
			continue
		}
		if gvks, _, err := s.ObjectKinds(obj); err == nil {
			if len(gvks) > 1 && complete {
				return stated, nil
			}
			return gvks[0], nil
		}
	}
	if !complete {
		return stated, fmt.Errorf("the kind of %T is unknown; pass a scheme that has it", obj)
	}
	return stated, nil
}

// CheckName refuses a name that cannot be one segment of a URL path.
func CheckName(name string) error {
	if name == "" {
		return errors.New("the object has no name")
	}
	if problems := content.IsPathSegmentName(name); len(problems) > 0 {
		return fmt.Errorf("the name %s", strings.Join(problems, " and "))
	}
	return nil
}

// CheckNameOf is [CheckName] for a desired object.
func CheckNameOf(obj Object) error {
	if obj.GetName() == "" && obj.GetGenerateName() != "" {
		return fmt.Errorf("the object has no name, only the generateName %q; a generated name could not be found again", obj.GetGenerateName())
	}
	return CheckName(obj.GetName())
}

// BuiltInShape returns the shape of a built-in kind's Go type, or nil.
func BuiltInShape(gvk schema.GroupVersionKind) *tree.Type {
	if kinds.BuiltIn(gvk) {
		if typed, err := scheme.Scheme.New(gvk); err == nil {
			return tree.TypeOf(typed)
		}
	}
	return nil
}

// CheckOwner refuses a field manager name that the server would.
func CheckOwner(owner string) error {
	if owner == "" {
		return errors.New("the owner is empty")
	}
	if !utf8.ValidString(owner) {
		return errors.New("the owner is not valid UTF-8")
	}
	return metavalidation.ValidateFieldManager(owner, field.NewPath("owner")).ToAggregate()
}

// CheckTypes refuses a value that its field's Go type cannot hold, such as an
// unquoted true in a label. The error never quotes the value, which may be
// secret. Fields that client-go does not know are for the server to judge.
func CheckTypes(gvk schema.GroupVersionKind, object map[string]any) error {
	if shape := BuiltInShape(gvk); shape != nil {
		err := checkType(object, shape)
		if gvk.GroupKind() == kinds.Secret && errors.Is(err, errNoValue) && !strings.HasPrefix(err.Error(), "metadata") {
			err = fmt.Errorf("a key of its data %w", errNoValue) // it may be the rest of an unquoted value
		}
		return err
	}
	return checkType(object, tree.TypeOf(&metav1.PartialObjectMetadata{}))
}

var errNoValue = errors.New(`has no value; write "" for an empty one`)

func checkType(v any, t *tree.Type) error {
	want := jsonType(t.Kind())
	if v == nil || want == "" {
		return nil
	}
	if got := jsonType(reflect.TypeOf(v).Kind()); got != want {
		if _, raw := v.([]byte); raw && want == "a string" {
			return nil
		}
		if want == "a string" && (got == "a number" || got == "a boolean") {
			return fmt.Errorf("is %s but must be a string; put it in quotes", got)
		}
		return fmt.Errorf("is %s but must be %s", got, want)
	}
	if text, ok := v.(string); ok && t.IsBytes() {
		if _, err := base64.StdEncoding.DecodeString(text); err != nil {
			return err
		}
	}
	for key, child := range tree.Map(v) {
		err := checkType(child, t.Child(key).Type)
		if child == nil && t.Kind() == reflect.Map && t.Child(key).Type.Kind() == reflect.String {
			err = errNoValue
		}
		if err != nil {
			return tree.At(tree.Step{Key: key}, err)
		}
	}
	for i, item := range tree.List(v) {
		if err := checkType(item, t.Child("").Type); err != nil {
			return tree.At(tree.Index(i), err)
		}
	}
	return nil
}

func jsonType(kind reflect.Kind) string {
	switch kind {
	case reflect.Invalid:
		return ""
	case reflect.String:
		return "a string"
	case reflect.Bool:
		return "a boolean"
	case reflect.Map, reflect.Struct:
		return "a mapping"
	case reflect.Slice, reflect.Array:
		return "a list"
	}
	return "a number"
}
