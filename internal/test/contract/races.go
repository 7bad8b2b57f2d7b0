package contract

import (
	"context"
	"fmt"
	"io"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/kubekeep/kubekeep/ensure"
)

// staleCache returns a cached client, and the store that a test fills by hand.
func staleCache(b Backend, c *Spy[*corev1.ConfigMap]) (ensure.Client[*corev1.ConfigMap], cache.Indexer) {
	store := cache.NewIndexer(cache.MetaNamespaceKeyFunc, nil)
	return ensure.Cached(c, corelisters.NewConfigMapLister(store).ConfigMaps(b.Namespace)), store
}

func oneWinner(option ensure.Option) func(*testing.T, Backend) {
	return func(t *testing.T, b Backend) {
		c := b.Secrets()
		results := make([]ensure.Result[*corev1.Secret], 32)
		var callers sync.WaitGroup
		for i := range results {
			callers.Go(func() {
				var err error
				results[i], _, err = Ensure(t.Context(), c, Owner, Secret("s", "password", fmt.Sprint("guess", i)), option)
				assert.NoError(t, err)
			})
		}
		callers.Wait()
		created := 0
		stored := Read(t, c, "s")
		for _, result := range results {
			require.Equal(t, stored.Data, result.Object.Data)
			if result.Action == ensure.Created {
				created++
			}
		}
		require.Equal(t, 1, created)
	}
}

// Races tests other writers, lost replies and stale caches.
func Races() map[string]func(*testing.T, Backend) {
	return map[string]func(*testing.T, Backend){
		"32 callers with CreateOnly have one winner": oneWinner(ensure.CreateOnly()),
		"32 callers that apply have one winner":      oneWinner(ensure.Initial("data.password")),
		"a create that loses is not Created": func(t *testing.T, b Backend) {
			c := b.ConfigMaps()
			c.Once(func(write func() error) error {
				_, err := c.Create(t.Context(), ConfigMap("a", "theirs", "x"), metav1.CreateOptions{FieldManager: "someone-else"})
				require.NoError(t, err)
				return write()
			})
			result, cleanup, err := Ensure(t.Context(), c, Owner, ConfigMap("a", "k", "v"))
			require.NoError(t, err)
			require.Equal(t, ensure.Updated, result.Action)
			require.NoError(t, cleanup())
			require.Len(t, Read(t, c, "a").Data, 2)
		},
		"an object deleted or replaced before the update": func(t *testing.T, b Backend) {
			c := b.ConfigMaps()
			Must(t, c, ConfigMap("a", "k", "1"), ensure.Created)
			c.Once(func(write func() error) error {
				require.NoError(t, Delete(t.Context(), c, "a"))
				return write()
			})
			Must(t, c, ConfigMap("a", "k", "2"), ensure.Created)
			var theirs *corev1.ConfigMap
			c.Once(func(write func() error) error {
				require.NoError(t, Delete(t.Context(), c, "a"))
				theirs = Must(t, c, ConfigMap("a", "k", "3"), ensure.Created).Object
				return write()
			})
			result := Must(t, c, ConfigMap("a", "k", "4"), ensure.Updated, ensure.RecreateIfImmutable())
			require.Equal(t, theirs.UID, result.Object.UID)
		},
		"cleanup spares a successor": func(t *testing.T, b Backend) {
			c := b.ConfigMaps()
			_, cleanup, err := Ensure(t.Context(), c, Owner, ConfigMap("a"))
			require.NoError(t, err)
			require.NoError(t, Delete(t.Context(), c, "a"))
			successor := Must(t, c, ConfigMap("a"), ensure.Created).Object
			require.NoError(t, cleanup())
			require.NoError(t, Delete(t.Context(), c, "a", ensure.IfUID("another")))
			require.Equal(t, successor.UID, Read(t, c, "a").UID)
		},
		"cleanup works after cancellation, after a failure, and concurrently": func(t *testing.T, b Backend) {
			c := b.ConfigMaps()
			ctx, cancel := context.WithCancel(t.Context())
			_, cleanup, err := Ensure(ctx, c, Owner, ConfigMap("a"))
			require.NoError(t, err)
			cancel()
			c.Once(func(func() error) error { return io.ErrUnexpectedEOF })
			require.ErrorIs(t, cleanup(), io.ErrUnexpectedEOF)
			var callers sync.WaitGroup
			for range 8 {
				callers.Go(func() { assert.NoError(t, cleanup()) })
			}
			callers.Wait()
			Absent(t, c, "a")
		},
		"a lost reply converges, and cleanup deletes nothing": func(t *testing.T, b Backend) {
			c := b.ConfigMaps()
			c.Once(func(write func() error) error {
				require.NoError(t, write())
				return io.ErrUnexpectedEOF
			})
			result, cleanup, err := Ensure(t.Context(), c, Owner, ConfigMap("a", "k", "v"))
			require.NoError(t, err)
			require.Equal(t, ensure.Unchanged, result.Action)
			require.NoError(t, cleanup())
			Read(t, c, "a")
		},
		"a stale lister that says absent": func(t *testing.T, b Backend) {
			c := b.ConfigMaps()
			Must(t, c, ConfigMap("a", "k", "v"), ensure.Created)
			cached, _ := staleCache(b, c)
			result, cleanup, err := Ensure(t.Context(), cached, Owner, ConfigMap("a", "k", "v"))
			require.NoError(t, err)
			require.Equal(t, ensure.Unchanged, result.Action)
			require.NoError(t, cleanup())
			Read(t, c, "a")
		},
		"Cached makes no request while nothing changes": func(t *testing.T, b Backend) {
			c := b.ConfigMaps()
			desired := ConfigMap("a", "k", "v")
			desired.BinaryData = map[string][]byte{"b": {1}}
			cached, store := staleCache(b, c)
			require.NoError(t, store.Add(Must(t, cached, desired, ensure.Created).Object))
			for range 3 {
				Must(t, cached, desired, ensure.Unchanged).Object.Data["k"] = "the caller's copy"
			}
			require.Equal(t, [2]int32{1, 1}, [2]int32{c.Reads.Load(), c.Writes.Load()})
			desired.BinaryData["b"][0] = 2
			Must(t, cached, desired, ensure.Updated)
			require.NoError(t, store.Add(Edit(t, c, "a", func(cm *corev1.ConfigMap) { cm.Data["k"] = "drift" })))
			Must(t, cached, desired, ensure.Updated)
		},
		"Cached over an informer that strips managedFields": func(t *testing.T, b Backend) {
			c := b.ConfigMaps()
			stripped := func() ensure.Client[*corev1.ConfigMap] {
				cached, store := staleCache(b, c)
				live := Read(t, c, "a")
				live.ManagedFields = nil
				require.NoError(t, store.Add(live))
				return cached
			}
			_, err := c.Create(t.Context(), ConfigMap("a", "k", "v", "old", "x"), metav1.CreateOptions{FieldManager: "v1"})
			require.NoError(t, err)
			Must(t, c, ConfigMap("a", "k", "v"), ensure.Updated)
			require.Equal(t, []string{"data.old"}, Must(t, stripped(), ConfigMap("a", "k", "v"), ensure.Updated, ensure.TakeOver("v1")).Changed)

			cached := stripped()
			c.Writes.Store(0)
			Must(t, struct {
				ensure.Client[*corev1.ConfigMap]
			}{cached}, ConfigMap("a", "k", "v"), ensure.Unchanged)
			Must(t, cached, ConfigMap("a", "k", "v"), ensure.Unchanged)
			c.Reads.Store(0)
			Must(t, cached, ConfigMap("a", "k", "v"), ensure.Unchanged)
			require.Equal(t, [2]int32{0, 0}, [2]int32{c.Reads.Load(), c.Writes.Load()})
		},
		"Cached reads its own writes": func(t *testing.T, b Backend) {
			cached, store := staleCache(b, b.ConfigMaps())
			require.NoError(t, store.Add(Must(t, cached, ConfigMap("a", "k", "1"), ensure.Created).Object))
			Must(t, cached, ConfigMap("a", "k", "2"), ensure.Updated)
			Must(t, cached, ConfigMap("a", "k", "1"), ensure.Updated)
			require.NoError(t, Delete(t.Context(), cached, "a"))
			Must(t, cached, ConfigMap("a", "k", "1"), ensure.Created)
		},
	}
}
