package resource

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	lru "github.com/hashicorp/golang-lru/v2"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/rest"

	"github.com/kubekeep/kubekeep/internal/bounded"
	"github.com/kubekeep/kubekeep/internal/kinds"
)

// discoverer asks about one group version at a time. client-go's mappers fetch
// them all, and suffer from any aggregated API that is down.
type discoverer struct {
	client *rest.RESTClient
	known  *lru.Cache[schema.GroupVersionKind, meta.RESTMapping]
}

func newDiscoverer(client *rest.RESTClient) *discoverer {
	return &discoverer{client, bounded.NewLRU[schema.GroupVersionKind, meta.RESTMapping](4096)}
}

func (d *discoverer) Resolve(ctx context.Context, gvk schema.GroupVersionKind, fresh bool) (meta.RESTMapping, error) {
	if !fresh && kinds.BuiltIn(gvk) { // the first read shows whether this server has it
		return kinds.Mapping(gvk), nil
	}
	noMatch := &meta.NoKindMatchError{GroupKind: gvk.GroupKind()}
	if gvk.Version != "" {
		noMatch.SearchedVersions = []string{gvk.Version}
	}
	if mapping, ok := d.known.Get(gvk); ok && !fresh {
		return mapping, nil
	}
	if !fresh || !inPath(gvk.Group) || !inPath(gvk.Version) {
		return meta.RESTMapping{}, noMatch
	}
	d.known.Remove(gvk)
	versions, err := d.versions(ctx, gvk)
	for _, version := range versions {
		gv := schema.GroupVersion{Group: gvk.Group, Version: version}
		var found *meta.RESTMapping
		var list metav1.APIResourceList
		if err = d.get(ctx, &list, versionPath(gv)...); err != nil {
			break
		}
		for _, r := range list.APIResources {
			if !strings.Contains(r.Name, "/") {
				mapping := mappingOf(gv, r)
				d.known.Add(mapping.GroupVersionKind, mapping)
				if r.Kind == gvk.Kind {
					found = &mapping
				}
			}
		}
		if found != nil {
			return *found, nil
		}
	}
	if err != nil {
		return meta.RESTMapping{}, fmt.Errorf("discover %s: %w", gvk.GroupKind(), err)
	}
	return meta.RESTMapping{}, noMatch
}

func mappingOf(gv schema.GroupVersion, r metav1.APIResource) meta.RESTMapping {
	return meta.RESTMapping{Resource: gv.WithResource(r.Name), GroupVersionKind: gv.WithKind(r.Kind), Scope: kinds.Scope(r.Namespaced)}
}

// Listable leaves out the kinds of an aggregated API that is down.
func (d *discoverer) Listable(ctx context.Context) ([]meta.RESTMapping, error) {
	lists, err := discovery.NewDiscoveryClient(d.client).ServerPreferredResourcesWithContext(Quiet(ctx))
	if err != nil && !discovery.IsGroupDiscoveryFailedError(err) {
		return nil, fmt.Errorf("discover every kind: %w", err)
	}
	var mappings []meta.RESTMapping
	for _, list := range lists {
		gv := schema.FromAPIVersionAndKind(list.GroupVersion, "").GroupVersion()
		for _, r := range list.APIResources {
			if slices.Contains(r.Verbs, "list") {
				mappings = append(mappings, mappingOf(gv, r))
			}
		}
	}
	return mappings, nil
}

// inPath reports whether a group or version is safe as a segment of a URL.
func inPath(name string) bool { return name == "" || len(validation.IsDNS1123Subdomain(name)) == 0 }

// versions returns those to search, the server's preferred one first.
func (d *discoverer) versions(ctx context.Context, gvk schema.GroupVersionKind) (versions []string, err error) {
	if gvk.Version != "" || gvk.Group == "" {
		return []string{cmp.Or(gvk.Version, "v1")}, nil
	}
	var group metav1.APIGroup
	err = d.get(ctx, &group, "apis", gvk.Group)
	for _, version := range group.Versions {
		versions = append(versions, version.Version)
	}
	return versions, err
}

// get leaves into empty if the server has no such path.
func (d *discoverer) get(ctx context.Context, into runtime.Object, path ...string) error {
	if err := d.client.Get().AbsPath(path...).Do(Quiet(ctx)).Into(into); !apierrors.IsNotFound(err) {
		return err
	}
	return nil
}
