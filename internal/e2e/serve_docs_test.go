package e2e_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestThePagesSnippetsAreFromTheirExamples(t *testing.T) {
	unindent := strings.NewReplacer("\t", "").Replace
	for page, files := range map[string][]string{
		"docs/admission.md": {
			"lifecycle/admission/serve_example_test.go", "lifecycle/admission/start_example_test.go", "ensure/operator/certificates_example_test.go",
		},
		"docs/handlers.md":      {"lifecycle/admission/handlers_example_test.go"},
		"docs/keeper.md":        {"lifecycle/keeper/example_test.go"},
		"docs/labels.md":        {"labels/labels_test.go"},
		"docs/leader.md":        {"lifecycle/leader/example_test.go"},
		"docs/lifecycle.md":     {"lifecycle/example_test.go", "internal/e2e/keeper_test.go"},
		"docs/order.md":         {"ensure/bundle/order_example_test.go"},
		"docs/webhookclient.md": {"webhookclient/manual_example_test.go"},
	} {
		var examples strings.Builder
		for _, file := range files {
			examples.WriteString(read(t, repositoryRoot, file))
		}
		blocks := goBlocks(t, page)
		require.NotEmpty(t, blocks, page)
		for _, block := range blocks {
			require.Contains(t, unindent(examples.String()), unindent(block), page)
		}
	}
}
