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
	// first call:            created []
	// second call:           unchanged []
	// after someone's edit:  updated [data.colour]
	// with new data:         updated [data.colour data.size]
	// cleaned up
}
