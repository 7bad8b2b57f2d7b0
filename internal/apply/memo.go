package apply

import (
	lru "github.com/hashicorp/golang-lru/v2"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kubekeep/kubekeep/internal/kinds"
)

// Memo remembers which versions of which objects need no write. A nil *Memo
// remembers nothing. It is safe for concurrent use.
type Memo struct {
	settled *lru.Cache[memoKey, memoValue]
}

type memoKey struct {
	owner string
	ref   Ref
}

type memoValue struct {
	uid                   types.UID
	resourceVersion, hash string
}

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
	return memoKey{b.Owner, b.Ref}, memoValue{live.GetUID(), live.GetResourceVersion(), b.hash}
}

// Expects reports whether the object needed no write for this body when last
// seen. Its metadata is then likely to be all that [Memo.Has] needs.
func (m *Memo) Expects(b *Body) bool {
	last, ok := m.settled.Peek(memoKey{b.Owner, b.Ref})
	return ok && last.hash == b.hash
}

// Has reports whether this very version of the object needs no write for b.
func (m *Memo) Has(b *Body, live Object) bool {
	if m == nil {
		return false
	}
	key, want := memoEntry(b, live)
	got, ok := m.settled.Get(key)
	return ok && got == want
}

func (m *Memo) add(b *Body, live Object) {
	if m == nil || !fromServer(live) {
		return
	}
	// A bundle awaits its CRDs, but cannot see the status of one that a verdict settles.
	if b.GVK.GroupKind() == kinds.CRD {
		if pending, err := Readiness(live, b.GVK); pending != "" || err != nil {
			return
		}
	}
	m.settled.Add(memoEntry(b, live))
}
