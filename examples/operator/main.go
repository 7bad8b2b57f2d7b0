// Operator is a whole controller-runtime operator. For each Store it keeps a StatefulSet
// and all that goes with one. Start reading at reconciler.go.
//
//	operator [-kubeconfig K] [-namespace NS]
//
// With no -kubeconfig it takes one Store through its life on controller-runtime's fake,
// and ends. On a real cluster it installs crd.yaml, and serves the Stores of the namespace
// until it is stopped. sample.yaml is a Store, and rbac.yaml has the rights that it needs.
package main

import (
	"context"
	"embed"
	"flag"
	"fmt"
	"io"
	"log/slog"
	"os"

	"github.com/go-logr/logr"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/manager/signals"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"

	"github.com/kubekeep/kubekeep/ensure"
	"github.com/kubekeep/kubekeep/ensure/manifest"
	"github.com/kubekeep/kubekeep/ensure/operator"
)

//go:embed crd.yaml sample.yaml
var files embed.FS

func main() {
	kubeconfig := flag.String("kubeconfig", "", "run on this `file`'s cluster instead of a fake")
	namespace := flag.String("namespace", "default", "the namespace to work in")
	flag.Parse()
	if err := run(signals.SetupSignalHandler(), *kubeconfig, *namespace, os.Stdout); err != nil {
		fmt.Fprintln(os.Stderr, "error:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, kubeconfig, namespace string, out io.Writer) error {
	if kubeconfig == "" {
		return tour(ctx, namespace, out)
	}
	config, err := clientcmd.BuildConfigFromFlags("", kubeconfig)
	if err != nil {
		return err
	}
	if err := installCRD(ctx, config); err != nil {
		return err
	}
	return serve(ctx, config, namespace, out)
}

func installCRD(ctx context.Context, config *rest.Config) error {
	objects, err := manifest.Load(files, "crd.yaml")
	if err != nil {
		return err
	}
	client, err := dynamic.NewForConfig(config)
	if err != nil {
		return err
	}
	crds := client.Resource(schema.GroupVersionResource{Group: "apiextensions.k8s.io", Version: "v1", Resource: "customresourcedefinitions"})
	_, _, err = ensure.Ensure(ctx, ensure.Dynamic(crds), owner, objects[0], ensure.WaitReady())
	return err
}

// serve is for one replica. For more, turn on the manager's leader election.
func serve(ctx context.Context, config *rest.Config, namespace string, out io.Writer) error {
	log.SetLogger(logr.FromSlogHandler(slog.Default().Handler()))
	scheme, err := newScheme()
	if err != nil {
		return err
	}
	mgr, err := manager.New(config, manager.Options{
		Scheme: scheme,
		// Leave this out to serve every namespace.
		Cache: cache.Options{DefaultNamespaces: map[string]cache.Config{namespace: {}}},
		// An address in place of "0" serves the metrics.
		Metrics: metricsserver.Options{BindAddress: "0"},
	})
	if err != nil {
		return err
	}
	op, err := operator.New(mgr, owner)
	if err != nil {
		return err
	}
	r, err := newReconciler(mgr.GetClient(), op, out)
	if err != nil {
		return err
	}
	err = builder.ControllerManagedBy(mgr).For(&Store{}).WatchesRawSource(r.children.Source()).Complete(r)
	if err != nil {
		return err
	}
	return mgr.Start(ctx)
}
