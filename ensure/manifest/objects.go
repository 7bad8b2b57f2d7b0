package manifest

import (
	"errors"
	"fmt"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/kubekeep/kubekeep/internal/helmhook"
	"github.com/kubekeep/kubekeep/internal/kinds"
	"github.com/kubekeep/kubekeep/internal/object"
	"github.com/kubekeep/kubekeep/internal/tree"
)

// found is an object, and which item it was if it came in a list.
type found struct {
	object *unstructured.Unstructured
	item   string
}

// objects parses the documents, and stops at the first error.
func (in *input) objects() ([]*unstructured.Unstructured, error) {
	var objects []*unstructured.Unstructured
	var aliasBytes int64
	byName := map[object.Ref]*helmhook.Namesakes{}
	number := 0
	for _, d := range in.documents {
		if d.first {
			number = 0
		}
		results, err := d.objects(&aliasBytes)
		if len(results) == 0 && err == nil {
			continue
		}
		number++
		place := fmt.Sprintf("%s: document %d (line %d)", d.file, number, d.line)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", place, err)
		}
		for _, f := range results {
			if err := addName(byName, f.object, place+f.item); err != nil {
				return nil, err
			}
			objects = append(objects, f.object)
		}
	}
	return objects, nil
}

// addName refuses an object that cannot share its name with an earlier one.
func addName(byName map[object.Ref]*helmhook.Namesakes, obj *unstructured.Unstructured, place string) error {
	gvk := obj.GroupVersionKind()
	ref := object.Ref{GVK: gvk.GroupKind().WithVersion(""), Namespace: obj.GetNamespace(), Name: obj.GetName()}
	if byName[ref] == nil {
		byName[ref] = &helmhook.Namesakes{}
	}
	earlier, cause := byName[ref].Add(obj, gvk, place)
	switch {
	case cause == nil:
		return nil
	case errors.Is(cause, helmhook.ErrRepeated):
		return fmt.Errorf("%s: %s is also in %s", place, ref, earlier)
	}
	return fmt.Errorf("%s: %s is also in %s: %w", place, ref, earlier, cause)
}

func (d document) objects(aliasBytes *int64) (results []found, err error) {
	values, err := d.parse(aliasBytes)
	for i := 0; err == nil && i < len(values); i++ {
		results, err = collect(results, values[i], "")
	}
	return results, err
}

// collect appends the object that value is, or those that it lists.
func collect(objects []found, value any, item string) ([]found, error) {
	content := tree.Map(value)
	kind, _ := content["kind"].(string)
	items, isList := value.([]any)
	if _, has := content["items"]; has && strings.HasSuffix(kind, "List") && tree.Map(content["metadata"])["name"] == nil {
		if items, isList = content["items"].([]any); !isList && content["items"] != nil {
			return nil, errors.New("items is not a list")
		}
		isList = true
	}
	if !isList {
		obj, err := clean(content)
		return append(objects, found{obj, item}), err
	}
	for i, entry := range items {
		// The server leaves these out of the items of a PodList and its like.
		if fields := tree.Map(entry); fields != nil && content != nil && kind != "List" && fields["kind"] == nil {
			fields["apiVersion"] = content["apiVersion"]
			fields["kind"] = strings.TrimSuffix(kind, "List")
		}
		var err error
		if objects, err = collect(objects, entry, fmt.Sprintf("%s, item %d", item, i+1)); err != nil {
			return nil, fmt.Errorf("item %d: %w", i+1, err)
		}
	}
	return objects, nil
}

func clean(content map[string]any) (*unstructured.Unstructured, error) {
	if content == nil {
		return nil, errors.New("it is not a Kubernetes object: expected a mapping with apiVersion, kind and metadata")
	}
	obj := &unstructured.Unstructured{Object: content}
	gvk, err := object.KindOf(obj)
	if err != nil {
		return nil, err
	}
	if err := strip(obj); err != nil {
		return nil, fmt.Errorf("%s: %w", strings.TrimSpace(kinds.Describe(gvk.Kind, obj.GetNamespace(), obj.GetName())), err)
	}
	return obj, nil
}

// strip removes what a server set, and checks the rest. The status of a custom
// resource that was never in a cluster is its author's, and stays.
func strip(obj *unstructured.Unstructured) error {
	content, err := tree.Desired(obj, false)
	if err != nil {
		return err
	}
	exported := obj.GetUID() != "" || obj.GetResourceVersion() != ""
	if status := obj.Object["status"]; !exported && !kinds.BuiltIn(obj.GroupVersionKind()) && !tree.IsEmpty(status) {
		content["status"] = status
	}
	obj.Object = content
	object.StripBookkeeping(content)
	if err := object.CheckTypes(obj.GroupVersionKind(), content); err != nil {
		return err
	}
	return object.CheckNameOf(obj)
}
