package bundle

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/util/retry"

	"github.com/kubekeep/kubekeep/ensure"
	"github.com/kubekeep/kubekeep/internal/apply"
	"github.com/kubekeep/kubekeep/internal/resource"
	"github.com/kubekeep/kubekeep/labels"
)

const (
	// tooling names the format of the parent.
	tooling = "kubekeep/v1"
	// placesKey holds a line "apiVersion Kind plural [namespace]" for each place.
	// The KEP's annotations give only all kinds times all namespaces.
	placesKey = "places"
)

// scope is a place, whatever version it is read in.
type scope struct {
	kind      schema.GroupKind
	namespace string
}

func scopeOf(at resource.Place) scope { return scope{at.GroupKind(), at.Namespace} }

// places holds where a bundle may have members.
type places map[scope]resource.Place

func (p places) sorted() []resource.Place {
	return slices.SortedFunc(maps.Values(p), func(a, b resource.Place) int {
		return cmp.Or(cmp.Compare(a.Group, b.Group), cmp.Compare(a.Kind, b.Kind), cmp.Compare(a.Namespace, b.Namespace))
	})
}

// parent is the ConfigMap that records a bundle's places.
type parent struct {
	id     ID
	client resource.Client
	// stored is nil while there is none.
	stored *corev1.ConfigMap
	places places
}

func configMapsIn(namespace string) resource.Place {
	return resource.Place{GroupVersionKind: corev1.SchemeGroupVersion.WithKind("ConfigMap"), Plural: "configmaps", Namespace: namespace}
}

func (p *parent) fail(step string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s the parent ConfigMap %s/%s: %w", step, p.id.Namespace, p.id.parentName(), err)
}

func (p *parent) read(ctx context.Context) error {
	live, err := apply.Find(ctx, p.client, p.id.parentName())
	if err == nil {
		err = p.load(live)
	}
	return p.fail("read", err)
}

func (p *parent) load(live apply.Object) (err error) {
	if p.stored, p.places = nil, (places{}); live == nil {
		return nil
	}
	if live.GetLabels()[idLabel] != p.id.applySet() {
		return fmt.Errorf("%w: it is not a bundle's parent", ensure.ErrNotOwned)
	}
	if format := live.GetAnnotations()[toolingAnnotation]; format != tooling {
		return fmt.Errorf("%w: it is managed by %q, not %s", ensure.ErrNotOwned, format, tooling)
	}
	if p.stored, err = apply.As[*corev1.ConfigMap](live, schema.GroupVersionKind{}); err != nil {
		return err
	}
	for line := range strings.Lines(p.stored.Data[placesKey]) {
		words := append(strings.Fields(line), "")
		if len(words) != 4 && len(words) != 5 {
			return fmt.Errorf("its line %q is damaged", line)
		}
		at := resource.Place{GroupVersionKind: schema.FromAPIVersionAndKind(words[0], words[1]), Plural: words[2], Namespace: words[3]}
		p.places[scopeOf(at)] = at
	}
	return nil
}

// write stores next, provided that nobody has written since the last read.
func (p *parent) write(ctx context.Context, next places, dryRun []string) error {
	record := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: p.id.Namespace, Name: p.id.parentName()}}
	if p.stored != nil {
		record = p.stored.DeepCopy()
	}
	var text strings.Builder
	kinds, namespaces := sets.New[string](), sets.New[string]()
	for _, at := range next.sorted() {
		text.WriteString(strings.TrimSpace(fmt.Sprintln(at.GroupVersion(), at.Kind, at.Plural, at.Namespace)) + "\n")
		kinds.Insert(at.GroupKind().String())
		namespaces.Insert(at.Namespace)
	}
	record.APIVersion, record.Kind = "v1", "ConfigMap"
	record.Labels = labels.Merge(record.Labels, labels.Set{idLabel: p.id.applySet()})
	record.Data = labels.Merge(record.Data, labels.Set{placesKey: text.String()})
	record.Annotations = labels.Merge(record.Annotations, labels.Set{
		toolingAnnotation:    tooling,
		kindsAnnotation:      strings.Join(sets.List(kinds), ","),
		namespacesAnnotation: strings.Join(sets.List(namespaces.Delete("", p.id.Namespace)), ","),
	})
	data, err := json.Marshal(record)
	if err != nil {
		return err
	}
	var live apply.Object
	if p.stored == nil {
		live, err = p.client.Create(ctx, data, metav1.CreateOptions{FieldManager: p.id.manager(), DryRun: dryRun})
	} else {
		live, err = p.client.Update(ctx, record.Name, data, metav1.UpdateOptions{FieldManager: p.id.manager(), DryRun: dryRun})
	}
	if err != nil || dryRun != nil {
		return err
	}
	return p.load(live)
}

// overtaken reports whether someone else wrote or deleted the parent first.
func (p *parent) overtaken(err error) bool {
	return apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) || p.stored != nil && apierrors.IsNotFound(err)
}

// grow makes the parent record at least these places.
func (p *parent) grow(ctx context.Context, more places, dryRun []string) error {
	stale := false
	return p.fail("write", retry.OnError(wait.Backoff{Steps: 12, Duration: time.Millisecond, Factor: 1.5, Jitter: 1}, p.overtaken, func() error {
		if stale {
			if err := p.read(ctx); err != nil {
				return err
			}
		}
		stale = true
		next := maps.Clone(p.places)
		if maps.Copy(next, more); p.stored != nil && maps.Equal(next, p.places) {
			return nil
		}
		return p.write(ctx, next, dryRun)
	}))
}

// remove deletes the parent, provided that nobody has written since the last read.
func (p *parent) remove(ctx context.Context) error {
	opts := metav1.DeleteOptions{Preconditions: &metav1.Preconditions{UID: &p.stored.UID, ResourceVersion: &p.stored.ResourceVersion}}
	if err := p.client.Delete(ctx, p.stored.Name, opts); err != nil && !apierrors.IsNotFound(err) {
		return err
	}
	return p.load(nil)
}
