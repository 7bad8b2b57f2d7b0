package fakes

import (
	"context"
	"encoding/json"
	"fmt"
	"sync/atomic"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kubekeep/kubekeep/internal/object"
	"github.com/kubekeep/kubekeep/internal/resource"
	"github.com/kubekeep/kubekeep/labels"
)

// managersAnnotation holds an object's managedFields on a fake that hides them.
const managersAnnotation = "kubekeep/managed-fields"

// ShowManagers makes controller-runtime's fake give managedFields, which by default it
// takes out of every reply. It keeps them in an annotation, so that a client made for
// the next reconcile has them too. On a real server it passes every request through.
func ShowManagers(c resource.Client, gvk schema.GroupVersionKind) resource.Client {
	return &showing{Client: c, gvk: gvk}
}

type showing struct {
	resource.Client
	gvk schema.GroupVersionKind
	// hides is set once the reply to a write has lacked them.
	hides atomic.Bool
}

// reveal moves the annotation back into managedFields.
func reveal(obj object.Object, err error) (object.Object, error) {
	if err != nil || !isFake(obj) {
		return obj, err
	}
	annotations := obj.GetAnnotations()
	text, kept := annotations[managersAnnotation]
	if !kept {
		return obj, nil
	}
	var managers []metav1.ManagedFieldsEntry
	if err := json.Unmarshal([]byte(text), &managers); err != nil {
		return nil, fmt.Errorf("annotation %s: %w", managersAnnotation, err)
	}
	delete(annotations, managersAnnotation)
	if len(annotations) == 0 {
		annotations = nil
	}
	obj.SetAnnotations(annotations)
	obj.SetManagedFields(managers)
	return obj, nil
}

func (c *showing) Get(ctx context.Context, name string) (object.Object, error) {
	return reveal(c.Client.Get(ctx, name))
}

func (c *showing) List(ctx context.Context, selector string) (runtime.Object, error) {
	list, err := c.Client.List(ctx, selector)
	if err != nil {
		return nil, err
	}
	return list, meta.EachListItem(list, func(item runtime.Object) error {
		_, err := reveal(item.(object.Object), nil)
		return err
	})
}

func (c *showing) Patch(ctx context.Context, name string, pt types.PatchType, data []byte, opts metav1.PatchOptions) (object.Object, error) {
	reply, err := c.Client.Patch(ctx, name, pt, data, opts)
	if isFake(reply) && !object.HasManagers(reply) {
		c.hides.Store(true)
	}
	reply, err = reveal(reply, err)
	if pt == types.JSONPatchType && isFake(reply) {
		showEditedManagers(reply, data)
	}
	return reply, err
}

// showEditedManagers gives the reply the managedFields that a JSON patch has set. The
// annotation has those from before it, until the apply that follows is stored.
func showEditedManagers(reply object.Object, patch []byte) {
	var operations []struct {
		Path  string
		Value []metav1.ManagedFieldsEntry
	}
	_ = json.Unmarshal(patch, &operations) // it passes over the values of other types
	for _, operation := range operations {
		if operation.Path == "/metadata/managedFields" {
			reply.SetManagedFields(operation.Value)
		}
	}
}

func (c *showing) Create(ctx context.Context, data []byte, opts metav1.CreateOptions) (object.Object, error) {
	created, err := c.Client.Create(ctx, data, opts)
	if len(opts.DryRun) > 0 || !isFake(created) || object.HasManagers(created) {
		return created, err
	}
	if created, err = withManager(created, c.gvk, opts.FieldManager); err != nil {
		return nil, err
	}
	return c.store(ctx, created, metav1.UpdateOptions{FieldManager: opts.FieldManager})
}

func (c *showing) Update(ctx context.Context, name string, data []byte, opts metav1.UpdateOptions) (object.Object, error) {
	if !c.hides.Load() {
		return reveal(c.Client.Update(ctx, name, data, opts))
	}
	obj, err := object.Decode[*unstructured.Unstructured](data)
	if err != nil {
		return nil, err
	}
	return c.store(ctx, obj, opts)
}

func (c *showing) store(ctx context.Context, obj object.Object, opts metav1.UpdateOptions) (object.Object, error) {
	managers, err := json.Marshal(obj.GetManagedFields())
	if err != nil {
		return nil, err
	}
	obj.SetAnnotations(labels.Merge(obj.GetAnnotations(), labels.Set{managersAnnotation: string(managers)}))
	data, err := json.Marshal(obj)
	if err != nil {
		return nil, err
	}
	return reveal(c.Client.Update(ctx, obj.GetName(), data, opts))
}
