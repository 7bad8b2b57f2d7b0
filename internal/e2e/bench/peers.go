package main

import (
	"context"
	"fmt"
	"maps"
	"reflect"
	"slices"

	"github.com/fluxcd/cli-utils/pkg/kstatus/polling"
	"github.com/fluxcd/pkg/ssa"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/cache"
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
	live, mutate := mutatorFor(desired)
	return createOrUpdateWith(ctx, c, desired, live, mutate)
}

// mutatorFor returns an empty object of desired's type, and its mutate function.
func mutatorFor(desired client.Object) (live client.Object, mutate func(exists bool)) {
	switch want := desired.(type) {
	case *corev1.ConfigMap:
		obj := &corev1.ConfigMap{}
		return obj, func(bool) { obj.Data = want.Data }
	case *corev1.Secret:
		obj := &corev1.Secret{}
		return obj, func(bool) { obj.Data = want.Data }
	case *corev1.ServiceAccount:
		return &corev1.ServiceAccount{}, func(bool) {}
	case *corev1.Service:
		obj := &corev1.Service{}
		return obj, func(exists bool) {
			obj.Spec.Selector = want.Spec.Selector
			if !exists {
				obj.Spec.Ports = slices.Clone(want.Spec.Ports)
			}
			obj.Spec.Ports[0].Port = want.Spec.Ports[0].Port
		}
	case *appsv1.Deployment:
		obj := &appsv1.Deployment{}
		return obj, func(bool) {
			obj.Spec.Replicas = want.Spec.Replicas
			obj.Spec.Selector = want.Spec.Selector
			mutateTemplate(&obj.Spec.Template, want.Spec.Template)
		}
	case *appsv1.StatefulSet:
		obj := &appsv1.StatefulSet{}
		return obj, func(bool) {
			obj.Spec.Replicas = want.Spec.Replicas
			obj.Spec.Selector = want.Spec.Selector
			obj.Spec.ServiceName = want.Spec.ServiceName
			mutateTemplate(&obj.Spec.Template, want.Spec.Template)
		}
	}
	panic(fmt.Sprintf("no mutate function for a %T", desired))
}

func mutateTemplate(live *corev1.PodTemplateSpec, want corev1.PodTemplateSpec) {
	if len(live.Spec.Containers) == 0 {
		want.DeepCopyInto(live)
	}
	live.Spec.Containers[0].Image = want.Spec.Containers[0].Image
}

// createOrUpdateSpec serves objects of any kind. Its mutate function assigns every
// top-level field but the metadata and the status, so desired must hold the defaults.
func createOrUpdateSpec(ctx context.Context, c client.Client, desired client.Object) controllerutil.OperationResult {
	if want, untyped := desired.(*unstructured.Unstructured); untyped {
		live := &unstructured.Unstructured{}
		live.SetGroupVersionKind(want.GroupVersionKind())
		return createOrUpdateWith(ctx, c, desired, live, func(bool) {
			for key, value := range want.Object {
				if key != "metadata" && key != "status" {
					live.Object[key] = value
				}
			}
		})
	}
	want := reflect.ValueOf(desired).Elem()
	live := reflect.New(want.Type())
	return createOrUpdateWith(ctx, c, desired, live.Interface().(client.Object), func(bool) {
		for i := range want.NumField() {
			if field := want.Type().Field(i); !field.Anonymous && field.Name != "Status" { // the metadata is embedded
				live.Elem().Field(i).Set(want.Field(i))
			}
		}
	})
}

// createOrUpdateWith reads into live, which is empty, and adds the desired labels.
func createOrUpdateWith(ctx context.Context, c client.Client, desired, live client.Object, mutate func(exists bool)) controllerutil.OperationResult {
	live.SetNamespace(desired.GetNamespace())
	live.SetName(desired.GetName())
	return must(controllerutil.CreateOrUpdate(ctx, c, live, func() error {
		if len(desired.GetLabels()) > 0 {
			live.SetLabels(labels.Merge(live.GetLabels(), desired.GetLabels()))
		}
		mutate(live.GetUID() != "")
		return nil
	}))
}

// createOrUpdateLabels serves objects of any kind, 16 at once. Its mutate function
// minds only their labels, which is the best case for it.
func createOrUpdateLabels(ctx context.Context, c client.Client, objects []*unstructured.Unstructured) {
	batch.Each(len(objects), 16, func(i int) {
		want := objects[i]
		live := &unstructured.Unstructured{}
		live.SetGroupVersionKind(want.GroupVersionKind())
		createOrUpdateWith(ctx, c, want, live, func(bool) {})
	})
}

// onlyIn limits a cache by a field selector. DefaultNamespaces would slow each of its reads.
func onlyIn(namespace string, options cache.Options) cache.Options {
	options.DefaultFieldSelector = fields.OneTermEqualSelector("metadata.namespace", namespace)
	return options
}

// cachedClient reads from informers, as a manager's client does, until ctx ends.
func cachedClient(ctx context.Context, config *rest.Config, options cache.Options) client.Client {
	informers := must(cache.New(config, options))
	go func() { check(informers.Start(ctx)) }()
	informers.WaitForCacheSync(ctx)
	return must(client.New(config, client.Options{Cache: &client.CacheOptions{Reader: informers, Unstructured: true}}))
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

const fluxName = "Flux ApplyAll, no cache"
