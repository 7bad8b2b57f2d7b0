package bundle

import (
	"context"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/kubekeep/kubekeep/internal/apply"
	"github.com/kubekeep/kubekeep/internal/resource"
)

// Get returns the bundle's live members, by group, kind, namespace and name. If
// there is no such bundle, the error satisfies apierrors.IsNotFound.
func Get(ctx context.Context, cluster *Cluster, id ID) ([]*unstructured.Unstructured, error) {
	op, err := newOperation(cluster, id, nil)
	if err == nil {
		err = op.parent.read(ctx)
	}
	if err == nil && op.parent.stored == nil {
		err = apierrors.NewNotFound(corev1.Resource("configmaps"), id.parentName())
	}
	if err != nil {
		return nil, wrap("get", id, err)
	}
	members, err := op.survey(ctx, op.parent.places.listings(resource.Unstructured))
	if err != nil {
		return nil, wrap("get", id, err)
	}
	objects := make([]*unstructured.Unstructured, len(members))
	for i, m := range members {
		objects[i] = m.live.(*unstructured.Unstructured)
	}
	return objects, nil
}

// List returns the bundles whose parents are in namespace, or in any if it is empty.
func List(ctx context.Context, cluster *Cluster, namespace string) (ids []ID, err error) {
	var parents []apply.Object
	if err = cluster.validate(); err == nil {
		parents, err = listItems(ctx, cluster.api.Client(configMapsIn(namespace), resource.Metadata), idLabel)
	}
	if err != nil {
		return nil, fmt.Errorf("list bundles in %q: %w", namespace, err)
	}
	for _, parent := range parents {
		id := ID{parent.GetNamespace(), strings.TrimPrefix(parent.GetName(), parentPrefix)}
		if parent.GetLabels()[idLabel] == id.applySet() && strings.HasPrefix(parent.GetAnnotations()[toolingAnnotation], "kubekeep/") {
			ids = append(ids, id)
		}
	}
	return ids, nil
}
