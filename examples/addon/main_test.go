package main

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/kubekeep/kubekeep/internal/demo"
)

func TestItRepairsADeletionAndAnEdit(t *testing.T) {
	var out strings.Builder
	require.NoError(t, run(t.Context(), demo.InMemory(), embedded, &out))
	require.Equal(t, `created ConfigMap default/greeter
created Service default/greeter
created Deployment default/greeter
3 created, 0 updated, 0 unchanged, 0 deleted
created ConfigMap default/greeter
1 created, 0 updated, 2 unchanged, 0 deleted
updated Deployment default/greeter: metadata.labels["applyset.kubernetes.io/part-of"]
0 created, 1 updated, 2 unchanged, 0 deleted
`, out.String())
}
