package main

import (
	"context"
	"fmt"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"github.com/kubekeep/kubekeep/ensure"
	"github.com/kubekeep/kubekeep/ensure/operator"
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
	ensureUnchanged(s, "small ConfigMap", func() *corev1.ConfigMap { return configMap("", 4, 32) }, configMaps)
	ensureUnchanged(s, "Deployment", func() *appsv1.Deployment { return contract.Deployment("web") },
		func(c kubernetes.Interface, f informers.SharedInformerFactory, ns string) (ensure.Client[*appsv1.Deployment], ensure.Lister[*appsv1.Deployment]) {
			return c.AppsV1().Deployments(ns), f.Apps().V1().Deployments().Lister().Deployments(ns)
		})
	ensureUnchanged(s, "1 MB ConfigMap of 1,000 keys", func() *corev1.ConfigMap { return configMap("", 1000, 1000) }, configMaps)
}

// ensureUnchanged builds the object anew for each call, on both sides.
func ensureUnchanged[T ensure.Object](s *runner, subject string, build func() T,
	clients func(kubernetes.Interface, informers.SharedInformerFactory, string) (ensure.Client[T], ensure.Lister[T]),
) {
	plain := "Ensure, nothing changed: " + subject
	fromCache := "Ensure with Cached, nothing changed: " + subject
	inOperator := "operator.Ensure, nothing changed: " + subject
	if !slices.ContainsFunc([]string{plain, fromCache, inOperator}, s.filter.MatchString) {
		return
	}
	ctx, cancel := context.WithCancel(s.ctx)
	defer cancel()
	config := s.plane().Config
	namespace := s.namespace()
	named := func(name string) T {
		obj := build()
		obj.SetNamespace(namespace)
		obj.SetName(name)
		return obj
	}
	ours := func(call func(T) (ensure.Result[T], ensure.Cleanup, error)) contender {
		return contender{name: "kubekeep", run: func() {
			result, _, err := call(named("ours"))
			check(err)
			expect(result.Action, ensure.Unchanged)
		}}
	}
	through := func(c ensure.Client[T]) contender {
		return ours(func(desired T) (ensure.Result[T], ensure.Cleanup, error) {
			return ensure.Ensure(ctx, c, "bench", desired)
		})
	}
	theirs := func(setUp string, c client.Client) contender {
		return contender{name: "CreateOrUpdate, " + setUp, run: func() { expect(createOrUpdate(ctx, c, named("theirs")), controllerutil.OperationResultNone) }}
	}
	clientset := kubernetes.NewForConfigOrDie(config)
	factory := informers.NewSharedInformerFactoryWithOptions(clientset, 0, informers.WithNamespace(namespace))
	direct, lister := clients(clientset, factory, namespace)
	peer := must(client.New(config, client.Options{}))
	_, _, err := ensure.Ensure(ctx, direct, "bench", named("ours"))
	check(err)
	createOrUpdate(ctx, peer, named("theirs"))

	if s.filter.MatchString(plain) {
		s.compare(plain, 0.9, through(direct), theirs("no cache", peer), s.bare(config).reading([]*unstructured.Unstructured{asManifest(named("ours"))}, "", whole))
	}
	// Any call builds its object, and returns a copy of the live one.
	live := must(ensure.Get(ctx, direct, "ours"))
	leastWork := contender{name: bareName, reference: true, run: func() {
		named("ours")
		live.DeepCopyObject()
	}}
	if s.filter.MatchString(fromCache) {
		factory.Start(ctx.Done())
		factory.WaitForCacheSync(ctx.Done())
		s.compare(fromCache, 4, through(ensure.Cached(direct, lister)), theirs("cached", cachedClient(ctx, config, onlyIn(namespace, cache.Options{}))), leastWork)
	}
	if s.filter.MatchString(inOperator) {
		mgr, op := startManager(ctx, config, onlyIn(namespace, cache.Options{}))
		call := func(desired T) (ensure.Result[T], ensure.Cleanup, error) { return operator.Ensure(ctx, op, desired) }
		s.compare(inOperator, 4, ours(call), theirs("cached", mgr.GetClient()), leastWork)
	}
}
