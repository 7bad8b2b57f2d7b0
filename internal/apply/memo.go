package apply

import (
	lru "github.com/hashicorp/golang-lru/v2"
	"k8s.io/apimachinery/pkg/types"
)

// Memo remembers which versions of which objects need no write. A nil *Memo
// remembers nothing. It is safe for concurrent use.
type Memo struct {
	settled *lru.Cache[memoKey, memoValue]
}

type memoKey struct {
	owner string
	uid   types.UID
}

type memoValue struct{ apiVersion, resourceVersion, hash string }

// NewMemo returns a memo of at most size objects.
func NewMemo(size int) *Memo { return &Memo{NewLRU[memoKey, memoValue](size)} }

// NewLRU returns a cache of a size that is known to be positive.
func NewLRU[K comparable, V any](size int) *lru.Cache[K, V] {
	cache, err := lru.New[K, V](size)
	if err != nil {
		panic(err)
	}
	return cache
}

func memoEntry(b *Body, live Object) (memoKey, memoValue) {
	return memoKey{b.Owner, live.GetUID()}, memoValue{b.GVK.Version, live.GetResourceVersion(), b.hash}
}

func (m *Memo) has(b *Body, live Object) bool {
	if m == nil {
		return false
	}
	key, want := memoEntry(b, live)
	got, ok := m.settled.Get(key)
	return ok && got == want
}

func (m *Memo) add(b *Body, live Object) {
	if m != nil && fromServer(live) {
		m.settled.Add(memoEntry(b, live))
	}
}
