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
	// the CRD is not served yet; retrying
	// default policy: created map[retentionDays:30]
	// the user edits it, and the service restarts
	// default policy: exists map[retentionDays:7]
}
