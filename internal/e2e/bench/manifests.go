package main

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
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

// watchedRows follows a manifest's name.
const watchedRows = ", watched, nothing changed"

func benchManifests(s *runner) {
	files, err := corpus.Load()
	if errors.Is(err, fs.ErrNotExist) {
		fmt.Println("public manifests skipped:", err)
		return
	}
	check(err)
	for _, file := range files {
		if work := file.Name + ", read"; s.all && s.filter.MatchString(work) {
			s.compare(work, 0,
				contender{name: "kubekeep", run: func() { must(manifest.Parse(file.Name, file.Text)) }},
				contender{name: "Flux", run: func() { must(ssautils.ReadObjects(bytes.NewReader(file.Text))) }})
		}
		matches := func(rows string) bool { return s.filter.MatchString(file.Name + rows) }
		if matches(", first install") || matches(watchedRows) || matches(", nothing changed, 10% changed") {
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
	ctx, config, id := s.ctx, s.plane().Config, bundle.ID{Namespace: s.namespace(), Name: "bench"}
	cluster, peer := must(bundle.Connect(config)), must(client.New(config, client.Options{}))
	flux, bare, selector := newFlux(peer), s.bare(config), id.Selector().String()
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
	if work := file.Name + ", first install"; s.all && s.filter.MatchString(work) {
		staged := ssa.DefaultApplyOptions() // it too waits for CRDs
		staged.WaitInterval = 20 * time.Millisecond
		s.compare(work, 0, contender{name: "kubekeep", before: uninstall, run: func() { ours(cluster) }},
			contender{name: "Flux", before: uninstall, run: func() { must(flux.ApplyAllStaged(ctx, copies(objects), staged)) }},
			contender{name: bareName, reference: true, run: func() { bare.send(reads, applies); bare.awaitServed(objects) }, before: func() {
				uninstall()
				reads, applies = bare.reads(objects, selector, metadataOnly), bare.applies(objects)
			}})
		uninstall()
	}
	if work := file.Name + watchedRows; s.filter.MatchString(work) {
		s.benchWatchedManifest(work, id, objects)
	}
	if !s.filter.MatchString(file.Name + ", nothing changed, 10% changed") {
		return
	}

	mutate := func() { createOrUpdateLabels(ctx, peer, objects) }
	ours(cluster)
	withFlux()
	unchanged := func(cluster *bundle.Cluster) { expect(ours(cluster).Count(ensure.Unchanged), len(objects)) }
	s.compareUnchanged(file.Name+", nothing changed", [2]float64{10, 5}, contender{name: "kubekeep", run: func() { unchanged(cluster) }},
		contender{name: "kubekeep, new Cluster", run: func() { unchanged(must(bundle.Connect(config))) }}, bare, objects, selector,
		contender{name: "Flux", run: withFlux})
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
	s.compare(file.Name+", 10% changed", 0, contender{name: "kubekeep", before: before, run: func() { ours(cluster) }},
		contender{name: "Flux", before: before, run: withFlux}, contender{name: "CreateOrUpdate, 16 at once", before: before, run: mutate},
		contender{name: bareName, reference: true, run: func() { bare.send(reads, applies) }, before: func() {
			reads, applies = bare.reads(objects, selector, metadataOnly), bare.applies(edit())
		}})
}
