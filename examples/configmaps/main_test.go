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
	// example-prices created
	// example-stock created
	// Not_A_Name was refused, so the others were undone
	// example-prices created
	// example-stock created
	// example-theme adopted: app.kubernetes.io/managed-by=kubekeep,app.kubernetes.io/name=example-shop
	// 3 deleted by label
}
