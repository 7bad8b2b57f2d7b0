package tree

import (
	"crypto/sha256"
	"encoding/base64"
	"encoding/binary"
	"hash"
	"math"
	"slices"
	"strings"
	"sync"
)

// Hash returns a digest of the tree that does not depend on map order. Digests
// are stored in clusters: changing the encoding costs every object one write.
func Hash(root any) string {
	h := hashers.Get().(*hasher)
	defer hashers.Put(h)
	h.sum.Reset()
	h.value(root)
	h.flush()
	return base64.RawURLEncoding.EncodeToString(h.sum.Sum(h.pending)[:18])
}

// hashers saves a small object more allocation than its whole tree takes.
var hashers = sync.Pool{New: func() any { return &hasher{sum: sha256.New(), pending: make([]byte, 0, hashBuffer)} }}

const hashBuffer = 1024

type hasher struct {
	sum     hash.Hash
	pending []byte
	// members is a stack of those of the maps being hashed.
	members []member
}

type member struct {
	key   string
	value any
}

func (h *hasher) flush() {
	h.sum.Write(h.pending)
	h.pending = h.pending[:0]
}

func (h *hasher) header(tag byte, n uint64) {
	if len(h.pending) > hashBuffer-1-binary.MaxVarintLen64 {
		h.flush()
	}
	h.pending = binary.AppendUvarint(append(h.pending, tag), n)
}

func (h *hasher) text(s string) {
	h.header('s', uint64(len(s)))
	for len(s) > hashBuffer-len(h.pending) {
		n := hashBuffer - len(h.pending)
		h.pending = append(h.pending, s[:n]...)
		s = s[n:]
		h.flush()
	}
	h.pending = append(h.pending, s...)
}

func (h *hasher) value(v any) {
	switch v := v.(type) {
	case map[string]any:
		h.header('m', uint64(len(v)))
		start := len(h.members)
		for key, value := range v {
			h.members = append(h.members, member{key, value})
		}
		members := h.members[start:]
		slices.SortFunc(members, func(a, b member) int { return strings.Compare(a.key, b.key) })
		for _, m := range members {
			h.text(m.key)
			h.value(m.value)
		}
		clear(h.members[start:]) // they may be a Secret's
		h.members = h.members[:start]
	case []any:
		h.header('l', uint64(len(v)))
		for _, item := range v {
			h.value(item)
		}
	case string:
		h.text(v)
	case []byte:
		h.header('b', uint64(len(v)))
		h.flush()
		h.sum.Write(v)
	case int64:
		h.header('i', uint64(v))
	case float64:
		if Equal(int64(v), v) {
			h.value(int64(v))
		} else {
			h.header('d', math.Float64bits(v))
		}
	case bool:
		if v {
			h.header('t', 0)
		} else {
			h.header('f', 0)
		}
	case nil:
		h.header('n', 0)
	default: // a caller's placeholder, whose content must not count
		h.header('?', 0)
	}
}
