package bundle

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/kubekeep/kubekeep/ensure"
	"github.com/kubekeep/kubekeep/internal/kinds"
	"github.com/kubekeep/kubekeep/internal/object"
	"github.com/kubekeep/kubekeep/internal/option"
	"github.com/kubekeep/kubekeep/internal/ready"
	"github.com/kubekeep/kubekeep/internal/resource"
	"github.com/kubekeep/kubekeep/internal/tree"
)

// prepare checks the objects and makes a member of each, with its place.
func (in *install) prepare(ctx context.Context, objects []ensure.Object) error {
	if in.options.prune {
		if len(objects) == 0 && in.childSet == nil {
			return errors.New("there are no objects, so Prune would delete every member; use Delete for that")
		}
		if err := in.options.checkRulesForDeleting(true); err != nil {
			return err
		}
	}
	if err := in.identify(objects); err != nil {
		return err
	}
	if in.childSet != nil {
		if err := in.checkChildren(); err != nil {
			return err
		}
	}
	if err := in.locate(ctx); err != nil {
		return err
	}
	in.joinNamesakes()
	in.checkNames()
	return in.checkLate(ctx)
}

// identify makes a member of each object, with its kind and its options.
func (in *install) identify(objects []ensure.Object) error {
	shared := option.Settings{
		DryRun:        in.options.dryRun,
		AllowDataLoss: in.options.allowDataLoss,
		Scheme:        in.options.scheme,
	}
	if in.options.waitReady {
		shared.Ready = ready.Check
	}
	if in.childSet != nil {
		in.childSet.addDefaults(&shared)
	}
	in.members = make([]*member, 0, len(objects))
	in.located = make([]*member, 0, len(objects))
	for i, obj := range objects {
		if object.IsNil(obj) {
			return fmt.Errorf("objects[%d] is nil", i)
		}
		settings := &shared
		for _, rule := range in.options.rules {
			if rule.match == nil || rule.match(obj) {
				settings = new(*settings)
				rule.applyTo(settings)
			}
		}
		gvk, err := object.KindOf(obj, settings.Scheme)
		err = errors.Join(err, object.CheckNameOf(obj))
		if err != nil {
			return fmt.Errorf("objects[%d] (%s): %w", i, kinds.Describe(gvk.Kind, obj.GetNamespace(), obj.GetName()), err)
		}
		m := in.newMember(resource.Place{GroupVersionKind: gvk, Namespace: obj.GetNamespace()}, obj.GetName())
		m.source = obj
		m.hasTTL = ready.Expires(obj, m.ref())
		m.job.Settings = settings
		m.fail(settings.Invalid)
		m.fail(in.placeInWave(m))
		m.allowDataLoss = m.allowDataLoss || (settings.AllowDataLoss && !settings.Recreate)
		in.members = append(in.members, m)
	}
	return failures(in.members)
}

// locate finds each member's place. A kind that the bundle itself defines is taken
// from its CRD, which may not be served yet. A kind that is not served is an error;
// one whose API is down fails only its own members.
func (in *install) locate(ctx context.Context) error {
	type lookup struct {
		mapping meta.RESTMapping
		err     error
	}
	lookups := map[schema.GroupVersionKind]lookup{}
	written := filter(in.members, (*member).undecided)
	for _, crd := range inTiers(written, definitions) {
		outline, err := tree.Outline(crd.source, "schema")
		if err != nil {
			crd.fail(err)
			return failures(in.members)
		}
		for _, mapping := range kinds.Defined(outline) {
			lookups[mapping.GroupVersionKind] = lookup{mapping: mapping}
			in.crds[mapping.GroupVersionKind] = crd
		}
	}
	unserved := false
	for _, m := range written {
		found, known := lookups[m.place.GroupVersionKind]
		if !known {
			found.mapping, found.err = in.resolveInTime(ctx, m)
			lookups[m.place.GroupVersionKind] = found
		}
		switch {
		case found.err == nil:
			in.locateAt(m, found.mapping)
		case meta.IsNoMatchError(found.err) && in.doWithoutKind(m):
		default:
			m.fail(found.err)
			unserved = unserved || meta.IsNoMatchError(found.err)
		}
	}
	if unserved {
		return failures(in.members)
	}
	return nil
}

func (in *install) locateAt(m *member, mapping meta.RESTMapping) {
	m.place = resource.PlaceOf(mapping, cmp.Or(m.place.Namespace, in.id.Namespace))
	m.change.Namespace = m.place.Namespace
	if m.place.Namespace == "" && mapping.Scope.Name() == meta.RESTScopeNameNamespace {
		m.fail(errors.New("it needs a namespace, as its parent has none"))
	}
	in.located = append(in.located, m)
}

// doWithoutKind skips or puts off a member whose kind is not served, if it may.
func (in *install) doWithoutKind(m *member) bool {
	switch {
	case m.job.Settings.Optional:
		m.skip("its kind is not served")
	case in.mayComeLate(m):
		in.late = append(in.late, m)
	default:
		return false
	}
	return true
}

func (in *install) resolveInTime(ctx context.Context, m *member) (meta.RESTMapping, error) {
	ctx, cancel := within(ctx, readTimeout(ctx, m.place))
	defer cancel()
	if m.job.Settings.Optional || (!in.mayWait() && in.mayComeLate(m)) {
		return in.cluster.resolveOptional(ctx, m.place.GroupVersionKind)
	}
	return in.cluster.resolve(ctx, m.place.GroupVersionKind)
}

// checkNames fails the members that are given twice or cannot have their names.
func (in *install) checkNames() {
	first := make(map[identity]int, len(in.members))
	parent := in.id.parent()
	valid := sets.New("", in.id.Namespace)
	for i, m := range in.members {
		earlier, twice := first[m.identity()]
		switch {
		case m.hook.never: // it may share the name of one that is written
			continue
		case m.failed():
		case twice:
			m.fail(fmt.Errorf("it is given twice, as objects[%d] and objects[%d]", earlier, i))
		case m.identity() == parent && in.childSet == nil:
			m.fail(errors.New("that is the name of the bundle's parent"))
		case !valid.Has(m.place.Namespace):
			if problems := validation.IsDNS1123Label(m.place.Namespace); len(problems) > 0 {
				m.fail(fmt.Errorf("invalid namespace: %s", problems[0]))
			} else {
				valid.Insert(m.place.Namespace)
			}
		}
		if !twice {
			first[m.identity()] = i
		}
	}
}
