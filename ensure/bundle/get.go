package bundle

import (
	"context"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/kubekeep/kubekeep/internal/object"
	"github.com/kubekeep/kubekeep/internal/resource"
)

// Get returns the bundle's live members, by group, kind, namespace and name. If
// there is no such bundle, the error satisfies apierrors.IsNotFound.
func Get(ctx context.Context, cluster *Cluster, id ID) ([]*unstructured.Unstructured, error) {
	objects, err := get(ctx, cluster, id)
	return objects, wrap("get", id, err)
}

func get(ctx context.Context, cluster *Cluster, id ID) ([]*unstructured.Unstructured, error) {
	op, err := newOperation(cluster, id, nil)
	if err != nil {
		return nil, err
	}
	r, err := op.parent.read(ctx)
	if err != nil {
		return nil, err
	}
	if !r.exists() || r.deleted {
		return nil, apierrors.NewNotFound(corev1.Resource("configmaps"), id.parentName())
	}
	found := op.read(ctx, r.places.listings(resource.Unstructured), nil)
	if err := found.failure(); err != nil {
		return nil, err
	}
	objects := make([]*unstructured.Unstructured, 0, len(found.others))
	for _, m := range found.others {
		if object.WrittenBy(m.live, op.manager) {
			objects = append(objects, m.live.(*unstructured.Unstructured))
		}
	}
	return objects, nil
}

// List returns the bundles whose parents are in namespace, or in any if it is empty.
func List(ctx context.Context, cluster *Cluster, namespace string) (ids []ID, err error) {
	var parents []object.Object
	if err = cluster.validate(); err == nil {
		parents, err = listItems(ctx, cluster.api.Client(configMapsIn(namespace), resource.Metadata), idLabel)
	}
	if err != nil {
		return nil, fmt.Errorf("list bundles in %q: %w", namespace, err)
	}
	for _, parent := range parents {
		id := idOf(parent)
		annotations := parent.GetAnnotations()
		ours := parent.GetLabels()[idLabel] == id.applySet() && strings.HasPrefix(annotations[toolingAnnotation], "kubekeep/")
		if ours && annotations[deletedAnnotation] != "true" {
			ids = append(ids, id)
		}
	}
	return ids, nil
}
