package main

import (
	"io"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestInMemory(t *testing.T) {
	const job = "{apiVersion: batch/v1, kind: Job, metadata: {name: migrate}}"
	var out strings.Builder
	require.NoError(t, run(t.Context(), strings.Fields("-name app -namespace shop ../poststart - -wait"), strings.NewReader(job), &out, io.Discard))
	require.Equal(t, `created CustomResourceDefinition policies.poststart.example.com
created Policy shop/default
created Job shop/migrate
3 created, 0 updated, 0 unchanged, 0 deleted
`, out.String())

	for want, args := range map[string]string{
		"give -name":       "-namespace shop -",
		"holds no objects": "-name app -namespace shop -prune -",
		"no matches":       "-name app -namespace shop ../poststart/default.yaml",
	} {
		require.ErrorContains(t, run(t.Context(), strings.Fields(args), strings.NewReader(""), io.Discard, io.Discard), want)
	}
}
