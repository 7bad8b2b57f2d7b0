package main

import (
	"fmt"
	"net/http"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/kubernetes/fake"
	"sigs.k8s.io/controller-runtime/pkg/client"
	ctrlfake "sigs.k8s.io/controller-runtime/pkg/client/fake"

	"github.com/kubekeep/kubekeep/ensure"
	"github.com/kubekeep/kubekeep/ensure/bundle"
	"github.com/kubekeep/kubekeep/ensure/ensuretest"
	"github.com/kubekeep/kubekeep/ensure/manifest"
	"github.com/kubekeep/kubekeep/internal/batch"
	"github.com/kubekeep/kubekeep/internal/test/contract"
)

// customKind returns a CRD of so many fields, then so many resources that set them all.
func customKind(namespace, kind string, fields, resources int) []*unstructured.Unstructured {
	var schema, spec, text strings.Builder
	for i := range fields {
		fmt.Fprintf(&schema, "field%d: {type: string},", i)
		fmt.Fprintf(&spec, "field%d: value,", i)
	}
	fmt.Fprintf(&text, `{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: %ss.bench.example.com},
		spec: {group: bench.example.com, scope: Namespaced, names: {kind: %s, plural: %[1]ss}, versions: [{name: v1, served: true, storage: true,
		schema: {openAPIV3Schema: {type: object, properties: {spec: {type: object, properties: {%[3]s}}}}}}]}}`, strings.ToLower(kind), kind, &schema)
	for i := range resources {
		fmt.Fprintf(&text, "\n---\n{apiVersion: bench.example.com/v1, kind: %s, metadata: {namespace: %s, name: a%d}, spec: {%s}}", kind, namespace, i, &spec)
	}
	return must(manifest.Parse(kind, []byte(text.String())))
}

type bundles = [][]*unstructured.Unstructured

// benchShapes times runs in which nothing changed, on inputs unlike the main one.
func benchShapes(s *runner) {
	for _, shape := range []struct {
		name  string
		build func(namespace string) bundles
	}{
		{"100 resources of a CRD with 1,000 fields", func(namespace string) bundles { return bundles{customKind(namespace, "Wide", 1000, 100)} }},
		{"50 kinds of 8 resources", func(namespace string) bundles {
			var objects []*unstructured.Unstructured
			for i := range 50 {
				objects = append(objects, customKind(namespace, fmt.Sprintf("Kind%dx", i), 5, 8)...)
			}
			return bundles{objects}
		}},
		{"200 namespaces of 4 objects", func(string) bundles {
			var objects []*unstructured.Unstructured
			for i := range 200 {
				namespace := fmt.Sprint("tenant-", i)
				objects = append(append(objects, asManifest(contract.Namespace(namespace))), newWorkload(namespace, 4, 0).manifests...)
			}
			return bundles{objects}
		}},
		{"2,000 bundles of 3 objects", func(namespace string) (all bundles) {
			for i := range 2000 {
				var objects []*unstructured.Unstructured
				for _, obj := range []client.Object{configMap(fmt.Sprint("a", i), 4, 32), configMap(fmt.Sprint("b", i), 4, 32), contract.Secret(fmt.Sprint("a", i), "k", "v")} {
					objects = append(objects, asManifest(contract.In(namespace, obj)))
				}
				all = append(all, objects)
			}
			return all
		}},
	} {
		work := shape.name + ", nothing changed"
		if !s.filter.MatchString(work) {
			continue
		}
		s.stopPlane()
		o := s.operations()
		all := shape.build(o.namespace)
		id := func(i int) bundle.ID { return bundle.ID{Namespace: o.namespace, Name: fmt.Sprint("bench", i)} }
		ours := func(want ensure.Action) {
			batch.Each(len(all), 16, func(i int) {
				report, _, err := bundle.Ensure(s.ctx, o.cluster, id(i), all[i], bundle.Prune())
				check(err)
				expect(report.Count(want), len(all[i]))
			})
		}
		ours(ensure.Created)
		objects := slices.Concat(all...)
		bare := s.bare(s.plane().Config)
		var reads []*http.Request
		for i, objects := range all {
			reads = append(reads, bare.reads(objects, id(i).Selector().String(), metadataOnly)...)
		}
		s.compare(work, 0, contender{name: "kubekeep", run: func() { ours(ensure.Unchanged) }},
			contender{name: "CreateOrUpdate, 16 at once", run: func() { createOrUpdateLabels(s.ctx, o.peer, objects) }},
			contender{name: bareName, reference: true, run: func() { bare.send(reads) }})
	}
	s.stopPlane()
}

func benchFakes(s *runner) {
	const work = "a test on a new fake: create, no change and update of a Deployment"
	if !s.filter.MatchString(work) {
		return
	}
	steps := func(step func(*appsv1.Deployment)) {
		for _, replicas := range []int32{1, 1, 2} {
			desired := contract.In("shop", contract.Deployment("web"))
			desired.Spec.Replicas = &replicas
			step(desired)
		}
	}
	on := func(name string, clientset func() kubernetes.Interface) contender {
		return contender{name: name, run: func() {
			deployments := clientset().AppsV1().Deployments("shop")
			steps(func(desired *appsv1.Deployment) {
				_, _, err := ensure.Ensure(s.ctx, deployments, "bench", desired)
				check(err)
			})
		}}
	}
	t := s.race(work,
		on("ensuretest", func() kubernetes.Interface { return ensuretest.New().Client }),
		on("fake.NewClientset", func() kubernetes.Interface { return fake.NewClientset() }),
		contender{name: "controller-runtime's fake", run: func() {
			peer := ctrlfake.NewClientBuilder().Build()
			steps(func(desired *appsv1.Deployment) { createOrUpdate(s.ctx, peer, desired) })
		}})
	s.report("three calls of Ensure on a new ensuretest cluster", 0, t[0], t[2])
	s.report("three calls of Ensure on a new fake.NewClientset", 0, t[1], t[2])
}
