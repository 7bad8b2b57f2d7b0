package contract

import (
	"testing"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kubekeep/kubekeep/ensure"
	"github.com/kubekeep/kubekeep/internal/object"
	"github.com/kubekeep/kubekeep/internal/tree"
)

// ApplyAs is another manager's forced server-side apply.
func (b Backend) ApplyAs(t testing.TB, manager string, obj ensure.Object) {
	t.Helper()
	gvk, err := object.KindOf(obj)
	require.NoError(t, err)
	u, err := object.Unstructured(obj, gvk)
	require.NoError(t, err)
	data, err := tree.Encode(u.Object)
	require.NoError(t, err)
	_, err = b.Resource(t, obj).Patch(t.Context(), obj.GetName(), types.ApplyPatchType, data, metav1.PatchOptions{FieldManager: manager, Force: new(true)})
	require.NoError(t, err)
}

// TakeOvers tests whose fields ensure.TakeOver inherits, and when.
func TakeOvers() map[string]func(*testing.T, Backend) {
	takeOver := ensure.TakeOver("manager")
	// laterFieldStays also changes the body, as a write must not take the field either.
	laterFieldStays := func(t *testing.T, b Backend) {
		c := b.ConfigMaps()
		Quiet(t, c, ConfigMap("a", "k", "1"), takeOver)
		b.ApplyAs(t, "manager", ConfigMap("a", "later", "x"))
		Quiet(t, c, ConfigMap("a", "k", "1"), takeOver)
		live := Must(t, c, ConfigMap("a", "k", "2"), ensure.Updated, takeOver).Object
		require.Equal(t, map[string]string{"k": "2", "later": "x"}, live.Data)
		Quiet(t, c, ConfigMap("a", "k", "2"), takeOver)
	}
	return map[string]func(*testing.T, Backend){
		"added after earlier calls, it acts once": func(t *testing.T, b Backend) {
			c := b.ConfigMaps()
			_, err := c.Create(t.Context(), ConfigMap("a", "k", "1", "created", "x"), metav1.CreateOptions{FieldManager: "manager"})
			require.NoError(t, err)
			b.ApplyAs(t, "manager", ConfigMap("a", "applied", "x"))
			require.Len(t, Must(t, c, ConfigMap("a", "k", "1"), ensure.Updated).Object.Data, 3)
			require.Equal(t, []string{"data.applied", "data.created"}, Must(t, c, ConfigMap("a", "k", "1"), ensure.Updated, takeOver).Changed)
			laterFieldStays(t, b)
		},
		"added when there is nothing to take, it has acted all the same": func(t *testing.T, b Backend) {
			c := b.ConfigMaps()
			before := Must(t, c, ConfigMap("a", "k", "1"), ensure.Created).Object
			Must(t, c, ConfigMap("a", "k", "1"), ensure.Unchanged, takeOver, ensure.DryRun())
			require.Equal(t, before, Read(t, c, "a"))
			Must(t, c, ConfigMap("a", "k", "1"), ensure.Unchanged, takeOver)
			laterFieldStays(t, b)
		},
		"it has acted on an object that it created": func(t *testing.T, b Backend) {
			Must(t, b.ConfigMaps(), ConfigMap("a", "k", "1"), ensure.Created, takeOver)
			laterFieldStays(t, b)
		},
		"it acts once for each manager": func(t *testing.T, b Backend) {
			c := b.ConfigMaps()
			Must(t, c, ConfigMap("a", "k", "1"), ensure.Created, takeOver)
			b.ApplyAs(t, "manager", ConfigMap("a", "later", "x"))
			b.ApplyAs(t, "second", ConfigMap("a", "old", "x"))
			require.Equal(t, []string{"data.old"}, Must(t, c, ConfigMap("a", "k", "1"), ensure.Updated, takeOver, ensure.TakeOver("second")).Changed)
			Quiet(t, c, ConfigMap("a", "k", "1"), takeOver, ensure.TakeOver("second"))
		},
		"without the option, an object that was taken over needs no write": func(t *testing.T, b Backend) {
			b.ApplyAs(t, "manager", ConfigMap("a", "old", "x"))
			Must(t, b.ConfigMaps(), ConfigMap("a", "k", "1"), ensure.Updated, takeOver)
			Quiet(t, b.ConfigMaps(), ConfigMap("a", "k", "1"))
			Must(t, b.Secrets(), Secret("s", "k", "1"), ensure.Created, takeOver)
			Quiet(t, b.Secrets(), Secret("s", "k", "1"))
		},
		"a key that older code of the same owner applied as stringData goes": func(t *testing.T, b Backend) {
			b.ApplyAs(t, Owner, Secret("s", "k", "1", "old", "x"))
			require.Equal(t, []string{"data.old"}, Must(t, b.Secrets(), Secret("s", "k", "1"), ensure.Updated).Changed)
			Quiet(t, b.Secrets(), Secret("s", "k", "1"))
		},
		"a key that was applied as stringData goes, unless someone else has set it": func(t *testing.T, b Backend) {
			c := b.Secrets()
			b.ApplyAs(t, "manager", Secret("s", "k", "1", "old", "x", "shared", "x"))
			b.ApplyAs(t, "someone-else", Parse(t, "{apiVersion: v1, kind: Secret, metadata: {name: s}, data: {shared: eQ==}}"))
			live := Must(t, c, Secret("s", "k", "1"), ensure.Updated, takeOver).Object
			require.Equal(t, map[string][]byte{"k": []byte("1"), "shared": []byte("y")}, live.Data)
			Quiet(t, c, Secret("s", "k", "1"), takeOver)
		},
	}
}
