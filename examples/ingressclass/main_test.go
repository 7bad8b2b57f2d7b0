package main

import (
	"context"
	"os"

	"github.com/kubekeep/kubekeep/internal/demo"
)

func Example() {
	if err := run(context.Background(), demo.InMemory(), os.Stdout); err != nil {
		panic(err)
	}
	// Output:
	// Event on Deployment example-ingress: IngressClass example-ingress created
	// Event on Deployment example-ingress: IngressClass example-ingress already exists
}
