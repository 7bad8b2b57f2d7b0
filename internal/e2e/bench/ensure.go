package main

import (
	"context"
	"fmt"
	"strings"

	"github.com/fluxcd/pkg/ssa"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"github.com/kubekeep/kubekeep/ensure"
	"github.com/kubekeep/kubekeep/internal/test/contract"
	"github.com/kubekeep/kubekeep/labels"
)

func configMap(name string, keys, valueSize int) *corev1.ConfigMap {
	cm := contract.ConfigMap(name)
	cm.Labels = labels.ForApp("bench")
	for i := range keys {
		cm.Data[fmt.Sprint("key", i)] = strings.Repeat("abcdefg\n", valueSize/8)
	}
	return cm
}

func benchEnsure(s *runner) {
	configMaps := func(c kubernetes.Interface, f informers.SharedInformerFactory, ns string) (ensure.Client[*corev1.ConfigMap], ensure.Lister[*corev1.ConfigMap]) {
		return c.CoreV1().ConfigMaps(ns), f.Core().V1().ConfigMaps().Lister().ConfigMaps(ns)
	}
	ensureUnchanged(s, "small ConfigMap", configMap("", 4, 32), configMaps)
	ensureUnchanged(s, "Deployment", contract.Deployment("web"),
		func(c kubernetes.Interface, f informers.SharedInformerFactory, ns string) (ensure.Client[*appsv1.Deployment], ensure.Lister[*appsv1.Deployment]) {
			return c.AppsV1().Deployments(ns), f.Apps().V1().Deployments().Lister().Deployments(ns)
		})
	ensureUnchanged(s, "1 MB ConfigMap of 1 key", configMap("", 1, 1e6), configMaps)
	ensureUnchanged(s, "1 MB ConfigMap of 1,000 keys", configMap("", 1000, 1000), configMaps)
}

func ensureUnchanged[T ensure.Object](s *runner, subject string, template T,
	clients func(kubernetes.Interface, informers.SharedInformerFactory, string) (ensure.Client[T], ensure.Lister[T]),
) {
	plain, fromCache := "Ensure, nothing changed, "+subject, "Ensure with Cached, nothing changed, "+subject
	if !s.filter.MatchString(plain) && !s.filter.MatchString(fromCache) {
		return
	}
	ctx, cancel := context.WithCancel(s.ctx)
	defer cancel()
	config, namespace := s.plane().Config, s.namespace()
	named := func(name string) T {
		obj := template.DeepCopyObject().(T)
		obj.SetNamespace(namespace)
		obj.SetName(name)
		return obj
	}
	clientset, peer := kubernetes.NewForConfigOrDie(config), must(client.New(config, client.Options{}))
	factory := informers.NewSharedInformerFactoryWithOptions(clientset, 0, informers.WithNamespace(namespace))
	direct, lister := clients(clientset, factory, namespace)
	ours, theirs, applied, fluxed, flux := named("ours"), named("theirs"), asManifest(named("applied")), asManifest(named("flux")), newFlux(peer)

	ensureWith := func(c ensure.Client[T]) ensure.Action {
		result, _, err := ensure.Ensure(ctx, c, "bench", ours)
		check(err)
		return result.Action
	}
	ensureWith(direct)
	createOrUpdate(ctx, peer, theirs)
	must(flux.Apply(ctx, fluxed, ssa.DefaultApplyOptions()))
	pair := func(c ensure.Client[T], peer client.Client) []contender {
		return []contender{
			{name: "kubekeep", run: func() { expect(ensureWith(c), ensure.Unchanged) }},
			{name: "CreateOrUpdate", run: func() { expect(createOrUpdate(ctx, peer, theirs), controllerutil.OperationResultNone) }},
		}
	}
	if s.filter.MatchString(plain) {
		t := s.race(plain, append(pair(direct, peer),
			contender{name: "client.Apply", run: func() { clientApply(ctx, peer, applied) }},
			contender{name: "Flux", run: func() { expect(must(flux.Apply(ctx, fluxed, ssa.DefaultApplyOptions())).Action, ssa.UnchangedAction) }},
			s.bare(config).reading([]*unstructured.Unstructured{asManifest(ours)}, "", whole),
		)...)
		s.report(plain, 0.9, t[0], t[1], t[4])
		if s.all {
			s.report(plain, 0, t[0], t[2:]...)
		}
	}
	if s.filter.MatchString(fromCache) {
		factory.Start(ctx.Done())
		factory.WaitForCacheSync(ctx.Done())
		cachedPeer := cachedClient(ctx, config, cache.Options{DefaultNamespaces: map[string]cache.Config{namespace: {}}})
		createOrUpdate(ctx, cachedPeer, theirs)
		s.compare(fromCache, 4, pair(ensure.Cached(direct, lister), cachedPeer)...)
	}
}
