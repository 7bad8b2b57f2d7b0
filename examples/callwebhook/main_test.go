package main

import (
	"context"
	"os"
)

func Example() {
	if err := run(context.Background(), os.Stdout); err != nil {
		panic(err)
	}
	// Output:
	// by URL: {"spec":{"replicas":3}}
	// by Service: {"spec":{"replicas":3}}
}
