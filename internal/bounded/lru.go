package bounded

import (
	lru "github.com/hashicorp/golang-lru/v2"
)

// NewLRU returns a cache of a size that is known to be positive.
func NewLRU[K comparable, V any](size int) *lru.Cache[K, V] {
	cache, err := lru.New[K, V](size)
	if err != nil {
		panic(err)
	}
	return cache
}
