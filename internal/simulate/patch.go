package simulate

import (
	"fmt"

	jsonpatch "gopkg.in/evanphx/json-patch.v4"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/strategicpatch"
	"k8s.io/client-go/kubernetes/scheme"

	"github.com/kubekeep/kubekeep/internal/object"
)

// Patch returns live after an apply, a merge patch or a JSON patch, in live's Go
// type. An apply is forced, and for it live may be nil.
func Patch(live object.Object, gvk schema.GroupVersionKind, pt types.PatchType, data []byte, manager string) (object.Object, error) {
	var base, result *unstructured.Unstructured
	var err error
	if live != nil {
		if base, err = object.Unstructured(live, gvk); err != nil {
			return nil, err
		}
	}
	if pt == types.ApplyPatchType {
		result, err = applyData(base, data, manager)
	} else if result, err = Edit(base, pt, data); err == nil {
		result, err = Update(base, result, manager, "")
	}
	if err != nil {
		return nil, err
	}
	if live == nil {
		return result, nil
	}
	return object.Like(live, result)
}

func applyData(live *unstructured.Unstructured, data []byte, manager string) (*unstructured.Unstructured, error) {
	patch, err := object.Decode[*unstructured.Unstructured](data)
	if err != nil {
		return nil, err
	}
	patch.SetResourceVersion("") // a precondition is no content
	return Apply(live, patch, manager, "", true)
}

// Edit returns live after a patch that is no apply. It leaves managedFields to the caller.
func Edit(live *unstructured.Unstructured, pt types.PatchType, patch []byte) (*unstructured.Unstructured, error) {
	data, err := live.MarshalJSON()
	if err != nil {
		return nil, err
	}
	switch pt {
	case types.MergePatchType:
		data, err = jsonpatch.MergePatch(data, patch)
	case types.JSONPatchType:
		data, err = applyJSONPatch(data, patch)
	case types.StrategicMergePatchType:
		data, err = applyStrategicPatch(live.GroupVersionKind(), data, patch)
	default:
		err = fmt.Errorf("patch type %s is not supported", pt)
	}
	if err != nil {
		return nil, err
	}
	return object.Decode[*unstructured.Unstructured](data)
}

func applyJSONPatch(data, patch []byte) ([]byte, error) {
	operations, err := jsonpatch.DecodePatch(patch)
	if err != nil {
		return nil, err
	}
	return operations.Apply(data)
}

func applyStrategicPatch(gvk schema.GroupVersionKind, data, patch []byte) ([]byte, error) {
	typed, err := scheme.Scheme.New(gvk)
	if err != nil {
		return nil, err
	}
	return strategicpatch.StrategicMergePatch(data, patch, typed)
}
