package ensure

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/retry"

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
	// controller is meaningful when controlled is set, so that nil is an error.
	controlled bool
	controller Object
}

// IfUID deletes only the object with this UID. Another of the same name is
// left alone, without an error. An empty UID is refused.
func IfUID(uid types.UID) DeleteOption {
	return func(d *deletion) {
		d.UID = uid
		d.byUID = true
	}
}

// IfControlledBy spares an object whose controller is not parent, without
// an error. Through a [Cached] client that costs no request. An absent object then costs
// at most one a minute.
func IfControlledBy(parent Object) DeleteOption {
	return func(d *deletion) {
		d.controlled = true
		d.controller = parent
	}
}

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
	if d.controlled && object.IsNil(d.controller) {
		err = errors.New("IfControlledBy was given a nil parent")
	}
	return d, err
}

// spares reports whether the options leave this object alone.
func (d deletion) spares(live Object) bool {
	if d.byUID && live.GetUID() != d.UID {
		return true
	}
	return d.controlled && !object.ControlledBy(live, d.controller)
}

// Delete deletes the named object. It succeeds if there is none.
func Delete[T Object](ctx context.Context, c Client[T], name string, opts ...DeleteOption) error {
	if err := deleteOne(ctx, c, name, opts); err != nil {
		return fmt.Errorf("delete %s: %w", describe(c, name), err)
	}
	return nil
}

func deleteOne[T Object](ctx context.Context, c Client[T], name string, opts []DeleteOption) error {
	d, err := newDeletion(opts)
	if err = errors.Join(err, checkTarget(c, name)); err != nil {
		return err
	}
	if d.controlled {
		var deleted bool
		if deleted, err = deleteControlled(ctx, c, name, &d); !deleted {
			return err
		}
	} else if _, err = remote.Delete(ctx, remote.Adapt[T](explaining[T]{c}), name, d.Deletion); err != nil {
		return err
	}
	if !d.wait {
		return nil
	}
	return remote.WaitGone(ctx, remote.Adapt[T](uncached(c)), name, d.UID)
}

// deleteControlled deletes the very version whose controller it has seen, and leaves
// its UID in d.
func deleteControlled[T Object](ctx context.Context, c Client[T], name string, d *deletion) (deleted bool, err error) {
	if cached, ok := c.(*cached[T]); ok && cached.knownAbsent(name) {
		return false, nil
	}
	client := remote.Adapt[T](c)
	err = retry.RetryOnConflict(retry.DefaultRetry, func() error {
		live, err := client.Get(ctx, name)
		if err != nil || d.spares(live) {
			return explainNotFound(ctx, c, err)
		}
		if live.GetDeletionTimestamp() == nil {
			err = remote.DeleteVersion(ctx, client, live, cmp.Or(d.Propagation, metav1.DeletePropagationBackground))
		}
		if err == nil {
			deleted = true
			d.UID = live.GetUID()
		}
		return err
	})
	if apierrors.IsNotFound(err) {
		return false, nil
	}
	return deleted, err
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
	selected, err := listSelected(ctx, c, s, d)
	if err != nil {
		return 0, fmt.Errorf("delete every %s with %s: list: %w", kindName[T](), s, err)
	}
	client := remote.Adapt[T](c)
	deleted := make([]bool, len(selected))
	errs := make([]error, len(selected))
	batch.Each(len(selected), batch.DefaultWidth, func(i int) {
		target := selected[i]
		deleted[i], errs[i] = remote.Delete(ctx, client, target.name, remote.Deletion{UID: target.uid, Propagation: d.Propagation})
	})
	count := 0
	gone := map[string]await.Pending{}
	for i, target := range selected {
		if errs[i] != nil {
			errs[i] = fmt.Errorf("delete %s: %w", describe(c, target.name), errs[i])
			continue
		}
		gone[target.name] = await.Pending{Check: remote.Gone(target.uid)}
		if deleted[i] && !target.terminating {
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
func listSelected[T Object, L runtime.Object](ctx context.Context, c ListClient[T, L], s labels.Selector, d deletion) (selected []target, err error) {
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
			if s.Matches(labels.Set(obj.GetLabels())) && !d.spares(obj) {
				selected = append(selected, target{obj.GetName(), obj.GetUID(), obj.GetDeletionTimestamp() != nil})
			}
		}
		if opts.Continue, err = meta.NewAccessor().Continue(page); err != nil || opts.Continue == "" {
			return selected, err
		}
	}
}
