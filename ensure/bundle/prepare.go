package bundle

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"runtime"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/kubekeep/kubekeep/ensure"
	"github.com/kubekeep/kubekeep/internal/apply"
	"github.com/kubekeep/kubekeep/internal/batch"
	"github.com/kubekeep/kubekeep/internal/kinds"
	"github.com/kubekeep/kubekeep/internal/resource"
)

// identify makes a member of each object, with its kind and its options.
func (in *install) identify(objects []ensure.Object) error {
	labels, guard := map[string]string{memberLabel: in.applySet}, in.guard
	for i, obj := range objects {
		if apply.IsNil(obj) {
			return fmt.Errorf("objects[%d] is nil", i)
		}
		opts := &apply.Options{
			DryRun: in.dryRun, AllowDataLoss: in.allowDataLoss, Scheme: in.scheme, SoleManager: true, Labels: labels, Guard: guard,
		}
		if in.waitReady {
			opts.Ready = apply.Readiness
		}
		for _, rule := range in.rules {
			if rule.match == nil || rule.match(obj) {
				for _, opt := range rule.opts {
					opt(opts)
				}
			}
		}
		gvk, err := apply.KindOf(obj, opts.Scheme)
		if err = errors.Join(err, apply.CheckName(obj.GetName())); err != nil {
			return fmt.Errorf("objects[%d] (%s): %w", i, kinds.Describe(gvk.Kind, obj.GetNamespace(), obj.GetName()), err)
		}
		m := newMember(resource.Place{GroupVersionKind: gvk, Namespace: obj.GetNamespace()}, obj.GetName())
		m.source, m.job = obj, apply.Job{Options: opts, Memo: in.cluster.memo}
		in.members = append(in.members, m)
	}
	return nil
}

// guard says whether an existing object may be written.
func (in *install) guard(live apply.Object) (pin bool, err error) {
	switch set, labelled := live.GetLabels()[memberLabel]; {
	case set == in.applySet:
		return false, nil
	case labelled:
		return false, fmt.Errorf("%w: it is a member of another bundle, by its label %s=%s", ensure.ErrNotOwned, memberLabel, set)
	case in.adopt || apply.WrittenBy(live, in.manager): // a member whose label was removed
		return true, nil
	}
	return false, fmt.Errorf("%w: it exists and is not a member; adopt it to take it in", ensure.ErrNotOwned)
}

// locate finds each member's place. A kind that the bundle itself defines is
// taken from its CRD, which may not be served yet.
func (in *install) locate(ctx context.Context) error {
	mappings := map[schema.GroupVersionKind]meta.RESTMapping{}
	for _, crd := range inTiers(in.members, definitions) {
		u, err := apply.Unstructured(crd.source, crd.GVK)
		crd.fail(err)
		if err == nil {
			for _, mapping := range kinds.Defined(u.Object) {
				mappings[mapping.GroupVersionKind], in.definers[mapping.GroupVersionKind] = mapping, crd
			}
		}
	}
	unknown := map[schema.GroupVersionKind]error{}
	for _, m := range in.members {
		mapping, known := mappings[m.GVK]
		if !known && unknown[m.GVK] == nil {
			if mapping, unknown[m.GVK] = in.cluster.resolve(ctx, m.GVK); unknown[m.GVK] == nil {
				mappings[m.GVK] = mapping
			}
		}
		if m.fail(unknown[m.GVK]); m.Err != nil {
			continue
		}
		if m.Namespace = cmp.Or(m.Namespace, in.id.Namespace); mapping.Scope.Name() == meta.RESTScopeNameRoot {
			m.Namespace = ""
		}
		m.place.Plural, m.place.Namespace = mapping.Resource.Resource, m.Namespace
	}
	return failures(in.members)
}

// group sorts the members by place.
func (in *install) group() {
	first := make(map[identity]int, len(in.members))
	for i, m := range in.members {
		if earlier, twice := first[m.identity()]; twice {
			m.fail(fmt.Errorf("it is given twice, as objects[%d] and objects[%d]", earlier, i))
		} else {
			first[m.identity()] = i
		}
		group := in.groups[m.place]
		if len(group) > 0 {
			m.job.Client = group[0].job.Client
		} else if problems := validation.IsDNS1123Label(m.Namespace); m.Namespace != "" && len(problems) > 0 {
			m.fail(fmt.Errorf("invalid namespace: %s", problems[0]))
		} else {
			m.job.Client = in.cluster.api.Client(m.place, resource.Typed)
		}
		in.groups[m.place], in.wanted[scopeOf(m.place)] = append(group, m), m.place
	}
	if i, clash := first[identity{schema.GroupKind{Kind: "ConfigMap"}, in.id.Namespace, in.id.parentName()}]; clash {
		in.members[i].fail(errors.New("that is the name of the bundle's parent"))
	}
}

// prepare builds the bodies of the members that have not failed.
func (in *install) prepare(members []*member) {
	owner := apply.NewOwner(in.manager)
	batch.Each(len(members), runtime.GOMAXPROCS(0), func(i int) {
		m := members[i]
		if m.Err != nil {
			return
		}
		body, err := apply.Prepare(m.ref(), owner, m.source, m.job.Options)
		if m.job.Body = body; err != nil {
			m.fail(err)
		} else if body.Aggregates() {
			m.tier = aggregatedRoles
		}
	})
}
