package bundle

import (
	"errors"
	"fmt"
	"reflect"
	"slices"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/kubekeep/kubekeep/ensure"
	"github.com/kubekeep/kubekeep/internal/batch"
	"github.com/kubekeep/kubekeep/internal/object"
	"github.com/kubekeep/kubekeep/internal/option"
)

// Option changes what [Ensure] or [Delete] does. Delete ignores those that are
// only about writing.
type Option func(*options)

type options struct {
	prune, adopt, allowDataLoss, waitReady, waitGone, dryRun, rollback, restartOnChange bool

	rules       []rule
	waveOf      func(ensure.Object) int
	adoptFrom   []ID
	scheme      *runtime.Scheme
	progress    func(Change)
	concurrency int
}

type rule struct {
	match func(ensure.Object) bool
	opts  []ensure.Option
}

func (r rule) applyTo(settings *option.Settings) {
	for _, opt := range r.opts {
		settings.Apply(option.Option(opt))
	}
}

func newOptions(opts []Option) (options, error) {
	o := options{concurrency: batch.DefaultWidth}
	for _, opt := range opts {
		opt(&o)
	}
	if o.concurrency < 1 {
		return o, errors.New("the concurrency is less than 1")
	}
	for _, id := range o.adoptFrom {
		if err := id.validate(); err != nil {
			return o, fmt.Errorf("AdoptFrom: %w", err)
		}
	}
	return o, nil
}

// checkRulesForDeleting refuses what For cannot do for a call that deletes: its
// matches see only the given objects, and those are not the ones that go.
func (o *options) checkRulesForDeleting(writes bool) error {
	var all option.Settings
	for _, rule := range o.rules {
		rule.applyTo(&all)
	}
	if all.DryRun && !o.dryRun {
		return errors.New("ensure.DryRun inside For does not cover deletes; use bundle.DryRun")
	}
	forRecreates := writes && all.Recreate
	if all.AllowDataLoss && !o.allowDataLoss && !forRecreates {
		return errors.New("ensure.AllowDataLoss inside For does not cover deletes; use bundle.AllowDataLoss")
	}
	return nil
}

// controllers returns the parents that the rules name by ensure.ControlledBy.
func (o *options) controllers() sets.Set[types.UID] {
	named := sets.New[types.UID]()
	for _, rule := range o.rules {
		var settings option.Settings
		rule.applyTo(&settings)
		if !object.IsNil(settings.Parent) {
			named.Insert(settings.Parent.GetUID())
		}
	}
	return named
}

// Prune deletes the members that are no longer among the objects, once every
// write and wait has succeeded. With no objects at all it is an error.
func Prune() Option { return func(o *options) { o.prune = true } }

// Adopt takes in existing objects that belong to no bundle. Without it they give
// ensure.ErrNotOwned, as another bundle's members always do. It also lets a prune
// or a delete remove an object that has the member label but that this bundle
// never wrote, as after a restore from a backup.
//
// An object that is taken in brings the fields that Helm, kubectl's apply, create or
// replace, or Flux wrote, as by ensure.TakeOver. Those that the given object lacks go.
func Adopt() Option { return func(o *options) { o.adopt = true } }

// AdoptFrom takes those of the given objects that are members of another bundle, with the
// fields that it wrote. That bundle may have been deleted. It no longer prunes or deletes
// them, and fails if it is still given them.
func AdoptFrom(id ID) Option { return func(o *options) { o.adoptFrom = append(o.adoptFrom, id) } }

// Waves writes the objects in the order of the numbers that wave gives them, lowest first.
// A wave is ready, in the sense of ensure.WaitReady, before the next one is written, and
// deletion runs backwards. Namespaces and CRDs come first whatever their number. After the
// first wave, an object's kind may be one that an earlier wave is yet to define.
func Waves(wave func(ensure.Object) int) Option { return func(o *options) { o.waveOf = wave } }

// AllowDataLoss lets a prune, a delete, a rollback, a cleanup or a recreate remove
// what holds data: a Namespace, a CustomResourceDefinition, a PersistentVolume, a
// PersistentVolumeClaim, a StatefulSet whose claims are deleted with it, a custom
// resource that owns a claim, and a Secret with a value that is set once.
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
// the context has ended. It deletes what the call created, but for what a prune
// would keep, and restores the fields that it changed unless someone changed them
// since. It undoes nothing once another call has written to the bundle.
func RollbackOnError() Option { return func(o *options) { o.rollback = true } }

// RestartOnChange restarts the Pods of a member Deployment, StatefulSet or DaemonSet
// when the data changes of a member ConfigMap or Secret that they mount or take into
// their environment. It puts a digest into the pod template, from which a reader
// cannot test guesses at a Secret.
func RestartOnChange() Option { return func(o *options) { o.restartOnChange = true } }

// For applies opts to the objects that match accepts, or to all if it is nil.
// Their waits happen after the last write. It reaches only the given objects, so
// [Prune] and [Delete] refuse an ensure.DryRun or ensure.AllowDataLoss in it that
// could only be meant for what they delete.
func For(match func(ensure.Object) bool, opts ...ensure.Option) Option {
	return func(o *options) { o.rules = append(o.rules, rule{match, opts}) }
}

// Kind is a match for [For] that accepts objects of these kinds, typed or not.
func Kind(kinds ...string) func(ensure.Object) bool {
	return func(obj ensure.Object) bool {
		gvk, err := object.KindOf(obj)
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
