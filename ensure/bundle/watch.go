package bundle

import (
	"context"
	"slices"
	"strings"
	"sync"

	lru "github.com/hashicorp/golang-lru/v2"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/kubekeep/kubekeep/internal/bounded"
	"github.com/kubekeep/kubekeep/internal/fingerprint"
	"github.com/kubekeep/kubekeep/internal/mirror"
	"github.com/kubekeep/kubekeep/internal/object"
)

// watchHolder is embedded in Cluster, so that package keeper can reach the watch.
type watchHolder = mirror.Holder

// Watch returns a Cluster on which a call of [Ensure] with nothing to do makes no
// request. It watches each kind that its bundles use, from its first use until ctx
// ends, in the given namespaces or else in all. It holds only the members and parents
// of bundles, which it selects by label.
//
// Any other call reads from the server, and so does every call while a watch is not
// yet open, broken or forbidden. So does one that names other objects than the bundle's
// last call, or adds [Prune]. A call sees the writes of earlier ones on the same
// Cluster. It sees someone else's once the watch has.
func (c *Cluster) Watch(ctx context.Context, namespaces ...string) *Cluster {
	if c.validate() != nil {
		return c // every call on it says why
	}
	return c.watching(mirror.New(ctx, c.api, namespaces, writtenByABundle))
}

// writtenByABundle is false for another tool's ApplySet, which has the same labels.
func writtenByABundle(obj object.Object) bool {
	isParent := strings.HasPrefix(obj.GetAnnotations()[toolingAnnotation], "kubekeep/")
	return isParent || slices.ContainsFunc(obj.GetManagedFields(), func(e metav1.ManagedFieldsEntry) bool {
		return strings.HasPrefix(e.Manager, parentPrefix)
	})
}

// lastCalls knows what each bundle's last call on the server has seen or written,
// which the watch must show before it is trusted again. A nil *lastCalls knows nothing.
type lastCalls struct {
	mu    sync.Mutex
	calls *lru.Cache[ID, *lastCall]
}

// lastCall is never changed once it is stored.
type lastCall struct {
	// unknown means that a call is under way or has failed.
	unknown bool
	// running counts the calls under way.
	running int
	// versions is nil once the watch has caught up with it.
	versions map[identity]string
	// unfinished holds, until then, the tasks that it left running. A watch that lacks one
	// may be behind, and must not be taken to say that it has expired.
	unfinished sets.Set[identity]
	// given is the fingerprint of the members' names. Of any other object the watch may
	// lack a write by an earlier call, and nothing would show it.
	given fingerprint.Sum
	// pruned means that the call left no other members but so many kept ones.
	pruned bool
	kept   int
}

func newLastCalls() *lastCalls { return &lastCalls{calls: bounded.NewLRU[ID, *lastCall](maxBundles)} }

// begin notes a call that goes to the server. It must end with what it left, or with
// nil if that is not known.
func (l *lastCalls) begin(id ID) (end func(*lastCall)) {
	if l == nil {
		return func(*lastCall) {}
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	began := &lastCall{unknown: true, running: 1}
	if last, found := l.calls.Get(id); found {
		began.running += last.running
	}
	l.calls.Add(id, began)
	return func(left *lastCall) {
		l.mu.Lock()
		defer l.mu.Unlock()
		last, found := l.calls.Get(id)
		overlapped := last != began || began.running > 1
		if left == nil || overlapped {
			left = &lastCall{unknown: true}
		}
		if found {
			left.running = max(last.running-1, 0)
		}
		l.calls.Add(id, left)
	}
}

// caughtUp notes that the watch has shown all that last left.
func (l *lastCalls) caughtUp(id ID, last *lastCall) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if current, _ := l.calls.Peek(id); current == last {
		shown := *last
		shown.versions = nil
		shown.unfinished = nil
		l.calls.Add(id, &shown)
	}
}

// covers reports whether the last call has read all that this one must know.
func (c *lastCall) covers(in *install) bool {
	if c == nil {
		return true
	}
	return !c.unknown && (c.pruned || !in.options.prune) && c.given == in.namesFingerprint()
}

// namesFingerprint does not depend on the order of the members.
func (in *install) namesFingerprint() (sum fingerprint.Sum) {
	for _, m := range in.located {
		sum += fingerprint.Sum(0).Text(m.place.Group).Text(m.place.Kind).Text(m.place.Namespace).Text(m.name())
	}
	return sum
}

// shows reports whether live, from the watch, is at least as new as what the call left.
func (c *lastCall) shows(id identity, live object.Object) bool {
	if c == nil || c.versions == nil {
		return true
	}
	return object.AtLeast(live.GetResourceVersion(), c.versions[id])
}

func (c *lastCall) leftRunning(id identity) bool { return c != nil && c.unfinished.Has(id) }

// left returns what a call of Ensure that has succeeded leaves for the watch to show.
func (in *install) left() *lastCall {
	left := &lastCall{versions: make(map[identity]string, len(in.located)+1), given: in.namesFingerprint(), pruned: in.options.prune}
	left.unfinished = sets.New[identity]()
	for _, m := range in.located {
		if m.live != nil {
			left.versions[m.identity()] = m.live.GetResourceVersion()
		}
		if m.isRerunnable() && in.isMember(m) && !m.hasSucceeded() {
			left.unfinished.Insert(m.identity())
		}
	}
	left.versions[in.id.parent()] = in.record.stored.ResourceVersion
	left.kept = len(filter(in.stale.targets, (*member).kept))
	return left
}

// followPlaces starts the watches that the next call will need.
func (in *install) followPlaces(watch *mirror.Mirror) {
	watch.Follow(configMapsIn(in.id.Namespace), idLabel)
	for _, at := range in.record.places {
		watch.Follow(at, memberLabel)
	}
}
