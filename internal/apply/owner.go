package apply

import (
	"errors"
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kubekeep/kubekeep/internal/object"
	"github.com/kubekeep/kubekeep/internal/option"
	"github.com/kubekeep/kubekeep/internal/remote"
	"github.com/kubekeep/kubekeep/internal/tree"
)

// controllerRef returns the reference to the parent that the settings name, if any.
func controllerRef(child object.Ref, settings *option.Settings) (*metav1.OwnerReference, error) {
	if !settings.Controlled {
		return nil, nil
	}
	parent := settings.Parent
	if object.IsNil(parent) {
		return nil, errors.New("the parent is nil")
	}
	gvk, err := object.KindOf(parent, settings.Scheme)
	if err != nil {
		return nil, fmt.Errorf("parent: %w", err)
	}
	ref := object.Ref{GVK: gvk, Namespace: parent.GetNamespace(), Name: parent.GetName()}
	if parent.GetUID() == "" && !settings.ParentMayLackUID {
		return nil, fmt.Errorf("the parent %s has no UID; pass the object that the server returned", ref)
	}
	// The garbage collector would find no such parent there, and delete the child.
	if ref.Namespace != "" && ref.Namespace != child.Namespace {
		return nil, fmt.Errorf("the parent %s can control only objects that name its namespace", ref)
	}
	return metav1.NewControllerRef(parent, gvk), nil
}

func (b *Body) setController(settings *option.Settings) (err error) {
	b.controller, err = controllerRef(b.Ref, settings)
	if b.controller == nil {
		return err
	}
	metadata := tree.Map(b.content["metadata"])
	others := slices.DeleteFunc(tree.List(metadata["ownerReferences"]), func(ref any) bool {
		return tree.Map(ref)["uid"] == string(b.controller.UID)
	})
	for _, ref := range others {
		if ref := tree.Map(ref); ref["controller"] == true {
			return fmt.Errorf("%w: the desired object names %v %v as its controller", ErrNotOwned, ref["kind"], ref["name"])
		}
	}
	ref, err := runtime.DefaultUnstructuredConverter.ToUnstructured(b.controller)
	metadata["ownerReferences"] = append(others, ref)
	return err
}

// owners returns the UIDs of the owners that the body names, and of its controller.
func (b *Body) owners() (all []types.UID, controller types.UID) {
	for _, ref := range tree.List(tree.Map(b.content["metadata"])["ownerReferences"]) {
		uid, _ := tree.Map(ref)["uid"].(string)
		all = append(all, types.UID(uid))
		if tree.Map(ref)["controller"] == true {
			controller = types.UID(uid)
		}
	}
	return all, controller
}

// CheckWritable refuses a live object that is not this caller's to write. Its
// metadata is enough.
func (j *Job) CheckWritable(live object.Object) error {
	wanted := j.Body.Ref.Namespace
	if found := live.GetNamespace(); found != "" && wanted != "" && found != wanted {
		return NamespaceMismatch(wanted, found)
	}
	for key, want := range j.Settings.RequiredLabels {
		if got, ok := live.GetLabels()[key]; !ok || got != want {
			return fmt.Errorf("%w: it lacks the label %s=%s", ErrNotOwned, key, want)
		}
	}
	if ours := j.Body.controller; ours != nil {
		if other := metav1.GetControllerOfNoCopy(live); other != nil && other.UID != ours.UID {
			return fmt.Errorf("%w: its controller is %s %s with UID %s", ErrNotOwned, other.Kind, other.Name, other.UID)
		}
	}
	if j.Guard != nil {
		if err := j.Guard(live); err != nil {
			return err
		}
	}
	if live.GetDeletionTimestamp() != nil {
		return fmt.Errorf("%w (%s)", ErrTerminating, remote.HeldBy(live))
	}
	return nil
}

// NamespaceMismatch is the error for an object sent through the wrong client.
func NamespaceMismatch(ofObject, ofClient string) error {
	return fmt.Errorf("the object's namespace %q differs from the client's, %q", ofObject, ofClient)
}
