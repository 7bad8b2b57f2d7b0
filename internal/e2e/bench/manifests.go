package main

import (
	"bytes"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/fluxcd/pkg/ssa"
	ssautils "github.com/fluxcd/pkg/ssa/utils"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kubekeep/kubekeep/ensure"
	"github.com/kubekeep/kubekeep/ensure/bundle"
	"github.com/kubekeep/kubekeep/ensure/manifest"
	"github.com/kubekeep/kubekeep/internal/e2e/corpus"
	"github.com/kubekeep/kubekeep/internal/kinds"
	"github.com/kubekeep/kubekeep/internal/test/contract"
	"github.com/kubekeep/kubekeep/labels"
)

// A manifest's name follows each of these.
const (
	installRows   = "manifest, first install: "
	watchedRows   = "manifest, watched, nothing changed: "
	unwatchedRows = "manifest, not watched, nothing changed: "
)

func benchManifests(s *runner) {
	files, err := corpus.Public()
	if errors.Is(err, corpus.ErrNoPublic) {
		fmt.Println("public manifests skipped:", err)
		return
	}
	check(err)
	for _, file := range files {
		if work := "manifest, read: " + file.Name; s.all && s.filter.MatchString(work) {
			s.compare(work, 0,
				contender{name: "kubekeep", run: func() { must(manifest.Parse(file.Name, file.Text)) }},
				contender{name: "Flux", run: func() { must(ssautils.ReadObjects(bytes.NewReader(file.Text))) }})
		}
		matches := func(rows string) bool { return s.filter.MatchString(rows + file.Name) }
		if matches(installRows) || matches(watchedRows) || matches(unwatchedRows) {
			s.benchManifest(file)
		}
	}
}

// copies stands for building the objects anew for each call.
func copies[T ensure.Object](objects []T) []T {
	fresh := make([]T, len(objects))
	for i, obj := range objects {
		fresh[i] = obj.DeepCopyObject().(T)
	}
	return fresh
}

// benchManifest leaves out webhooks, which have no backend, and custom
// resources, which the peers cannot install with their CRDs in one call. Its
// Namespaces exist throughout.
func (s *runner) benchManifest(file corpus.File) {
	s.stopPlane()
	ctx := s.ctx
	config := s.plane().Config
	id := bundle.ID{Namespace: s.namespace(), Name: "bench"}
	cluster := must(bundle.Connect(config))
	peer := must(client.New(config, client.Options{}))
	flux := newFlux(peer)
	bare := s.bare(config)
	selector := id.Selector().String()
	var objects []*unstructured.Unstructured
	for _, obj := range file.Objects {
		switch gvk := obj.GroupVersionKind(); {
		case gvk.GroupKind() == kinds.Namespace:
			check(peer.Create(ctx, contract.Namespace(obj.GetName())))
		case kinds.BuiltIn(gvk) && !strings.HasSuffix(gvk.Kind, "WebhookConfiguration"):
			if obj = obj.DeepCopy(); obj.GetNamespace() == "" && !kinds.ClusterScoped(gvk.GroupKind()) {
				obj.SetNamespace(id.Namespace)
			}
			objects = append(objects, obj)
		}
	}
	ours := func(cluster *bundle.Cluster) bundle.Report {
		report, _, err := bundle.Ensure(ctx, cluster, id, copies(objects), bundle.Prune())
		check(err)
		return report
	}
	withFlux := func() { must(flux.ApplyAll(ctx, copies(objects), ssa.DefaultApplyOptions())) }
	uninstall := func() {
		must(bundle.Delete(ctx, cluster, id, bundle.AllowDataLoss(), bundle.WaitGone()))
		for _, obj := range objects {
			for err := error(nil); err == nil; { // until it is not found
				err = peer.Delete(ctx, obj, client.PropagationPolicy("Background"))
				check(client.IgnoreNotFound(err))
			}
		}
	}
	var reads, applies []*http.Request
	if work := installRows + file.Name; s.all && s.filter.MatchString(work) {
		staged := ssa.DefaultApplyOptions() // it too waits for CRDs
		staged.WaitInterval = 20 * time.Millisecond
		s.compare(work, 0, contender{name: "kubekeep", before: uninstall, run: func() { ours(cluster) }},
			contender{name: "Flux", before: uninstall, run: func() { must(flux.ApplyAllStaged(ctx, copies(objects), staged)) }},
			contender{name: bareName, reference: true, run: func() { bare.send(reads, applies); bare.awaitServed(objects) }, before: func() {
				uninstall()
				reads = bare.reads(objects, selector, metadataOnly)
				applies = bare.applies(objects)
			}})
		uninstall()
	}
	if work := watchedRows + file.Name; s.filter.MatchString(work) {
		s.benchWatchedManifest(work, id, objects)
	}
	if !s.filter.MatchString(unwatchedRows + file.Name) {
		return
	}

	mutate := func() { createOrUpdateLabels(ctx, peer, objects) }
	ours(cluster)
	withFlux()
	unchanged := func(cluster *bundle.Cluster) { expect(ours(cluster).Count(ensure.Unchanged), len(objects)) }
	s.compareUnchanged(unwatchedRows+file.Name, [2]float64{10, 5}, contender{name: "kubekeep", run: func() { unchanged(cluster) }},
		contender{name: "kubekeep, new Cluster", run: func() { unchanged(must(bundle.Connect(config))) }}, bare, objects, selector,
		contender{name: fluxName, run: withFlux})
	if !s.all {
		return
	}

	revision := 0
	edit := func() (edited []*unstructured.Unstructured) {
		ours(cluster) // the peers' writes were drift
		for i := len(objects) - 1; i >= 0; i -= 10 {
			revision++
			objects[i].SetLabels(labels.Merge(objects[i].GetLabels(), labels.Set{"revision": fmt.Sprint(revision)}))
			edited = append(edited, objects[i])
		}
		return edited
	}
	before := func() { edit() }
	s.compare("manifest, 10% changed: "+file.Name, 0, contender{name: "kubekeep", before: before, run: func() { ours(cluster) }},
		contender{name: "Flux", before: before, run: withFlux}, contender{name: "CreateOrUpdate, 16 at once", before: before, run: mutate},
		contender{name: bareName, reference: true, run: func() { bare.send(reads, applies) }, before: func() {
			reads = bare.reads(objects, selector, metadataOnly)
			applies = bare.applies(edit())
		}})
}
