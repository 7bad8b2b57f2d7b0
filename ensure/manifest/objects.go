package manifest

import (
	"errors"
	"fmt"
	"runtime"
	"strings"
	"sync/atomic"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/kubekeep/kubekeep/internal/apply"
	"github.com/kubekeep/kubekeep/internal/batch"
	"github.com/kubekeep/kubekeep/internal/kinds"
	"github.com/kubekeep/kubekeep/internal/tree"
)

// found is an object, and which item it was if it came in a list.
type found struct {
	object *unstructured.Unstructured
	item   string
}

// objects parses the documents, on all processors, and returns the first error
// in file order.
func (in *input) objects() ([]*unstructured.Unstructured, error) {
	results, errs := make([][]found, len(in.documents)), make([]error, len(in.documents))
	var aliasBytes atomic.Int64
	var failed atomic.Bool
	batch.Each(len(in.documents), runtime.GOMAXPROCS(0), func(i int) {
		if failed.Load() {
			return
		}
		values, err := in.documents[i].parse(&aliasBytes)
		for n := 0; err == nil && n < len(values); n++ {
			results[i], err = collect(results[i], values[n], "")
		}
		if errs[i] = err; err != nil {
			failed.Store(true)
		}
	})
	var objects []*unstructured.Unstructured
	places, number := map[apply.Ref]string{}, 0
	for i, d := range in.documents {
		if d.first {
			number = 0
		}
		if len(results[i]) == 0 && errs[i] == nil {
			continue
		}
		number++
		place := fmt.Sprintf("%s: document %d (line %d)", d.file, number, d.line)
		if errs[i] != nil {
			return nil, fmt.Errorf("%s: %w", place, errs[i])
		}
		for _, f := range results[i] {
			ref := apply.Ref{GVK: f.object.GroupVersionKind().GroupKind().WithVersion(""), Namespace: f.object.GetNamespace(), Name: f.object.GetName()}
			if earlier, twice := places[ref]; twice {
				return nil, fmt.Errorf("%s%s: %s is also in %s", place, f.item, ref, earlier)
			}
			places[ref], objects = place+f.item, append(objects, f.object)
		}
	}
	return objects, nil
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
		object, err := clean(content)
		return append(objects, found{object, item}), err
	}
	for i, entry := range items {
		// The server leaves these out of the items of a PodList and its like.
		if fields := tree.Map(entry); fields != nil && content != nil && kind != "List" && fields["kind"] == nil {
			fields["apiVersion"], fields["kind"] = content["apiVersion"], strings.TrimSuffix(kind, "List")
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
	object := &unstructured.Unstructured{Object: content}
	gvk, err := apply.KindOf(object)
	if err != nil {
		return nil, err
	}
	if object.Object, err = tree.Desired(object, false); err == nil {
		apply.StripBookkeeping(object.Object)
		err = apply.CheckTypes(gvk, object.Object)
	}
	if err == nil {
		err = apply.CheckName(object.GetName())
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", strings.TrimSpace(kinds.Describe(gvk.Kind, object.GetNamespace(), object.GetName())), err)
	}
	return object, nil
}
