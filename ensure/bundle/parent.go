package bundle

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/kubekeep/kubekeep/ensure"
	"github.com/kubekeep/kubekeep/internal/kinds"
	"github.com/kubekeep/kubekeep/internal/object"
	"github.com/kubekeep/kubekeep/internal/remote"
	"github.com/kubekeep/kubekeep/internal/resource"
	"github.com/kubekeep/kubekeep/labels"
)

const (
	// tooling names the format of the parent.
	tooling = "kubekeep/v1"
	// placesKey is the parent's data key. The KEP's annotations give only all kinds
	// times all namespaces.
	placesKey = "places"
	// ranKey is the data key for the members that are written once.
	ranKey = "ran"

	revisionAnnotation   = "kubekeep/revision"
	claimAnnotation      = "kubekeep/claim"
	waiterAnnotation     = "kubekeep/waiter"
	deletedAnnotation    = "kubekeep/deleted"
	installingAnnotation = "kubekeep/installing"
)

// record is what one version of the parent says. Its maps are never changed,
// only replaced.
type record struct {
	// stored is nil while there is no parent.
	stored *corev1.ConfigMap
	places places
	// revision is the token of the last claim under which a member was written.
	revision string
	// claim is "<token> <renewals>" while a call holds it.
	claim string
	// waiter is a digest of the members of a call that may yet write, delete or undo.
	waiter string
	// deleted means that the bundle is gone, but for the members that were kept.
	deleted bool
	// installing means that the first install of a bundle with hooks has not finished.
	installing bool
	ran        runs
}

func (r *record) markDeleted() {
	r.deleted = true
	r.installing = false
	r.ran = nil
}

func (r record) exists() bool { return r.stored != nil }

func (r record) holder() string {
	token, _, _ := strings.Cut(r.claim, " ")
	return token
}

// says reports whether both records say the same.
func (r record) says(other record) bool {
	return r.exists() == other.exists() && r.revision == other.revision && r.claim == other.claim &&
		r.waiter == other.waiter && r.deleted == other.deleted && r.installing == other.installing &&
		maps.Equal(r.places, other.places) && maps.Equal(r.ran, other.ran)
}

// parent is the ConfigMap that holds a bundle's record.
type parent struct {
	id ID
	names
	cluster *Cluster
}

func (p parent) client() resource.Client {
	return p.cluster.api.Client(configMapsIn(p.id.Namespace), resource.Typed)
}

func configMapsIn(namespace string) resource.Place { return builtInPlace(kinds.ConfigMap, namespace) }

func (p parent) fail(step string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s the parent ConfigMap %s/%s: %w", step, p.id.Namespace, p.id.parentName(), err)
}

func (p parent) read(ctx context.Context) (record, error) {
	live, err := remote.Find(ctx, p.client(), p.id.parentName())
	if live == nil {
		return record{}, p.fail("read", err)
	}
	r, err := p.decode(live)
	return r, p.fail("read", err)
}

func (p parent) decode(live object.Object) (record, error) {
	annotations := live.GetAnnotations()
	if live.GetLabels()[idLabel] != p.applySet {
		return record{}, fmt.Errorf("%w: it is not a bundle's parent", ensure.ErrNotOwned)
	}
	if format := annotations[toolingAnnotation]; format != tooling {
		return record{}, fmt.Errorf("%w: it is managed by %q, not %s", ensure.ErrNotOwned, format, tooling)
	}
	stored, err := object.As[*corev1.ConfigMap](live, schema.GroupVersionKind{})
	if err != nil {
		return record{}, err
	}
	recorded, placesErr := p.cluster.parsePlaces(stored.Data[placesKey])
	ran, ranErr := parseRuns(stored.Data[ranKey])
	return record{
		stored:     stored,
		places:     recorded,
		revision:   annotations[revisionAnnotation],
		claim:      annotations[claimAnnotation],
		waiter:     annotations[waiterAnnotation],
		deleted:    annotations[deletedAnnotation] == "true",
		installing: annotations[installingAnnotation] == "true",
		ran:        ran,
	}, errors.Join(placesErr, ranErr)
}

func (p parent) encode(r record) ([]byte, error) {
	cm := &corev1.ConfigMap{Namespace: p.id.Namespace, Name: p.id.parentName()}
	if r.exists() {
		cm = r.stored.DeepCopy()
	}
	groupKinds := sets.New[string]()
	namespaces := sets.New[string]()
	for _, at := range r.places {
		groupKinds.Insert(at.GroupKind().String())
		namespaces.Insert(at.Namespace)
	}
	cm.SetGroupVersionKind(kinds.ConfigMap.WithVersion("v1"))
	cm.ManagedFields = nil // the server keeps its own
	cm.Labels = labels.Merge(cm.Labels, labels.Set{idLabel: p.applySet})
	cm.Data = labels.Merge(cm.Data, labels.Set{placesKey: r.places.String()})
	delete(cm.Data, ranKey)
	if len(r.ran) > 0 {
		cm.Data[ranKey] = r.ran.String()
	}
	cm.Annotations = labels.Merge(cm.Annotations, labels.Set{
		toolingAnnotation:    tooling,
		kindsAnnotation:      strings.Join(sets.List(groupKinds), ","),
		namespacesAnnotation: strings.Join(sets.List(namespaces.Delete("", p.id.Namespace)), ","),
	})
	annotateIf := func(set bool, key, value string) {
		delete(cm.Annotations, key)
		if set {
			cm.Annotations[key] = value
		}
	}
	annotateIf(r.revision != "", revisionAnnotation, r.revision)
	annotateIf(r.claim != "", claimAnnotation, r.claim)
	annotateIf(r.waiter != "", waiterAnnotation, r.waiter)
	annotateIf(r.deleted, deletedAnnotation, "true")
	annotateIf(r.installing, installingAnnotation, "true")
	return json.Marshal(cm)
}

// errOvertaken marks a write to a parent that has changed since it was read.
var errOvertaken = errors.New("someone else wrote it first")

// store writes r, provided that the parent is still the version that r came from.
// A deleted bundle with no place left and no claim needs no parent.
func (p parent) store(ctx context.Context, r record, dryRun []string) (record, error) {
	var live object.Object
	data, err := p.encode(r)
	switch {
	case err != nil:
	case !r.exists():
		live, err = p.client().Create(ctx, data, metav1.CreateOptions{FieldManager: p.manager, DryRun: dryRun})
	case r.deleted && r.claim == "" && len(r.places) == 0:
		err = remote.DeleteVersion(ctx, p.client(), r.stored, metav1.DeletePropagationBackground)
	default:
		live, err = p.client().Update(ctx, r.stored.Name, data, metav1.UpdateOptions{FieldManager: p.manager, DryRun: dryRun})
	}
	gone := r.exists() && apierrors.IsNotFound(err)
	if gone || apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) {
		return record{}, p.fail("write", errOvertaken)
	}
	if live == nil {
		return record{}, p.fail("write", err)
	}
	return p.decode(live)
}
