package bundle

import (
	"context"
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/kubekeep/kubekeep/ensure"
	"github.com/kubekeep/kubekeep/internal/apply"
	"github.com/kubekeep/kubekeep/internal/childset"
	"github.com/kubekeep/kubekeep/internal/kinds"
	"github.com/kubekeep/kubekeep/internal/object"
	"github.com/kubekeep/kubekeep/internal/option"
	"github.com/kubekeep/kubekeep/internal/quirks"
	"github.com/kubekeep/kubekeep/internal/remote"
	"github.com/kubekeep/kubekeep/internal/resource"
)

// link is how a given child is tied to its parent.
type link struct {
	// referenced means that its body has the controller reference.
	referenced bool
	// takenIn is the object that may be written although it lacks the label.
	takenIn object.Object
	// predecessors are the managers whose fields come with it.
	predecessors []string
	// parentCheckedAt is the child's version after whose reading the parent was seen to stay.
	parentCheckedAt string
}

// linkChild returns what makes the child's body name the parent: a controller reference
// if the garbage collector may have the child, and otherwise an annotation. A controller
// that the caller has named stands.
func (f *childSet) linkChild(m *member) (*option.Settings, []apply.Annotation) {
	settings := m.job.Settings
	switch {
	case settings.Controlled:
		m.link.referenced = settings.Parent == f.parent
	case metav1.GetControllerOfNoCopy(m.source) != nil:
		m.link.referenced = object.ControlledBy(m.source, f.parent)
	default:
		m.link.referenced = f.mayReference(m) && !mustOutlive(m)
		settings = new(*settings)
		settings.Controlled = m.link.referenced
	}
	if m.link.referenced {
		return settings, nil
	}
	return settings, []apply.Annotation{{Key: childset.ParentAnnotation, Value: f.mention()}}
}

func (f *childSet) mention() string { return childset.Mention(f.Parent.GroupKind(), f.parent) }

// mayReference reports whether the garbage collector would find the parent from the child.
func (f *childSet) mayReference(m *member) bool {
	return f.parent.GetNamespace() == "" || f.parent.GetNamespace() == m.place.Namespace
}

// mustOutlive reports whether the gate would keep a given child, as far as the child
// itself shows that.
func mustOutlive(m *member) bool {
	if keepMark(m.source) != "" || (m.live != nil && keepMark(m.live) != "") {
		return true
	}
	if m.allowDataLoss {
		return false
	}
	if m.place.GroupKind() == kinds.Secret {
		return apply.KeepsSecretValue(m.job.Settings) || (m.live != nil && hasInitialValue(m.live))
	}
	return quirks.HoldsData(m.place.GroupVersionKind, m.source)
}

// guardChild says whether an existing object may be written.
func (in *install) guardChild(m *member, live object.Object) error {
	set, labelled := live.GetLabels()[memberLabel]
	takenIn := m.link.takenIn != nil && m.link.takenIn.GetUID() == live.GetUID()
	switch {
	case labelled && !in.mayTakeFrom(set):
		return newOtherSetError(live)
	case !labelled && !takenIn:
		return fmt.Errorf("%w: it exists and is not this parent's child; pass bundle.Adopt to take it in", ensure.ErrNotOwned)
	}
	// An orphaning delete takes the references off, which may show before the parent's
	// deletion does. To put one back would have the child deleted after all.
	addsReference := m.link.referenced && !m.job.Settings.CreateOnly && metav1.GetControllerOfNoCopy(live) == nil
	if !addsReference || m.link.parentCheckedAt == live.GetResourceVersion() {
		return nil
	}
	if err := in.childSet.checkParent(); err != nil {
		return fmt.Errorf("its parent: %w", err)
	}
	m.link.parentCheckedAt = live.GetResourceVersion()
	return nil
}

func (op *operation) checkParent(ctx context.Context) error {
	parent := op.childSet.parent
	if parent.GetUID() == "" { // a fake need not even hold it
		return nil
	}
	mapping, err := op.cluster.resolve(ctx, op.childSet.Parent)
	if err != nil {
		return err
	}
	client := op.cluster.api.Client(resource.PlaceOf(mapping, parent.GetNamespace()), resource.Metadata)
	live, err := remote.Find(ctx, client, parent.GetName())
	if err != nil {
		return err
	}
	if live == nil || live.GetUID() != parent.GetUID() || live.GetDeletionTimestamp() != nil {
		return ensure.ErrTerminating
	}
	return nil
}

// takeIn finds the unlabelled objects that are this parent's all the same. From whoever
// made the parent their controller, they inherit the fields.
func (in *install) takeIn() {
	unlabelled := filter(in.located, func(m *member) bool { return m.live != nil && m.live.GetLabels()[memberLabel] == "" })
	parent := in.childSet.parent
	predecessors := sets.New[string]()
	for _, m := range unlabelled {
		if object.ControlledBy(m.live, parent) {
			predecessors.Insert(object.SettersOfReference(m.live, parent.GetUID())...)
		}
	}
	for _, m := range unlabelled {
		mention := m.live.GetAnnotations()[childset.ParentAnnotation]
		unclaimed := mention == "" && metav1.GetControllerOfNoCopy(m.live) == nil
		byPredecessor := slices.ContainsFunc(m.live.GetManagedFields(), func(e metav1.ManagedFieldsEntry) bool { return predecessors.Has(e.Manager) })
		switch {
		case object.ControlledBy(m.live, parent):
		case mention == in.childSet.mention():
		case unclaimed && byPredecessor && !in.childSet.mayReference(m): // it could not give this one a reference
		case in.options.adopt:
		default:
			continue
		}
		m.link.takenIn = m.live
		m.link.predecessors = sets.List(predecessors)
	}
}
