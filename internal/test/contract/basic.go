package contract

import (
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/kubekeep/kubekeep/ensure"
	"github.com/kubekeep/kubekeep/labels"
)

// Basic is the part that stock fakes pass with no set-up.
func Basic[L runtime.Object](t *testing.T, client func(*testing.T) ensure.ListClient[*corev1.ConfigMap, L]) {
	t.Run("create, unchanged, update, drop a field, repair", func(t *testing.T) {
		c := client(t)
		desired := ConfigMap("settings", "a", "1", "b", "2")
		untouched := desired.DeepCopy()
		require.Equal(t, desired.Data, Must(t, c, desired, ensure.Created).Object.Data)
		require.Equal(t, untouched, desired)
		Must(t, c, desired, ensure.Unchanged)

		Edit(t, c, "settings", func(cm *corev1.ConfigMap) { cm.Data["theirs"] = "x" })
		Must(t, c, desired, ensure.Unchanged)
		require.Equal(t, []string{"data.a", "data.b"}, Must(t, c, ConfigMap("settings", "a", "3"), ensure.Updated).Changed)
		require.Equal(t, map[string]string{"a": "3", "theirs": "x"}, Read(t, c, "settings").Data)

		Edit(t, c, "settings", func(cm *corev1.ConfigMap) { cm.Data["a"] = "drift" })
		require.Equal(t, "3", Must(t, c, ConfigMap("settings", "a", "3"), ensure.Updated).Object.Data["a"])
		Must(t, c, ConfigMap("settings", "a", "3"), ensure.Unchanged)
	})
	t.Run("cleanup undoes only a create", func(t *testing.T) {
		c := client(t)
		_, created, err := ensure.Ensure(t.Context(), c, Owner, ConfigMap("a", "k", "1"))
		require.NoError(t, err)
		_, updated, err := ensure.Ensure(t.Context(), c, Owner, ConfigMap("a", "k", "2"))
		require.NoError(t, err)
		require.NoError(t, updated())
		Read(t, c, "a")
		require.NoError(t, created())
		Absent(t, c, "a")
		Must(t, c, ConfigMap("a"), ensure.Created)
		require.NoError(t, created())
		Read(t, c, "a")
	})
	t.Run("CreateOnly", func(t *testing.T) {
		c := client(t)
		Must(t, c, ConfigMap("a", "k", "1"), ensure.Created, ensure.CreateOnly())
		require.Equal(t, "1", Must(t, c, ConfigMap("a", "k", "2"), ensure.Exists, ensure.CreateOnly()).Object.Data["k"])
	})
	t.Run("a dry run stores nothing", func(t *testing.T) {
		c := client(t)
		Must(t, c, ConfigMap("a", "k", "1"), ensure.Created, ensure.DryRun())
		Must(t, c, ConfigMap("a", "k", "1"), ensure.Created, ensure.DryRun(), ensure.CreateOnly())
		Absent(t, c, "a")
		Must(t, c, ConfigMap("a", "k", "1"), ensure.Created)
		require.Equal(t, []string{"data.k"}, Must(t, c, ConfigMap("a", "k", "2"), ensure.Updated, ensure.DryRun()).Changed)
		require.Equal(t, "1", Read(t, c, "a").Data["k"])
	})
	t.Run("Delete and DeleteAll", func(t *testing.T) {
		c := client(t)
		for name, app := range map[string]string{"a": "shop", "b": "shop", "c": "till"} {
			Must(t, c, &corev1.ConfigMap{Name: name, Labels: labels.ForApp(app)}, ensure.Created)
		}
		count, err := ensure.DeleteAll(t.Context(), c, labels.SelectorForApp("shop"), ensure.WaitGone())
		require.NoError(t, err)
		require.Equal(t, 2, count)
		Absent(t, c, "a")
		Read(t, c, "c")
		for range 2 {
			require.NoError(t, ensure.Delete(t.Context(), c, "c", ensure.WaitGone()))
			Absent(t, c, "c")
		}
	})
}
