package ensure

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kubekeep/kubekeep/internal/await"
	"github.com/kubekeep/kubekeep/internal/batch"
	"github.com/kubekeep/kubekeep/internal/object"
	"github.com/kubekeep/kubekeep/internal/remote"
	"github.com/kubekeep/kubekeep/labels"
)

// DeleteOption changes what [Delete] and [DeleteAll] do.
type DeleteOption func(*deletion)

type deletion struct {
	remote.Deletion
	byUID bool
	wait  bool
}

// IfUID deletes only the object with this UID. Another of the same name is
// left alone, without an error. An empty UID is refused.
func IfUID(uid types.UID) DeleteOption { return func(d *deletion) { d.UID, d.byUID = uid, true } }

// Propagation says what becomes of dependents. The default is Background.
func Propagation(p metav1.DeletionPropagation) DeleteOption {
	return func(d *deletion) { d.Propagation = p }
}

// WaitGone waits until what was deleted is gone. If the context ends first, the
// error names the finalizers that hold it.
func WaitGone() DeleteOption { return func(d *deletion) { d.wait = true } }

func newDeletion(opts []DeleteOption) (d deletion, err error) {
	for _, opt := range opts {
		opt(&d)
	}
	if d.byUID && d.UID == "" {
		err = errors.New("IfUID was given an empty UID")
	}
	return d, err
}

// Delete deletes the named object. It succeeds if there is none.
func Delete[T Object](ctx context.Context, c Client[T], name string, opts ...DeleteOption) error {
	d, err := newDeletion(opts)
	if err = errors.Join(err, checkTarget(c, name)); err == nil {
		_, err = remote.Delete(ctx, remote.Adapt[T](explaining[T]{c}), name, d.Deletion)
	}
	if err == nil && d.wait {
		err = remote.WaitGone(ctx, remote.Adapt[T](uncached(c)), name, d.UID)
	}
	if err != nil {
		return fmt.Errorf("delete %s: %w", describe(c, name), err)
	}
	return nil
}

// DeleteAll deletes the objects that s selects, each by UID, and returns how
// many it deleted. It goes on past a failure. It refuses a selector that is
// nil, empty or labels.Nothing(), since the server reads each as "everything".
func DeleteAll[T Object, L runtime.Object](ctx context.Context, c ListClient[T, L], s labels.Selector, opts ...DeleteOption) (int, error) {
	d, err := newDeletion(opts)
	if err = errors.Join(err, checkNamespace(c)); err == nil && (s == nil || s.String() == "") {
		err = errors.New("the selector is empty and would select everything")
	}
	if err != nil {
		return 0, fmt.Errorf("delete every %s: %w", kindName[T](), err)
	}
	selected, err := listSelected(ctx, c, s)
	if err != nil {
		return 0, fmt.Errorf("delete every %s with %s: list: %w", kindName[T](), s, err)
	}
	if d.byUID {
		selected = slices.DeleteFunc(selected, func(target target) bool { return target.uid != d.UID })
	}
	client := remote.Adapt[T](c)
	deleted, errs := make([]bool, len(selected)), make([]error, len(selected))
	batch.Each(len(selected), batch.DefaultWidth, func(i int) {
		target := selected[i]
		deleted[i], errs[i] = remote.Delete(ctx, client, target.name, remote.Deletion{UID: target.uid, Propagation: d.Propagation})
	})
	count, gone := 0, map[string]await.Pending{}
	for i, target := range selected {
		if errs[i] != nil {
			errs[i] = fmt.Errorf("delete %s: %w", describe(c, target.name), errs[i])
		} else if gone[target.name] = (await.Pending{Check: remote.Gone(target.uid)}); deleted[i] && !target.terminating {
			count++
		}
	}
	if d.wait {
		source := remote.Listed(client, metav1.ListOptions{LabelSelector: s.String()}, batch.DefaultWidth, func(ctx context.Context) (runtime.Object, error) {
			return c.List(ctx, metav1.ListOptions{LabelSelector: s.String()})
		})
		for name, err := range await.All(ctx, source, gone) {
			errs = append(errs, fmt.Errorf("delete %s: %w", describe(c, name), err))
		}
	}
	return count, batch.Join(errs...)
}

type target struct {
	name        string
	uid         types.UID
	terminating bool
}

// listSelected reads in pages and keeps only names, as objects may be large.
func listSelected[T Object, L runtime.Object](ctx context.Context, c ListClient[T, L], s labels.Selector) (selected []target, err error) {
	for opts := (metav1.ListOptions{LabelSelector: s.String(), Limit: 500}); ; {
		page, err := c.List(ctx, opts)
		if err != nil {
			return nil, err
		}
		items, err := object.Items(page)
		if err != nil {
			return nil, err
		}
		for _, obj := range items {
			// A selector built from unchecked text may mean more to the server than it does here.
			if s.Matches(labels.Set(obj.GetLabels())) {
				selected = append(selected, target{obj.GetName(), obj.GetUID(), obj.GetDeletionTimestamp() != nil})
			}
		}
		if opts.Continue, err = meta.NewAccessor().Continue(page); err != nil || opts.Continue == "" {
			return selected, err
		}
	}
}
