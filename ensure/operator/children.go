package operator

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kubekeep/kubekeep/ensure/bundle"
	"github.com/kubekeep/kubekeep/internal/bounded"
	"github.com/kubekeep/kubekeep/internal/childset"
	"github.com/kubekeep/kubekeep/internal/object"
)

// Children keeps the children of each parent of one kind. Make it once, beside the
// controller.
type Children struct {
	op     *Operator
	parent schema.GroupVersionKind
	// example is an empty parent.
	example   client.Object
	deletions *deletions
	kinds     []schema.GroupVersionKind
	keeper    childset.Keeper[bundle.Option, bundle.Report]
	// reconciled holds the parents to call again if the watch has missed something.
	reconciled *lru.Cache[types.NamespacedName, struct{}]
}

// maxParents bounds of how many parents anything is remembered.
const maxParents = 1 << 17

// Children declares that parents of one kind have children of these kinds. Each is given
// as an empty object, typed or unstructured. A kind need not be served yet.
//
// A child is found only while its kind is declared, so keep a kind that you no longer
// make until its children are pruned. Do not declare a kind twice for one kind of parent:
// each call would prune the other's children.
func (op *Operator) Children(parent client.Object, kinds ...client.Object) (*Children, error) {
	parentKind, err := op.kindOf(parent)
	if err != nil {
		return nil, fmt.Errorf("declare children: the parent: %w", err)
	}
	if len(kinds) == 0 {
		return nil, fmt.Errorf("declare the children of %s: there are no kinds", parentKind.Kind)
	}
	c := &Children{
		op:         op,
		parent:     parentKind,
		example:    parent.DeepCopyObject().(client.Object),
		deletions:  newDeletions(),
		reconciled: bounded.NewLRU[types.NamespacedName, struct{}](maxParents),
	}
	for i, example := range kinds {
		gvk, err := op.kindOf(example)
		twice := slices.ContainsFunc(c.kinds, func(other schema.GroupVersionKind) bool { return other.GroupKind() == gvk.GroupKind() })
		if twice {
			err = fmt.Errorf("%s is given twice", gvk.Kind)
		}
		if err != nil {
			return nil, fmt.Errorf("declare the children of %s: kinds[%d]: %w", parentKind.Kind, i, err)
		}
		c.kinds = append(c.kinds, gvk)
	}
	c.keeper = bundle.ChildSets(childset.Declaration{
		API:          op.api,
		Watch:        op.watch.Load,
		Owner:        op.owner,
		Scheme:       op.scheme,
		Parent:       c.parent,
		Kinds:        c.kinds,
		Defaults:     op.defaults,
		WasOrphaning: c.deletions.wasOrphaning,
	})
	return c, nil
}

func (op *Operator) kindOf(obj client.Object) (schema.GroupVersionKind, error) {
	if object.IsNil(obj) {
		return schema.GroupVersionKind{}, errors.New("the object is nil")
	}
	return object.KindOf(obj, op.scheme)
}

// Ensure makes objects the parent's children, and deletes those that it had besides, but
// for what a bundle's prune would keep. An object that names no namespace gets the
// parent's. The report is complete also beside an error.
//
// It never waits, so it refuses [bundle.WaitReady], [bundle.WaitGone] and
// [bundle.RollbackOnError]. It refuses a parent that is being deleted, an object of a
// kind that is not declared, and a Job with a TTL.
//
// An existing object that lacks the parent's label is taken in if the parent is its
// controller, with the fields of whoever made it so. Any other gives
// [ensure.ErrNotOwned], unless [bundle.Adopt] is passed.
func (c *Children) Ensure(ctx context.Context, parent client.Object, objects []client.Object, opts ...bundle.Option) (bundle.Report, error) {
	defer c.op.metrics.observe(childrenCall, time.Now())
	err := c.check(parent)
	if err == nil && parent.GetUID() == "" && c.op.manager != nil {
		err = errors.New("it has no UID; pass the object that the server returned")
	}
	if err != nil {
		return bundle.Report{}, c.wrap("ensure", parent, err)
	}
	c.reconciled.Add(client.ObjectKeyFromObject(parent), struct{}{})
	children := make([]object.Object, len(objects))
	for i, obj := range objects {
		children[i] = obj
	}
	report, err := c.keeper.Ensure(ctx, parent, children, c.withDefaults(opts))
	c.op.metrics.countAll(report)
	return report, c.wrap("ensure", parent, err)
}

// Finalize deletes those children of a deleted parent that the garbage collector will not,
// such as cluster-scoped ones. It keeps what a prune would, and after an orphaning delete
// everything. Remove your finalizer once it reports done. Until then a finalizer holds a
// child, whose going reconciles the parent again.
func (c *Children) Finalize(ctx context.Context, parent client.Object, opts ...bundle.Option) (done bool, err error) {
	defer c.op.metrics.observe(finalizeCall, time.Now())
	if err := c.check(parent); err != nil {
		return false, c.wrap("finalize", parent, err)
	}
	c.reconciled.Add(client.ObjectKeyFromObject(parent), struct{}{})
	report, done, err := c.keeper.Finalize(ctx, parent, c.withDefaults(opts))
	c.op.metrics.countAll(report)
	if done {
		c.reconciled.Remove(client.ObjectKeyFromObject(parent))
	}
	return done, c.wrap("finalize", parent, err)
}

// withDefaults sends one request at a time through a client of the caller's. The fake
// adds kinds to its scheme as it meets them, which is not safe beside other readers.
func (c *Children) withDefaults(opts []bundle.Option) []bundle.Option {
	if c.op.manager != nil {
		return opts
	}
	return append([]bundle.Option{bundle.Concurrency(1)}, opts...)
}

func (c *Children) check(parent client.Object) error {
	gvk, err := c.op.kindOf(parent)
	if err != nil {
		return err
	}
	if gvk.GroupKind() != c.parent.GroupKind() {
		return fmt.Errorf("the parent is a %s", gvk.GroupKind())
	}
	return object.CheckName(parent.GetName())
}

func (c *Children) wrap(verb string, parent client.Object, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s the children of %s: %w", verb, describe(c.parent, parent), err)
}
