package bundle

import (
	"sync"

	"github.com/hashicorp/golang-lru/v2/simplelru"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/kubekeep/kubekeep/internal/object"
	"github.com/kubekeep/kubekeep/internal/tree"
)

// recentBytes bounds the encoded size of the objects that a Cluster holds on to.
const recentBytes = 16 << 20

// recent holds members as they were last read, so that a call need read only the
// metadata of those that have not changed. It is safe for concurrent use.
type recent struct {
	mu      sync.Mutex
	objects *simplelru.LRU[object.Ref, sized]
	bytes   int
}

type sized struct {
	object object.Object
	bytes  int
}

func newRecent() *recent {
	r := &recent{}
	r.objects, _ = simplelru.NewLRU(maxObjects, func(_ object.Ref, evicted sized) { r.bytes -= evicted.bytes }) // the size is positive
	return r
}

// get returns an object that must not be changed, or nil.
func (r *recent) get(ref object.Ref) object.Object {
	r.mu.Lock()
	defer r.mu.Unlock()
	found, _ := r.objects.Get(ref)
	return found.object
}

func (r *recent) add(ref object.Ref, obj object.Object) {
	if r.get(ref) == obj {
		return
	}
	added := sized{obj, encodedSize(obj)}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.objects.Remove(ref)
	r.objects.Add(ref, added)
	r.bytes += added.bytes
	for r.bytes > recentBytes {
		r.objects.RemoveOldest()
	}
}

// encodedSize is roughly that of obj as protobuf or JSON.
func encodedSize(obj object.Object) (size int) {
	switch obj := obj.(type) {
	case runtime.Unstructured:
		const perValue = 24
		tree.Walk(obj.UnstructuredContent(), func(tree.Path, any) { size += perValue })
		return size + tree.TextBytes(obj.UnstructuredContent())
	case interface{ Size() int }:
		return obj.Size()
	}
	return 0
}
