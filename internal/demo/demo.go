// Package demo gives the examples a cluster: an in-memory one, or the real one
// that -kubeconfig names.
package demo

import (
	"context"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"syscall"

	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/kubekeep/kubekeep/ensure/bundle"
	"github.com/kubekeep/kubekeep/ensure/ensuretest"
)

// Cluster is where an example runs. Exactly one of Config and Memory is set.
type Cluster struct {
	Client    kubernetes.Interface
	Dynamic   dynamic.Interface
	Namespace string
	Config    *rest.Config
	Memory    *ensuretest.Cluster
}

// Bundles returns the cluster to pass to package bundle.
func (c Cluster) Bundles() (*bundle.Cluster, error) {
	if c.Memory != nil {
		return c.Memory.Bundles, nil
	}
	return bundle.Connect(c.Config)
}

// InMemory returns an empty in-memory cluster.
func InMemory() Cluster {
	memory := ensuretest.New()
	return Cluster{Client: memory.Client, Dynamic: memory.Dynamic, Namespace: "default", Memory: memory}
}

func connect(kubeconfig string) (c Cluster, err error) {
	if kubeconfig == "" {
		return InMemory(), nil
	}
	if c.Config, err = clientcmd.BuildConfigFromFlags("", kubeconfig); err != nil {
		return c, err
	}
	if c.Client, err = kubernetes.NewForConfig(c.Config); err != nil {
		return c, err
	}
	c.Dynamic, err = dynamic.NewForConfig(c.Config)
	return c, err
}

// Main parses the flags and runs an example, whose context ends on SIGINT or
// SIGTERM. It exits with 1 if the example fails.
func Main(run func(ctx context.Context, cluster Cluster, out io.Writer) error) {
	kubeconfig := flag.String("kubeconfig", "", "run on this `file`'s cluster instead of an in-memory one")
	namespace := flag.String("namespace", "default", "the namespace to work in")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second signal ends the process at once
	cluster, err := connect(*kubeconfig)
	if err == nil {
		cluster.Namespace = *namespace
		err = run(ctx, cluster, os.Stdout)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "error:", err)
		os.Exit(1)
	}
}
