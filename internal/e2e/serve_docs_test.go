package e2e_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestTheSnippetsOnAdmissionAreFromTheExamples(t *testing.T) {
	unindent := strings.NewReplacer("\t", "").Replace
	examples := read(t, repositoryRoot, "lifecycle/admission/serve_example_test.go") +
		read(t, repositoryRoot, "lifecycle/admission/start_example_test.go") +
		read(t, repositoryRoot, "ensure/operator/certificates_example_test.go")
	blocks := goBlocks(t, "docs/admission.md")
	require.NotEmpty(t, blocks)
	for _, block := range blocks {
		require.Contains(t, unindent(examples), unindent(block))
	}
}
