package keeper

import (
	"slices"

	lru "github.com/hashicorp/golang-lru/v2"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/tools/cache"

	"github.com/kubekeep/kubekeep/internal/bounded"
	"github.com/kubekeep/kubekeep/internal/object"
	"github.com/kubekeep/kubekeep/internal/tree"
)

const (
	rememberedObjects = 4096
	rememberedValues  = 64
)

// handler tells a listener of each change to an object, and of each change that
// undoes a recent one.
type handler struct {
	listener listener
	keyOf    cache.KeyFunc
	// keys are the objects to report; none means all.
	keys sets.Set[string]
	// earlier holds digests of the values that each object's fields had, latest first.
	earlier *lru.Cache[string, []string]
}

func newHandler(l listener, keyOf cache.KeyFunc, keys sets.Set[string]) cache.ResourceEventHandler {
	return &handler{listener: l, keyOf: keyOf, keys: keys, earlier: bounded.NewLRU[string, []string](rememberedObjects)}
}

func (h *handler) OnAdd(obj any, _ bool) { h.onExistence(obj, true) }

func (h *handler) OnDelete(obj any) { h.onExistence(obj, false) }

// onExistence treats existing as one more field, which is always the keeper's.
func (h *handler) onExistence(obj any, exists bool) {
	key, wanted := h.wantedKey(obj)
	if !wanted {
		return
	}
	defer h.listener.changed()
	h.record(key, []tree.Change{{Old: !exists, New: exists}}, relevant)
}

func (h *handler) OnUpdate(old, obj any) {
	key, wanted := h.wantedKey(obj)
	if !wanted {
		return
	}
	defer h.listener.changed()
	before, _ := old.(object.Object)
	after, _ := obj.(object.Object)
	if before == nil || after == nil {
		return
	}
	relevance := relevanceOf(before, after)
	if relevance == irrelevant {
		return
	}
	// The status is left out, as its changes are no fight. What the server sent cannot fail to convert.
	changes, _ := object.Changes(before, after, false)
	h.record(key, changes, relevance)
}

func (h *handler) wantedKey(obj any) (key string, wanted bool) {
	key, err := h.keyOf(obj)
	if err != nil {
		return "", false
	}
	return key, len(h.keys) == 0 || h.keys.Has(key)
}

// record goes field by field, as a rival may also stamp each of its edits with a counter.
func (h *handler) record(key string, changes []tree.Change, r relevance) {
	if len(changes) == 0 {
		return
	}
	earlier, _ := h.earlier.Get(key)
	var values []string
	reverted := false
	for _, change := range changes[:min(len(changes), rememberedValues)] {
		path := change.Path.String()
		if slices.Contains(earlier, tree.Hash([]any{path, change.New})) {
			reverted = true
		}
		values = append(values, tree.Hash([]any{path, change.Old}))
	}
	room := rememberedValues - len(values)
	values = append(values, earlier[:min(len(earlier), room)]...)
	h.earlier.Add(key, values)
	if reverted {
		h.listener.reverted(key, r)
	}
}
