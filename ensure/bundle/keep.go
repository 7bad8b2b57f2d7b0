package bundle

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/kubekeep/kubekeep/internal/kinds"
	"github.com/kubekeep/kubekeep/internal/object"
	"github.com/kubekeep/kubekeep/internal/quirks"
)

// keepKey, as an annotation or a label with the value "true", keeps a member from
// every delete that a bundle makes.
const keepKey = "kubekeep/keep"

// judge settles a target that must not be deleted, or need not be.
func (g *gate) judge(ctx context.Context, m *member, needed neededSet) {
	err := m.readErr
	// A StatefulSet's spec says whether its claims go with it.
	if m.place.GroupKind() == kinds.StatefulSet && metadataOnly(m.live) && !m.allowDataLoss {
		err = g.op.readAgain(ctx, m)
	}
	if err != nil {
		m.fail(fmt.Errorf("get: %w", err))
		return
	}
	if m.live == nil || (m.live.GetDeletionTimestamp() != nil && m.live.GetUID() == m.uid) {
		m.change.Action = Deleted
		return
	}
	reason := cmp.Or(g.notOurs(m), g.claimedByOthers(m.live), needed.reason(m))
	if reason == "" {
		reason, err = g.owners.holdsData(ctx, m)
	}
	m.fail(err)
	if reason != "" {
		m.change.Action = Kept
		m.change.Reason = reason
	}
}

// notOurs says why the live object is not this bundle's member, or gives "".
func (g *gate) notOurs(m *member) string {
	set, labelled := m.live.GetLabels()[memberLabel]
	switch {
	case m.live.GetUID() != m.uid:
		return "another object has taken its name"
	case !labelled:
		return "it has lost the member label"
	case set != g.op.applySet:
		return "it is now a member of another bundle"
	case !g.op.options.adopt && !object.WrittenBy(m.live, g.op.manager):
		return "it has the member label, but this bundle never wrote it; Adopt takes it in"
	}
	return ""
}

// claimedByOthers names a keep mark or a foreign controller, or gives "".
func (g *gate) claimedByOthers(live object.Object) string {
	if mark := keepMark(live); mark != "" {
		return "it is marked " + mark
	}
	controller := metav1.GetControllerOfNoCopy(live)
	if controller == nil {
		return ""
	}
	named := g.op.controllers.Has(controller.UID)
	adopted := named && g.op.options.adopt
	switch {
	case !adopted && !object.SetOwnerReference(live, g.op.manager, controller.UID):
		return fmt.Sprintf("its controller is %s %s, which this bundle did not set", controller.Kind, controller.Name)
	case !named && g.op.controllers.Len() > 0:
		return fmt.Sprintf("its controller is %s %s, which this call does not name", controller.Kind, controller.Name)
	}
	return ""
}

// keepMark returns the mark by which someone asked this library, Helm, Flux or
// Argo CD not to delete the object, or "".
func keepMark(live object.Object) string {
	marks := [][2]string{
		{keepKey, "true"},
		{"helm.sh/resource-policy", "keep"},
		{"kustomize.toolkit.fluxcd.io/prune", "disabled"},
		{"argocd.argoproj.io/sync-options", "Prune=false"},
		{"argocd.argoproj.io/sync-options", "Prune=confirm"},
		{"argocd.argoproj.io/sync-options", "Delete=false"},
		{"argocd.argoproj.io/sync-options", "Delete=confirm"},
	}
	for _, metadata := range []map[string]string{live.GetAnnotations(), live.GetLabels()} {
		for _, mark := range marks {
			for value := range strings.SplitSeq(metadata[mark[0]], ",") {
				if strings.EqualFold(strings.TrimSpace(value), mark[1]) {
					return mark[0] + ": " + mark[1]
				}
			}
		}
	}
	return ""
}

// holdsData says what deleting the member would lose, unless that is allowed.
func (o *owners) holdsData(ctx context.Context, m *member) (string, error) {
	const reason = "deleting it would lose data"
	switch {
	case m.allowDataLoss:
		return "", nil
	case quirks.HoldsData(m.place.GroupVersionKind, m.live):
		return reason, nil
	case m.place.GroupKind() == kinds.Secret && hasInitialValue(m.live):
		return reason + ": it has a value that was set once", nil
	case m.tier != customResources:
		return "", nil
	}
	claim, err := o.claimOf(ctx, m.live)
	switch {
	case apierrors.IsForbidden(err):
		return fmt.Sprintf("it may own a PersistentVolumeClaim: %v", err), nil
	case claim != "":
		return reason + ": it owns " + claim, nil
	}
	return "", err
}

// neededSet holds the objects that cannot go without taking with them a member
// that stays.
type neededSet struct {
	containers sets.Set[identity]
	owners     sets.Set[types.UID]
}

func (g *gate) needed() neededSet {
	needed := neededSet{sets.New[identity](), sets.New[types.UID]()}
	stay := slices.Concat(g.staying, filter(g.targets, func(m *member) bool { return !m.undecided() && !m.deleted() }))
	for _, at := range placesOf(stay).with(g.found.unreadable()) {
		needed.containers.Insert(identity{kind: kinds.Namespace, name: at.Namespace})
		needed.containers.Insert(crdOf(at))
	}
	if !g.pruning {
		return needed
	}
	needed.containers.Insert(g.op.id.home())
	for _, m := range g.staying {
		if m.summary != nil {
			needed.owners.Insert(m.summary.Owners...)
		}
	}
	return needed
}

func (n neededSet) reason(m *member) string {
	switch {
	case n.containers.Has(m.identity()):
		return "the bundle still has objects in it"
	case m.uid != "" && n.owners.Has(m.uid):
		return "one of the given objects names it as its owner"
	}
	return ""
}

// withoutChildren drops the objects that have the member label only because a
// controller copied it from a member.
func (g *gate) withoutChildren(found []*member) []*member {
	unwritten := filter(found, func(m *member) bool { return m.uid == "" && !object.WrittenBy(m.live, g.op.manager) })
	if len(unwritten) == 0 {
		return found
	}
	labelled := g.uids()
	for _, m := range slices.Concat(found, g.staying) {
		if m.live != nil {
			labelled.Insert(m.live.GetUID())
		}
	}
	children := sets.New(filter(unwritten, func(m *member) bool { return g.inherits(m, labelled) })...)
	return filter(found, func(m *member) bool { return !children.Has(m) })
}

// inherits tells a child from a member whose managedFields were lost, which has no
// owner, or one that the call names, or the bundle's digest.
func (g *gate) inherits(m *member, labelled sets.Set[types.UID]) bool {
	if m.place.GroupKind() == (schema.GroupKind{Kind: "Endpoints"}) { // they have no reference to their Service
		return true
	}
	stamped := g.op.owner().Stamped(m.live)
	if keepMark(m.live) != "" || hasInitialValue(m.live) || (stamped && quirks.HoldsData(m.place.GroupVersionKind, m.live)) {
		return false // too much would be lost by a wrong guess
	}
	owners := m.live.GetOwnerReferences()
	for _, owner := range owners {
		if labelled.Has(owner.UID) {
			return true
		}
		if g.op.controllers.Has(owner.UID) {
			return false
		}
	}
	return len(owners) > 0 && !stamped
}
