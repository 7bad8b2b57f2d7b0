package main

import (
	"context"
	"maps"
	"slices"

	"github.com/fluxcd/cli-utils/pkg/kstatus/polling"
	"github.com/fluxcd/pkg/ssa"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"github.com/kubekeep/kubekeep/internal/batch"
	"github.com/kubekeep/kubekeep/internal/object"
	"github.com/kubekeep/kubekeep/internal/tree"
	"github.com/kubekeep/kubekeep/labels"
)

// createOrUpdate has a careful mutate function: it copies only the fields that
// the benchmarks set, so the server's defaults never cause a write.
func createOrUpdate(ctx context.Context, c client.Client, desired client.Object) controllerutil.OperationResult {
	var live client.Object
	var mutate func(exists bool)
	switch want := desired.(type) {
	case *corev1.ConfigMap:
		obj := &corev1.ConfigMap{}
		live, mutate = obj, func(bool) { obj.Data = want.Data }
	case *corev1.Secret:
		obj := &corev1.Secret{}
		live, mutate = obj, func(bool) { obj.Data = want.Data }
	case *corev1.Service:
		obj := &corev1.Service{}
		live, mutate = obj, func(exists bool) {
			if obj.Spec.Selector = want.Spec.Selector; !exists {
				obj.Spec.Ports = slices.Clone(want.Spec.Ports)
			}
			obj.Spec.Ports[0].Port = want.Spec.Ports[0].Port
		}
	case *appsv1.Deployment:
		obj := &appsv1.Deployment{}
		live, mutate = obj, func(exists bool) {
			if !exists {
				want.Spec.DeepCopyInto(&obj.Spec)
			}
			obj.Spec.Replicas = want.Spec.Replicas
			obj.Spec.Template.Spec.Containers[0].Image = want.Spec.Template.Spec.Containers[0].Image
		}
	}
	live.SetNamespace(desired.GetNamespace())
	live.SetName(desired.GetName())
	return must(controllerutil.CreateOrUpdate(ctx, c, live, func() error {
		if len(desired.GetLabels()) > 0 {
			live.SetLabels(maps.Clone(desired.GetLabels()))
		}
		mutate(live.GetUID() != "")
		return nil
	}))
}

// createOrUpdateLabels serves objects of any kind, 16 at once. Its mutate function
// minds only their labels, which is the best case for it.
func createOrUpdateLabels(ctx context.Context, c client.Client, objects []*unstructured.Unstructured) {
	batch.Each(len(objects), 16, func(i int) {
		want, live := objects[i], &unstructured.Unstructured{}
		live.SetGroupVersionKind(want.GroupVersionKind())
		live.SetNamespace(want.GetNamespace())
		live.SetName(want.GetName())
		must(controllerutil.CreateOrUpdate(ctx, c, live, func() error {
			if len(want.GetLabels()) > 0 {
				live.SetLabels(labels.Merge(live.GetLabels(), want.GetLabels()))
			}
			return nil
		}))
	})
}

// asManifest returns what a user of an unstructured peer would have written.
func asManifest(obj client.Object) *unstructured.Unstructured {
	content := must(tree.Desired(obj, true))
	content["apiVersion"], content["kind"] = must(object.KindOf(obj)).ToAPIVersionAndKind()
	return must(object.Decode[*unstructured.Unstructured](must(tree.Encode(content))))
}

// clientApply writes the reply into its argument, so it gets a shallow copy.
func clientApply(ctx context.Context, c client.Client, manifest *unstructured.Unstructured) {
	own := &unstructured.Unstructured{Object: maps.Clone(manifest.Object)}
	check(c.Apply(ctx, client.ApplyConfigurationFromUnstructured(own), client.FieldOwner("bench"), client.ForceOwnership))
}

func newFlux(c client.Client) *ssa.ResourceManager {
	manager := ssa.NewResourceManager(c, polling.NewStatusPoller(c, c.RESTMapper(), polling.Options{}), ssa.Owner{Field: "bench", Group: "bench.example.com"})
	manager.SetConcurrency(16)
	return manager
}
