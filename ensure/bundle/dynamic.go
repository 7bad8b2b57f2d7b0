package bundle

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/version"
	"k8s.io/client-go/dynamic"

	"github.com/kubekeep/kubekeep/ensure"
	"github.com/kubekeep/kubekeep/internal/kinds"
	"github.com/kubekeep/kubekeep/internal/remote"
	"github.com/kubekeep/kubekeep/internal/resource"
)

// dynamicAPI is a cluster behind the caller's own clients.
type dynamicAPI struct {
	client dynamic.Interface
	mapper meta.RESTMapper
}

func (d dynamicAPI) Resolve(_ context.Context, gvk schema.GroupVersionKind, fresh bool) (meta.RESTMapping, error) {
	if fresh {
		meta.MaybeResetRESTMapper(d.mapper)
	}
	mapping, err := d.mapper.RESTMapping(gvk.GroupKind(), gvk.Version)
	if ambiguous, ok := errors.AsType[*meta.AmbiguousKindError](err); ok && gvk.Version == "" { // any version will do
		mapping, err = d.mapper.RESTMapping(gvk.GroupKind(), ambiguous.MatchingKinds[0].Version)
	}
	if err != nil {
		return meta.RESTMapping{}, err
	}
	return *mapping, nil
}

// Listable asks the mapper, which cannot name its kinds, about the built-in ones
// and those of every CRD.
func (d dynamicAPI) Listable(ctx context.Context) ([]meta.RESTMapping, error) {
	listable := map[schema.GroupKind]meta.RESTMapping{}
	add := func(mapping meta.RESTMapping) {
		gvk := mapping.GroupVersionKind
		other, known := listable[gvk.GroupKind()]
		if !known || version.CompareKubeAwareVersionStrings(gvk.Version, other.GroupVersionKind.Version) > 0 {
			listable[gvk.GroupKind()] = mapping
		}
	}
	for _, gvk := range kinds.Listable() {
		if mapping, err := d.Resolve(ctx, gvk, false); err == nil {
			add(mapping)
		}
	}
	if mapping, served := listable[kinds.CRD]; served {
		crds, err := listItems(ctx, d.Client(resource.PlaceOf(mapping, ""), resource.Unstructured), "")
		if err != nil && !apierrors.IsForbidden(err) && !apierrors.IsNotFound(err) {
			return nil, fmt.Errorf("list CustomResourceDefinitions: %w", err)
		}
		for _, crd := range crds {
			for _, mapping := range kinds.Defined(crd.(*unstructured.Unstructured).Object) {
				add(mapping)
			}
		}
	}
	return slices.SortedFunc(maps.Values(listable), func(a, b meta.RESTMapping) int {
		return strings.Compare(a.Resource.String(), b.Resource.String())
	}), nil
}

func (d dynamicAPI) Client(at resource.Place, _ resource.Form) resource.Client {
	client := d.client.Resource(at.GroupVersion().WithResource(at.Plural)).Namespace(at.Namespace)
	return resource.QuietClient(dynamicClient{remote.Adapt(ensure.Dynamic(client)), client})
}

type dynamicClient struct {
	remote.Client
	resource dynamic.ResourceInterface
}

// List takes a kind that client-go's dynamic fake was not told of, for which it
// panics, to be not served. A call lists kinds that its caller never named.
func (c dynamicClient) List(ctx context.Context, selector string) (list runtime.Object, err error) {
	defer func() {
		switch cause := recover(); {
		case strings.Contains(fmt.Sprint(cause), "you must register resource to list kind"):
			err = apierrors.NewNotFound(schema.GroupResource{}, "")
		case cause != nil:
			panic(cause)
		}
	}()
	return c.resource.List(ctx, metav1.ListOptions{LabelSelector: selector})
}
