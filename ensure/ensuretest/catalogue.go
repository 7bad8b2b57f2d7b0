package ensuretest

import (
	"maps"
	"reflect"
	"slices"
	"sync"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/version"
	clientscheme "k8s.io/client-go/kubernetes/scheme"

	"github.com/kubekeep/kubekeep/internal/kinds"
)

// catalogue holds the kinds that a server serves. A nil Scope is unknown.
type catalogue struct {
	mu        sync.Mutex
	resources map[schema.GroupVersionResource]meta.RESTMapping
	byKind    map[schema.GroupVersionKind]meta.RESTMapping
	// built is the mapper of resources, made when first needed after a change.
	built meta.RESTMapper
}

func newCatalogue(scheme *runtime.Scheme) *catalogue {
	c := &catalogue{resources: map[schema.GroupVersionResource]meta.RESTMapping{}, byKind: map[schema.GroupVersionKind]meta.RESTMapping{}}
	served := []schema.GroupVersionKind{kinds.CRD.WithVersion("v1"), kinds.APIService.WithVersion("v1")}
	for _, s := range slices.Compact([]*runtime.Scheme{clientscheme.Scheme, scheme}) {
		for gvk, goType := range s.AllKnownTypes() {
			if reflect.PointerTo(goType).Implements(reflect.TypeFor[metav1.Object]()) {
				served = append(served, gvk)
			}
		}
	}
	for _, gvk := range served {
		var scope meta.RESTScope
		if kinds.BuiltIn(gvk) {
			scope = kinds.Scope(!kinds.ClusterScoped(gvk.GroupKind()))
		}
		c.add(kinds.Guess(gvk, scope))
	}
	return c
}

func (c *catalogue) add(mappings ...meta.RESTMapping) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, m := range mappings {
		c.resources[m.Resource] = m
		c.byKind[m.GroupVersionKind] = m
		c.built = nil
	}
}

func (c *catalogue) remove(mappings ...meta.RESTMapping) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, m := range mappings {
		delete(c.resources, m.Resource)
		delete(c.byKind, m.GroupVersionKind)
		c.built = nil
	}
}

// learn returns the mapping of gvk, which it first adds if there is none.
func (c *catalogue) learn(gvk schema.GroupVersionKind, namespace string) meta.RESTMapping {
	c.mu.Lock()
	mapping, known := c.byKind[gvk]
	c.mu.Unlock()
	if !known {
		mapping = kinds.Guess(gvk, kinds.Scope(namespace != ""))
		c.add(mapping)
	}
	return mapping
}

func (c *catalogue) byResource(gvr schema.GroupVersionResource) (meta.RESTMapping, bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	mapping, ok := c.resources[gvr]
	return mapping, ok
}

func (c *catalogue) mapper() meta.RESTMapper {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.built != nil {
		return c.built
	}
	versions := map[schema.GroupVersion]bool{}
	for gvr := range c.resources {
		versions[gvr.GroupVersion()] = true
	}
	built := meta.NewDefaultRESTMapper(slices.SortedFunc(maps.Keys(versions), func(a, b schema.GroupVersion) int {
		return version.CompareKubeAwareVersionStrings(b.Version, a.Version)
	}))
	for _, m := range c.resources {
		_, singular := meta.UnsafeGuessKindToResource(m.GroupVersionKind)
		built.AddSpecific(m.GroupVersionKind, m.Resource, singular, kinds.Scope(m.Scope != meta.RESTScopeRoot))
	}
	c.built = built
	return built
}

// mapper is a RESTMapper that follows its catalogue.
type mapper struct{ c *catalogue }

func (m mapper) KindFor(r schema.GroupVersionResource) (schema.GroupVersionKind, error) {
	return m.c.mapper().KindFor(r)
}

func (m mapper) KindsFor(r schema.GroupVersionResource) ([]schema.GroupVersionKind, error) {
	return m.c.mapper().KindsFor(r)
}

func (m mapper) ResourceFor(r schema.GroupVersionResource) (schema.GroupVersionResource, error) {
	return m.c.mapper().ResourceFor(r)
}

func (m mapper) ResourcesFor(r schema.GroupVersionResource) ([]schema.GroupVersionResource, error) {
	return m.c.mapper().ResourcesFor(r)
}

func (m mapper) RESTMapping(gk schema.GroupKind, versions ...string) (*meta.RESTMapping, error) {
	return m.c.mapper().RESTMapping(gk, versions...)
}

func (m mapper) RESTMappings(gk schema.GroupKind, versions ...string) ([]*meta.RESTMapping, error) {
	return m.c.mapper().RESTMappings(gk, versions...)
}

func (m mapper) ResourceSingularizer(resource string) (string, error) {
	return m.c.mapper().ResourceSingularizer(resource)
}
