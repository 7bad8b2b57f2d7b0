package main

import (
	"context"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/scheme"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"github.com/kubekeep/kubekeep/ensure"
	"github.com/kubekeep/kubekeep/ensure/bundle"
	"github.com/kubekeep/kubekeep/internal/batch"
)

// benchWatchedManifest gives both contenders the objects unstructured, and then typed.
func (s *runner) benchWatchedManifest(work string, id bundle.ID, manifests []*unstructured.Unstructured) {
	ctx, cancel := context.WithCancel(s.ctx)
	defer cancel()
	w := s.watcher(ctx)
	direct := must(client.New(s.plane().Config, client.Options{}))
	for _, form := range []struct {
		name    string
		convert func(*unstructured.Unstructured) ensure.Object
	}{
		{"unstructured", func(u *unstructured.Unstructured) ensure.Object { return u }},
		{"typed", asTyped},
	} {
		var given, stored []ensure.Object
		for _, u := range manifests {
			given = append(given, form.convert(u))
		}
		w.settle(func() { w.ensure(id, given) })
		for _, u := range manifests {
			stored = append(stored, form.convert(withDefaults(ctx, direct, u)))
		}
		peer := cachedClient(ctx, s.plane().Config, cache.Options{DefaultTransform: cache.TransformStripManagedFields()})
		peerAt := func(name string, width int) contender {
			return contender{name: name, run: func() {
				objects := copies(stored)
				batch.Each(len(objects), width, func(i int) {
					expect(createOrUpdateSpec(ctx, peer, objects[i]), controllerutil.OperationResultNone)
				})
			}}
		}
		loop := peerAt("CreateOrUpdate, cached, a loop", 1)
		loop.run() // it starts the informers
		s.compareIdle(qualified(work, form.name), 3, &w.counter,
			contender{name: "kubekeep", run: func() { expect(w.ensure(id, copies(given)), 0) }},
			loop, peerAt("CreateOrUpdate, cached, 16 at once", 16),
			contender{name: bareName, reference: true, run: func() { copies(given) }})
	}
}

// asTyped returns u itself if the scheme has no Go type for it.
func asTyped(u *unstructured.Unstructured) ensure.Object {
	typed, err := scheme.Scheme.New(u.GroupVersionKind())
	if err != nil {
		return u
	}
	check(runtime.DefaultUnstructuredConverter.FromUnstructured(u.Object, typed))
	return typed.(ensure.Object)
}

// withDefaults returns a manifest with the content that the server stores for it.
// The peer needs that, as it would otherwise undo the defaults on every call.
func withDefaults(ctx context.Context, c client.Client, manifest *unstructured.Unstructured) *unstructured.Unstructured {
	stored := manifest.DeepCopy()
	check(c.Get(ctx, client.ObjectKeyFromObject(manifest), stored))
	stored.Object["metadata"] = manifest.Object["metadata"]
	delete(stored.Object, "status")
	return stored
}
