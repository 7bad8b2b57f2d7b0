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
	// registered
	// a ConfigMap created by the app shop gets app.kubernetes.io/name=shop
	// unregistered
}
