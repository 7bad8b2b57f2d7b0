package bundle

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/kubekeep/kubekeep/ensure"
	"github.com/kubekeep/kubekeep/internal/childset"
	"github.com/kubekeep/kubekeep/internal/kinds"
	"github.com/kubekeep/kubekeep/internal/object"
	"github.com/kubekeep/kubekeep/internal/resource"
)

// installers are the field managers of the tools that people move in from. Those of
// kubectl's edit, patch, scale and rollout are not: such a change is a person's.
func installers() []string {
	return []string{
		"helm",
		"kubectl", "kubectl-client-side-apply", "kubectl-last-applied", "kubectl-create", "kubectl-replace",
		"kustomize-controller", "helm-controller",
	}
}

// guard says whether an existing object may be written.
func (op *operation) guard(live object.Object) error {
	set, labelled := live.GetLabels()[memberLabel]
	switch {
	case labelled && op.mayTakeFrom(set):
		return nil
	case labelled:
		return newOtherSetError(live)
	case op.options.adopt || object.WrittenBy(live, op.manager): // a member whose label was removed
		return nil
	}
	return fmt.Errorf("%w: it exists and is not a member; pass bundle.Adopt() to take it in", ensure.ErrNotOwned)
}

func (op *operation) mayTakeFrom(set string) bool {
	return set == op.applySet || slices.ContainsFunc(op.options.adoptFrom, func(id ID) bool { return id.applySet() == set })
}

// predecessorsOn returns the managers whose fields come with live if the call takes it in.
// What an installer writes to a member, of this bundle or of the last, is a person's change.
func (op *operation) predecessorsOn(live object.Object) (managers []string) {
	for _, id := range op.options.adoptFrom {
		managers = append(managers, id.manager())
	}
	wrote := func(manager string) bool { return object.WrittenBy(live, manager) }
	if op.options.adopt && !wrote(op.manager) && !slices.ContainsFunc(managers, wrote) {
		managers = append(managers, installers()...)
	}
	return managers
}

// needsLabel reports whether the call takes in an object that it does not otherwise write:
// a hook that is left alone, or a CreateOnly child, which the watch would never show.
func (in *install) needsLabel(m *member) bool {
	if m.live == nil || m.job.Settings.DryRun || (!m.leftAlone && in.childSet == nil) {
		return false
	}
	return m.live.GetLabels()[memberLabel] != in.applySet && m.job.Guard(m.live) == nil
}

// label also takes the predecessors' fields, as the call that first writes the body may no
// longer know of them.
func (in *install) label(ctx context.Context, m *member) error {
	if err := in.requireBody(m); err != nil {
		return err
	}
	inherited, err := m.job.Inherit(m.live, metav1.ManagedFieldsOperationUpdate)
	if err != nil {
		return err
	}
	metadata := map[string]any{
		"resourceVersion": m.live.GetResourceVersion(),
		"labels":          map[string]string{memberLabel: in.applySet},
	}
	if inherited != nil {
		metadata["managedFields"] = inherited
	}
	if in.childSet != nil {
		metadata["annotations"] = map[string]string{childset.ParentAnnotation: in.childSet.mention()}
	}
	return in.patchMetadata(ctx, m, in.manager, metadata)
}

// otherSetError is about an object that has the label of another bundle or parent.
type otherSetError struct {
	set string
	// whose is empty until the set's name is found.
	whose string
}

func (e *otherSetError) Error() string {
	whose := cmp.Or(e.whose, "a member of another bundle")
	return fmt.Sprintf("%v: it is %s, by its label %s=%s", ensure.ErrNotOwned, whose, memberLabel, e.set)
}

func (e *otherSetError) Unwrap() error { return ensure.ErrNotOwned }

func (e *otherSetError) nameBundle(id ID) {
	if id.applySet() == e.set {
		e.whose = "a member of another bundle, " + id.String() + ", from which AdoptFrom takes it"
	}
}

// newOtherSetError names the set if the object itself does: by its parent, or by the field
// manager of a bundle whose name is not too long for that.
func newOtherSetError(live object.Object) error {
	e := &otherSetError{set: live.GetLabels()[memberLabel]}
	if ref := metav1.GetControllerOfNoCopy(live); ref != nil {
		kind := schema.FromAPIVersionAndKind(ref.APIVersion, ref.Kind).GroupKind()
		if parent, found := childset.ParentOf(live, kind); found {
			e.whose = "a child of " + kinds.Describe(kind.Kind, parent.Namespace, parent.Name)
		}
	}
	if mention := live.GetAnnotations()[childset.ParentAnnotation]; mention != "" {
		e.whose = "a child of " + mention
	}
	for _, entry := range live.GetManagedFields() {
		namespace, name, _ := strings.Cut(strings.TrimPrefix(entry.Manager, parentPrefix), ".")
		e.nameBundle(ID{namespace, name})
	}
	return e
}

// nameOtherBundles looks for the parents of the bundles that errors do not yet name, as far
// as the account may.
func (op *operation) nameOtherBundles(ctx context.Context, members []*member) {
	var unnamed []*otherSetError
	for _, m := range members {
		if e, ok := errors.AsType[*otherSetError](m.change.Err); ok && e.whose == "" {
			unnamed = append(unnamed, e)
		}
	}
	if len(unnamed) == 0 {
		return
	}
	parents, err := listItems(ctx, op.cluster.api.Client(configMapsIn(""), resource.Metadata), idLabel)
	if err != nil {
		parents, _ = listItems(ctx, op.cluster.api.Client(configMapsIn(op.id.Namespace), resource.Metadata), idLabel)
	}
	for _, parent := range parents {
		for _, e := range unnamed {
			e.nameBundle(idOf(parent))
		}
	}
}
