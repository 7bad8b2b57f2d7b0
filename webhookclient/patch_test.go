package webhookclient_test

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"runtime"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
	jsonpatch "gopkg.in/evanphx/json-patch.v4"

	"github.com/kubekeep/kubekeep/internal/test/hooktest"
	"github.com/kubekeep/kubekeep/webhookclient"
)

func patchOf(operations []string) string { return "[" + strings.Join(operations, ",") + "]" }

// patcher returns a function that has a webhook answer a review of object with the operations.
func patcher(t *testing.T) func(object string, operations []string) *webhookclient.Response {
	var members atomic.Value
	_, c := serve(t, func(w http.ResponseWriter, r *http.Request) { hooktest.Reply(members.Load().(string))(w, r) })
	m := newManager(t)
	return func(object string, operations []string) *webhookclient.Response {
		members.Store(allowed + patch(patchOf(operations)) + `,"patchType":"JSONPatch"`)
		given := request()
		given.Object.Raw = []byte(object)
		response, err := m.Admit(t.Context(), c, given)
		require.NoError(t, err)
		return response
	}
}

func TestAThousandCopiesTakeMemoryInProportion(t *testing.T) {
	object := `{"spec":{"n0":"small","large":"` + strings.Repeat("x", 100_000) + `"}}`
	review := patcher(t)
	for name, test := range map[string]struct {
		paths func(i int) (from, to string)
		want  error
	}{
		"of a small value":   {paths: func(i int) (string, string) { return "/spec/n0", fmt.Sprint("/spec/n", i+1) }},
		"each of the last":   {paths: func(i int) (string, string) { return fmt.Sprint("/spec/n", i), fmt.Sprint("/spec/n", i+1) }},
		"of a large value":   {func(i int) (string, string) { return "/spec/large", fmt.Sprint("/n", i) }, webhookclient.ErrResponseTooLarge},
		"onto the same path": {func(int) (string, string) { return "/spec/large", "/other" }, webhookclient.ErrResponseTooLarge},
	} {
		t.Run(name, func(t *testing.T) {
			var operations []string
			for i := range 1000 {
				from, to := test.paths(i)
				operations = append(operations, fmt.Sprintf(`{"op":"copy","from":%q,"path":%q}`, from, to))
			}
			response := review(object, operations)
			var before, after runtime.MemStats
			runtime.ReadMemStats(&before)
			_, err := response.PatchedObject()
			runtime.ReadMemStats(&after)
			allocated := after.TotalAlloc - before.TotalAlloc
			t.Logf("allocated %d KB", allocated/1000)
			// The race detector defeats encoding/json's pools, which adds about 10 KB an operation.
			oneObjectEach := uint64(len(operations) * len(object))
			require.Less(t, allocated, oneObjectEach/5)
			require.ErrorIs(t, err, test.want)
		})
	}
}

func TestCopiesAreCountedWhereverTheValueHasMoved(t *testing.T) {
	object := `{"list":[0,1],"a/b":{"large":"` + strings.Repeat("x", 100_000) + `"}}`
	operations := []string{
		`{"op":"move","from":"/a~1b","path":"/list/-1"}`,
		`{"op":"add","path":"/list/0","value":2}`,
		`{"op":"remove","path":"/list/1"}`,
		`{"op":"replace","path":"/list/0","value":3}`,
	}
	copies := slices.Repeat([]string{`{"op":"copy","from":"/list/2/large","path":"/other"}`}, 200)
	_, err := patcher(t)(object, append(operations, copies...)).PatchedObject()
	require.ErrorIs(t, err, webhookclient.ErrResponseTooLarge)
}

func TestCountingCopiesRefusesNoPatchThatFits(t *testing.T) {
	const object = `{"a":{"a":[1,{"a":2}],"b":null},"b":[[],{"b":3}],"c/d":{}}`
	random := rand.New(rand.NewPCG(1, 2))
	pick := func(choices ...string) string { return choices[random.IntN(len(choices))] }
	path := func() (p string) {
		for range random.IntN(4) {
			p += pick("/a", "/a", "/b", "/b", "/c~1d", "/0", "/1", "/-1", "/-")
		}
		return p
	}
	// The library panics on some patches, which do not fit either.
	apply := func(operations []string) []byte {
		defer func() { _ = recover() }()
		decoded, err := jsonpatch.DecodePatch([]byte(patchOf(operations)))
		require.NoError(t, err)
		patched, _ := decoded.Apply([]byte(object))
		return patched
	}
	review := patcher(t)
	for range 200 {
		operations := []string{`{"op":"copy","from":"/a","path":"/e"}`}
		for len(operations) < 10 {
			next := fmt.Sprintf(`{"op":%q,"from":%q,"path":%q,"value":%s}`,
				pick("copy", "copy", "move", "add", "remove", "replace", "test"), path(), path(), pick(`{"a":[]}`, `[{}]`, "1", "null"))
			if apply(append(operations, next)) != nil {
				operations = append(operations, next)
			}
		}
		patched, err := review(object, operations).PatchedObject()
		require.NoError(t, err, patchOf(operations))
		require.Equal(t, apply(operations), patched)
	}
}

// A decoder reads each invalid byte as U+FFFD, so the two spell one key.
func TestCopiesAreCountedUnderAKeyThatIsNotUTF8(t *testing.T) {
	object := "{\"\xff\":\"" + strings.Repeat("x", 100_000) + `"}`
	copies := slices.Repeat([]string{`{"op":"copy","from":"/\ufffd","path":"/other"}`}, 200)
	_, err := patcher(t)(object, copies).PatchedObject()
	require.ErrorIs(t, err, webhookclient.ErrResponseTooLarge)
}
