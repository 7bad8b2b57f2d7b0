package manifest_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/kubekeep/kubekeep/ensure/manifest"
)

// namesakes renders objects named "a", each given as "apiVersion/Kind events content".
// The events "-" stand for an ordinary object.
func namesakes(objects ...string) []byte {
	var text strings.Builder
	for _, obj := range objects {
		words := strings.Fields(obj)
		cut := strings.LastIndex(words[0], "/")
		annotations := ""
		if words[1] != "-" {
			annotations = fmt.Sprintf(", annotations: {helm.sh/hook: %q, helm.sh/hook-delete-policy: hook-succeeded}", words[1])
		}
		fmt.Fprintf(&text, "---\n{apiVersion: %s, kind: %s, metadata: {name: a, labels: {k: %s}%s}}\n", words[0][:cut], words[0][cut+1:], words[2], annotations)
	}
	return []byte(text.String())
}

func TestHooksMayShareANameWhereThatHasOneMeaning(t *testing.T) {
	for _, objects := range [][]string{
		{"batch/v1/Job pre-install x", "batch/v1/Job pre-delete z"},
		{"v1/Pod test x", "v1/Pod test z", "v1/Pod - z"},
		{"batch/v1/Job post-install x", "batch/v1/Job pre-upgrade,pre-rollback z", "batch/v1/Job pre-delete x"},
		{"v1/ServiceAccount pre-install x", "v1/ServiceAccount post-upgrade z"},
		{"v1/ServiceAccount pre-install,pre-upgrade x", "v1/ServiceAccount post-install,post-upgrade x"},
		{"v1/Secret pre-install x", "v1/Secret - x"},
		{"v1/Secret pre-install x", "v1/Secret post-install x", "v1/Secret pre-upgrade z"},
	} {
		parsed, err := manifest.Parse("chart.yaml", namesakes(objects...))
		require.NoError(t, err, objects)
		require.Len(t, parsed, len(objects))
	}
}

func TestHooksThatCannotShareANameAreToldWhy(t *testing.T) {
	for want, objects := range map[string][]string{
		`document 1 \(line 2\)$`:          {"v1/Secret pre-install x", "v1/Secret pre-install x"},
		`document 2 \(line 4\)$`:          {"v1/Secret test x", "v1/Secret - x", "v1/Secret - x"},
		`Namespace a is also in [^;]*\)$`: {"v1/Namespace pre-install x", "v1/Namespace - x"},
		"both would run in an install":    {"batch/v1/Job pre-install x", "batch/v1/Job post-install x"},
		"both would run in an upgrade":    {"v1/Pod pre-upgrade x", "v1/Pod - x"},
		"an install would write both":     {"v1/Secret pre-install x", "v1/Secret - z"},
		"an upgrade would write both":     {"v1/Secret pre-install x", "v1/Secret pre-upgrade x", "v1/Secret post-upgrade z"},
		"their apiVersions differ":        {"example.com/v1/Thing pre-install x", "example.com/v2/Thing pre-upgrade x"},
		`the unknown event "post-update"`: {"v1/Secret post-update x", "v1/Secret pre-install x"},
	} {
		_, err := manifest.Parse("chart.yaml", namesakes(objects...))
		require.ErrorContains(t, err, " a is also in chart.yaml: document ", objects)
		require.Regexp(t, want, err.Error())
	}
}
