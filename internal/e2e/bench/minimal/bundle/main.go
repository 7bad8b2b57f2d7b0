// The least program that applies many objects with kubekeep, built for its size.
package main

import (
	"context"
	"log"

	"k8s.io/client-go/rest"

	"github.com/kubekeep/kubekeep/ensure"
	"github.com/kubekeep/kubekeep/ensure/bundle"
)

func main() {
	config, _ := rest.InClusterConfig() // Connect refuses nil
	cluster, err := bundle.Connect(config)
	if err == nil {
		_, _, err = bundle.Ensure(context.Background(), cluster, bundle.ID{}, []ensure.Object{})
	}
	log.Print(err)
}
