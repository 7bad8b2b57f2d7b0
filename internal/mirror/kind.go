package mirror

import (
	"sort"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/kubekeep/kubekeep/internal/fingerprint"
	"github.com/kubekeep/kubekeep/internal/object"
)

// Kind is the copy of one kind, in one namespace or in all.
type Kind struct {
	mirror *Mirror
	from   source
	// current is set while a watch is open.
	current atomic.Bool
	// wanted is set by a use since the last request, whose answer may be older than the kind's CRD.
	wanted  atomic.Bool
	failure atomic.Pointer[error]

	mu      sync.RWMutex
	entries map[types.NamespacedName]*Entry
	// sets holds each set's entries, by namespace and name.
	sets map[string][]*Entry
	// progress is the resourceVersion that the copy has reached.
	progress string
	// own holds, for each set, the writes that are ahead of that.
	own map[string]map[types.NamespacedName]ownWrite
}

// Entry is one version of an object, which must not be changed.
type Entry struct {
	Object object.Object
	// Set is the value of its label.
	Set string
	// Content is shared with the versions that differ only in their status.
	Content *Content
	// Ready is for the mirror's user to set, once it has found this version ready.
	Ready atomic.Bool
}

// Content stands for an object apart from its status.
type Content struct {
	// Version is the resourceVersion at which it was first seen.
	Version string
	// Verdict is for the mirror's user to set.
	Verdict atomic.Pointer[Verdict]
}

// Verdict says that the object needs no write for what has this fingerprint.
type Verdict struct {
	Given fingerprint.Sum
	// Expires is zero if it never does.
	Expires time.Time
}

// Get returns the entry of an object, or nil.
func (k *Kind) Get(namespace, name string) *Entry {
	k.mu.RLock()
	defer k.mu.RUnlock()
	return k.entries[types.NamespacedName{Namespace: namespace, Name: name}]
}

// Count returns how many objects a set has in a namespace.
func (k *Kind) Count(set, namespace string) int {
	k.mu.RLock()
	defer k.mu.RUnlock()
	return len(k.entriesIn(set, namespace))
}

// List returns them, by name.
func (k *Kind) List(set, namespace string) (objects []object.Object) {
	k.mu.RLock()
	defer k.mu.RUnlock()
	for _, entry := range k.entriesIn(set, namespace) {
		objects = append(objects, entry.Object)
	}
	return objects
}

func (k *Kind) entriesIn(set, namespace string) []*Entry {
	entries := k.sets[set]
	first := sort.Search(len(entries), func(i int) bool { return entries[i].Object.GetNamespace() >= namespace })
	end := sort.Search(len(entries), func(i int) bool { return entries[i].Object.GetNamespace() > namespace })
	return entries[first:end]
}
