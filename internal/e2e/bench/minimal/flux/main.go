// The least program that applies many objects with Flux, built for its size.
package main

import (
	"context"
	"log"

	"github.com/fluxcd/pkg/ssa"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

func main() {
	config, err := rest.InClusterConfig()
	if err != nil {
		log.Fatal(err)
	}
	c, err := client.New(config, client.Options{})
	if err == nil {
		_, err = ssa.NewResourceManager(c, nil, ssa.Owner{}).ApplyAll(context.Background(), nil, ssa.DefaultApplyOptions())
	}
	log.Print(err)
}
