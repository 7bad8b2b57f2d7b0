package bundle

import (
	"errors"
	"reflect"
	"slices"

	"k8s.io/apimachinery/pkg/runtime"

	"github.com/kubekeep/kubekeep/ensure"
	"github.com/kubekeep/kubekeep/internal/apply"
	"github.com/kubekeep/kubekeep/internal/batch"
)

// Option changes what [Ensure] or [Delete] does. Delete ignores those that are
// only about writing.
type Option func(*options)

type options struct {
	prune, adopt, allowDataLoss, waitReady, waitGone, dryRun, rollback bool

	rules       []rule
	scheme      *runtime.Scheme
	progress    func(Change)
	concurrency int
}

type rule struct {
	match func(ensure.Object) bool
	opts  []ensure.Option
}

func newOptions(opts []Option) (options, error) {
	o := options{concurrency: batch.DefaultWidth}
	for _, opt := range opts {
		opt(&o)
	}
	if o.concurrency < 1 {
		return o, errors.New("the concurrency is less than 1")
	}
	return o, nil
}

// Prune deletes the members that are no longer among the objects, once every
// write and wait has succeeded. With no objects at all it is an error.
func Prune() Option { return func(o *options) { o.prune = true } }

// Adopt takes in existing objects that belong to no bundle. Without it they give
// ensure.ErrNotOwned, as another bundle's members always do.
func Adopt() Option { return func(o *options) { o.adopt = true } }

// AllowDataLoss lets a prune, a delete or a recreate remove a Namespace, a
// CustomResourceDefinition, a PersistentVolume, a PersistentVolumeClaim, or a
// StatefulSet whose claims are deleted with it.
func AllowDataLoss() Option { return func(o *options) { o.allowDataLoss = true } }

// WaitReady waits, after the last write, until every object is ready in the
// sense of ensure.WaitReady.
func WaitReady() Option { return func(o *options) { o.waitReady = true } }

// WaitGone waits until what was deleted or pruned is gone.
func WaitGone() Option { return func(o *options) { o.waitGone = true } }

// DryRun reports what would happen, with a [Change.Diff] for each update, and
// stores nothing.
func DryRun() Option { return func(o *options) { o.dryRun = true } }

// RollbackOnError undoes the call's writes if a write or a wait fails, even once
// the context has ended. It deletes what the call created, restores the fields
// that it changed unless someone changed them since, and reports the rest.
func RollbackOnError() Option { return func(o *options) { o.rollback = true } }

// For applies opts to the objects that match accepts, or to all if it is nil.
// Their waits happen after the last write.
func For(match func(ensure.Object) bool, opts ...ensure.Option) Option {
	return func(o *options) { o.rules = append(o.rules, rule{match, opts}) }
}

// Kind is a match for [For] that accepts objects of these kinds, typed or not.
func Kind(kinds ...string) func(ensure.Object) bool {
	return func(obj ensure.Object) bool {
		gvk, err := apply.KindOf(obj)
		if err != nil {
			gvk.Kind = reflect.Indirect(reflect.ValueOf(obj)).Type().Name()
		}
		return slices.Contains(kinds, gvk.Kind)
	}
}

// Scheme gives the kinds of Go types that client-go does not know.
func Scheme(s *runtime.Scheme) Option { return func(o *options) { o.scheme = s } }

// Progress calls report as each object is written, found unchanged, deleted or
// undone, one call at a time.
func Progress(report func(Change)) Option { return func(o *options) { o.progress = report } }

// Concurrency sets how many requests are under way at once; in a wait, how many
// for each kind and namespace. The default is 16.
func Concurrency(n int) Option { return func(o *options) { o.concurrency = n } }
