package apply

import (
	"context"
	"errors"
	"fmt"
	"slices"

	jsonpatch "gopkg.in/evanphx/json-patch.v4"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/retry"

	"github.com/kubekeep/kubekeep/internal/object"
	"github.com/kubekeep/kubekeep/internal/remote"
	"github.com/kubekeep/kubekeep/internal/tree"
)

// Restore undoes an update, but for the fields that someone changed since,
// which its error names. Applying the old body would not do: the update may have
// overwritten values that were never the owner's. The job's client must be an
// unstructured one, which loses no field that client-go does not know.
func (j *Job) Restore(ctx context.Context, update Outcome) error {
	ctx = j.maskingWarnings(ctx)
	var left []tree.Path
	j.secrets = append(slices.Clip(j.secrets), update.Before)
	err := retry.RetryOnConflict(retry.DefaultRetry, func() error {
		live, err := remote.Find(ctx, j.Client, j.Body.Ref.Name)
		if err != nil {
			return err
		}
		if live == nil || live.GetUID() != update.Object.GetUID() {
			return errors.New("it was deleted since")
		}
		j.secrets = append(j.secrets, live)
		if j.Guard != nil {
			if err := j.Guard(live); err != nil {
				return err
			}
		}
		w := &write{job: j, body: j.Body, client: j.Client}
		if w.current, left, err = j.revert(ctx, live, update); err != nil {
			return err
		}
		if w.edit.managers, err = j.formerManagers(update.Before, w.current); err != nil {
			return err
		}
		return w.storeEdit(ctx)
	})
	if err == nil && len(left) > 0 {
		err = fmt.Errorf("someone has since changed %v", left)
	}
	return j.redact(err)
}

func (j *Job) revert(ctx context.Context, live object.Object, update Outcome) (object.Object, []tree.Path, error) {
	withStatus := j.Body.ownsStatus(update.Before) || j.Body.ownsStatus(update.Object)
	before, errBefore := object.Observe(update.Before, withStatus)
	after, errAfter := object.Observe(update.Object, withStatus)
	current, errCurrent := object.Observe(live, withStatus)
	if err := errors.Join(errBefore, errAfter, errCurrent); err != nil {
		return nil, nil, err
	}
	for _, content := range []map[string]any{before, after} {
		content["apiVersion"] = current["apiVersion"]
		content["kind"] = current["kind"]
	}
	reverted, left := tree.Revert(before, after, current)
	target := tree.Clone(tree.Map(reverted))
	tree.Map(target["metadata"])["resourceVersion"] = live.GetResourceVersion()
	from, errFrom := tree.Encode(current)
	to, errTo := tree.Encode(target)
	if err := errors.Join(errFrom, errTo); err != nil {
		return nil, nil, err
	}
	patch, err := jsonpatch.CreateMergePatch(from, to)
	if err == nil {
		live, err = j.Client.Patch(ctx, j.Body.Ref.Name, types.MergePatchType, patch, metav1.PatchOptions{FieldManager: j.Body.owner.name})
	}
	return live, left, err
}

// formerManagers gives each manager back what it owned before the update, and
// the owner nothing else.
func (j *Job) formerManagers(before, live object.Object) (entries []metav1.ManagedFieldsEntry, err error) {
	entries = slices.DeleteFunc(slices.Clone(live.GetManagedFields()), func(e metav1.ManagedFieldsEntry) bool { return e.Manager == j.Body.owner.name })
	for _, former := range before.GetManagedFields() {
		if entries, err = addEntry(entries, former); err != nil {
			return nil, err
		}
	}
	if len(entries) == 0 { // the server reads an empty list as "no change"
		entries = []metav1.ManagedFieldsEntry{{}}
	}
	return entries, nil
}
