package await_test

import (
	"context"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/kubekeep/kubekeep/internal/await"
	"github.com/kubekeep/kubekeep/internal/object"
)

func TestAWaitNeverGoesBackToAVersionBeforeItsRead(t *testing.T) {
	at := func(version string) object.Object {
		return &corev1.Namespace{Name: "a", ResourceVersion: version}
	}
	events := watch.NewRaceFreeFake()
	events.Add(at("9")) // from a cache that lags
	events.Modify(at("11"))
	source := await.Source{
		Watch: func(context.Context) (watch.Interface, error) { return events, nil },
		Read: func(context.Context, []string) (map[string]object.Object, error) {
			return map[string]object.Object{"a": at("10")}, nil
		},
	}
	var checked []string
	untilItChanges := func(live object.Object) (string, error) {
		checked = append(checked, live.GetResourceVersion())
		if live.GetResourceVersion() == "10" {
			return "as it was read", nil
		}
		return "", nil
	}
	require.Empty(t, await.All(t.Context(), source, map[string]await.Pending{"a": {Check: untilItChanges}}))
	require.Equal(t, []string{"10", "11"}, checked)
}
