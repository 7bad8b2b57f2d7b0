package apply

import (
	"errors"
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"

	"github.com/kubekeep/kubekeep/internal/tree"
)

// controllerRef returns the reference to the parent that opts name, if any.
func controllerRef(child Ref, opts *Options) (*metav1.OwnerReference, error) {
	if !opts.Controlled {
		return nil, nil
	}
	parent := opts.Parent
	if IsNil(parent) {
		return nil, errors.New("the parent is nil")
	}
	gvk, err := KindOf(parent, opts.Scheme)
	if err != nil {
		return nil, fmt.Errorf("parent: %w", err)
	}
	ref := Ref{gvk, parent.GetNamespace(), parent.GetName()}
	if parent.GetUID() == "" {
		return nil, fmt.Errorf("the parent %s has no UID; pass the object that the server returned", ref)
	}
	// The garbage collector would find no such parent there, and delete the child.
	if ref.Namespace != "" && ref.Namespace != child.Namespace {
		return nil, fmt.Errorf("the parent %s can control only objects that name its namespace", ref)
	}
	return metav1.NewControllerRef(parent, gvk), nil
}

func (b *Body) setController(opts *Options) (err error) {
	if b.controller, err = controllerRef(b.Ref, opts); b.controller == nil {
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

// Owners returns the UIDs of the owners that the body names, and of its controller.
func (b *Body) Owners() (all []types.UID, controller types.UID) {
	for _, ref := range tree.List(tree.Map(b.content["metadata"])["ownerReferences"]) {
		uid, _ := tree.Map(ref)["uid"].(string)
		all = append(all, types.UID(uid))
		if tree.Map(ref)["controller"] == true {
			controller = types.UID(uid)
		}
	}
	return all, controller
}

// SetOwnerReference reports whether manager gave live its reference to owner.
func SetOwnerReference(live Object, manager string, owner types.UID) bool {
	reference := fieldpath.MakePathOrDie("metadata", "ownerReferences", fieldpath.KeyByFields("uid", string(owner)))
	return slices.ContainsFunc(live.GetManagedFields(), func(entry metav1.ManagedFieldsEntry) bool {
		if entry.Manager != manager {
			return false
		}
		fields, err := fieldsOf(entry)
		return err == nil && fields.Has(reference)
	})
}

// Vet refuses a live object that is not this caller's to write. Its metadata is enough.
func (j *Job) Vet(live Object) error {
	if namespace := live.GetNamespace(); namespace != "" && j.Namespace != "" && namespace != j.Namespace {
		return NamespaceMismatch(j.Namespace, namespace)
	}
	if len(j.RequiredLabels) > 0 {
		have := live.GetLabels()
		for key, want := range j.RequiredLabels {
			if got, ok := have[key]; !ok || got != want {
				return fmt.Errorf("%w: it lacks the label %s=%s", ErrNotOwned, key, want)
			}
		}
	}
	if j.controller != nil {
		if other := metav1.GetControllerOfNoCopy(live); other != nil && other.UID != j.controller.UID {
			return fmt.Errorf("%w: its controller is %s %s with UID %s", ErrNotOwned, other.Kind, other.Name, other.UID)
		}
	}
	if j.Guard != nil {
		if err := j.Guard(live); err != nil {
			return err
		}
	}
	if live.GetDeletionTimestamp() != nil {
		return fmt.Errorf("%w (%s)", ErrTerminating, heldBy(live))
	}
	return nil
}

// NamespaceMismatch is the error for an object sent through the wrong client.
func NamespaceMismatch(object, client string) error {
	return fmt.Errorf("the object's namespace %q differs from the client's, %q", object, client)
}
