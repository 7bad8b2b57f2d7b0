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

	"github.com/kubekeep/kubekeep/internal/tree"
)

// Restore undoes an update, but for the fields that someone changed since,
// which its error names. Applying the old body would not do: the update may have
// overwritten values that were never the owner's. The job's client must be an
// unstructured one, which loses no field that client-go does not know.
func (j *Job) Restore(ctx context.Context, update Outcome) error {
	before, errBefore := tree.Observed(update.Before)
	after, errAfter := tree.Observed(update.Object)
	if err := errors.Join(errBefore, errAfter); err != nil {
		return err
	}
	var left []tree.Path
	err := retry.RetryOnConflict(retry.DefaultRetry, func() error {
		live, err := Find(ctx, j.Client, j.Name)
		if err != nil {
			return err
		}
		if live == nil || live.GetUID() != update.Object.GetUID() {
			return errors.New("it was deleted since")
		}
		if j.Guard != nil {
			if err := j.Guard(live); err != nil {
				return err
			}
		}
		if live, left, err = j.revert(ctx, live, before, after); err != nil {
			return err
		}
		entries, err := j.formerManagers(update.Before, live)
		if err == nil {
			_, err = j.setManagedFields(ctx, live, entries)
		}
		return err
	})
	if err == nil && len(left) > 0 {
		err = fmt.Errorf("someone has since changed %v", left)
	}
	return j.redact(err)
}

func (j *Job) revert(ctx context.Context, live Object, before, after map[string]any) (Object, []tree.Path, error) {
	current, err := tree.Observed(live)
	if err != nil {
		return nil, nil, err
	}
	for _, content := range []map[string]any{before, after} {
		content["apiVersion"], content["kind"] = current["apiVersion"], current["kind"]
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
		live, err = j.Client.Patch(ctx, j.Name, types.MergePatchType, patch, metav1.PatchOptions{FieldManager: j.Owner})
	}
	return live, left, err
}

// formerManagers gives each manager back what it owned before the update, and
// the owner nothing else.
func (j *Job) formerManagers(before, live Object) ([]metav1.ManagedFieldsEntry, error) {
	entries := slices.DeleteFunc(slices.Clone(live.GetManagedFields()), func(e metav1.ManagedFieldsEntry) bool { return e.Manager == j.Owner })
	for _, former := range before.GetManagedFields() {
		i := slices.IndexFunc(entries, func(e metav1.ManagedFieldsEntry) bool {
			return e.Manager == former.Manager && e.Operation == former.Operation && e.Subresource == former.Subresource && e.APIVersion == former.APIVersion
		})
		if i < 0 {
			entries = append(entries, former)
			continue
		}
		then, errThen := fieldsOf(former)
		now, errNow := fieldsOf(entries[i])
		if err := errors.Join(errThen, errNow); err != nil {
			return nil, err
		}
		entries[i] = withFields(entries[i], now.Union(then))
	}
	return entries, nil
}
