package keeper

import (
	"slices"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/tools/cache"

	"github.com/kubekeep/kubekeep/internal/bounded"
	"github.com/kubekeep/kubekeep/internal/object"
	"github.com/kubekeep/kubekeep/internal/tree"
)

// newHandler reports each change to the objects with these keys, or to all if
// there are none, and each change that undoes a recent one. It goes field by
// field, as a rival may also stamp each of its edits with a counter.
func newHandler(l listener, keyOf cache.KeyFunc, keys sets.Set[string]) cache.ResourceEventHandler {
	const remembered = 64
	// left holds digests of the values that each object's fields last had.
	left := bounded.NewLRU[string, []string](4096)
	see := func(obj any, changes func() []tree.Change) {
		key, err := keyOf(obj)
		if err != nil || len(keys) > 0 && !keys.Has(key) {
			return
		}
		defer l.changed()
		earlier, _ := left.Get(key)
		var now []string
		flipped := false
		for _, change := range changes() {
			path := change.Path.String()
			flipped = flipped || slices.Contains(earlier, tree.Hash([]any{path, change.New}))
			if now = append(now, tree.Hash([]any{path, change.Old})); len(now) == remembered {
				break
			}
		}
		if now != nil {
			left.Add(key, append(now, earlier[:min(len(earlier), remembered-len(now))]...))
		}
		if flipped {
			l.flipped(key)
		}
	}
	exists := func(now bool) func() []tree.Change {
		return func() []tree.Change { return []tree.Change{{Old: !now, New: now}} }
	}
	return cache.ResourceEventHandlerFuncs{
		AddFunc:    func(obj any) { see(obj, exists(true)) },
		UpdateFunc: func(old, obj any) { see(obj, func() []tree.Change { return changesOf(old, obj) }) },
		DeleteFunc: func(obj any) { see(obj, exists(false)) },
	}
}

// changesOf leaves out the status, whose changes are no fight.
func changesOf(old, obj any) []tree.Change {
	before, _ := old.(runtime.Object)
	after, _ := obj.(runtime.Object)
	if before == nil || after == nil {
		return nil
	}
	changes, _ := object.Changes(before, after, false) // what the server sent has a JSON form
	return changes
}
