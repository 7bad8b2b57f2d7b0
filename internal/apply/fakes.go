package apply

import (
	"context"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/kubekeep/kubekeep/internal/simulate"
)

// fromServer tells a real server's object from a stock fake's.
func fromServer(live Object) bool { return live.GetUID() != "" && live.GetResourceVersion() != "" }

// cannotApply recognises how client-go's fakes say that they cannot apply. Any
// other error may be one that a test injected, and must reach it.
func cannotApply(err error) bool {
	if err == nil || apierrors.ReasonForError(err) != metav1.StatusReasonUnknown || details(err).Causes != nil {
		return false
	}
	text := err.Error()
	return strings.Contains(text, "unable to find api field in struct") || strings.Contains(text, "no type found matching")
}

// simulate computes the result of applying content to live, which may be nil.
func (j *Job) simulate(live Object, content map[string]any, fields []metav1.ManagedFieldsEntry) (*unstructured.Unstructured, error) {
	data, err := j.encode(content, nil)
	if err != nil {
		return nil, err
	}
	patch, err := Decode[*unstructured.Unstructured](data)
	if err != nil {
		return nil, err
	}
	var base *unstructured.Unstructured
	if live != nil {
		if base, err = Unstructured(live.DeepCopyObject().(Object), j.GVK); err != nil {
			return nil, err
		}
		if fields != nil {
			base.SetManagedFields(fields)
		}
	}
	return simulate.Apply(base, patch, j.Owner, "", true)
}

func (j *Job) put(ctx context.Context, next *unstructured.Unstructured) (Object, error) {
	data, err := next.MarshalJSON()
	if err != nil {
		return nil, err
	}
	return j.Client.Update(ctx, j.Name, data, metav1.UpdateOptions{FieldManager: j.Owner, DryRun: j.dryRun()})
}

// createOnFake serves the fakes that answer NotFound to a creating apply. Like
// any POST, it cannot overwrite.
func (j *Job) createOnFake(ctx context.Context, content map[string]any) (Object, error) {
	next, err := j.simulate(nil, content, nil)
	if err != nil {
		return nil, err
	}
	data, err := next.MarshalJSON()
	if err != nil {
		return nil, err
	}
	return j.Client.Create(ctx, data, metav1.CreateOptions{FieldManager: j.Owner, DryRun: j.dryRun()})
}

// undoOnFake removes what a fake stored in spite of a dry run.
func (j *Job) undoOnFake(ctx context.Context) error {
	stored, err := Find(ctx, j.Client, j.Name)
	if stored == nil || stored.GetUID() != "" {
		return err
	}
	return j.Client.Delete(ctx, j.Name, metav1.DeleteOptions{})
}

// updateOnFake sends the apply, for the fakes that understand it, and then
// stores the computed result if the fake came to another.
func (j *Job) updateOnFake(ctx context.Context, live Object, content map[string]any, fields []metav1.ManagedFieldsEntry) (Object, error) {
	next, err := j.simulate(live, content, fields)
	if err != nil {
		return nil, err
	}
	want, err := Like(live, next)
	if err != nil || j.DryRun {
		return want, err
	}
	agrees := func(obj Object) bool {
		difference, err := j.outcome(obj, want)
		return err == nil && difference.Action == Unchanged
	}
	if agrees(live) {
		return live, nil
	}
	applied, err := j.apply(ctx, content, nil)
	if err == nil && agrees(applied) || err != nil && !cannotApply(err) {
		return applied, err
	}
	return j.put(ctx, next)
}
