// Package mirror keeps a copy of the objects that carry a label, with one client-go
// reflector for each kind in use. The label's value sorts them into sets.
package mirror

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/tools/cache"

	"github.com/kubekeep/kubekeep/internal/object"
	"github.com/kubekeep/kubekeep/internal/resource"
)

// Mirror is safe for concurrent use. Its goroutines end with its context.
type Mirror struct {
	ctx context.Context
	api resource.API
	// namespaces is empty for all.
	namespaces []string
	// isOwn picks the objects that are held whole.
	isOwn    func(object.Object) bool
	metadata *sharedMetadata

	// reporting keeps an older account of the failures from overtaking a newer one.
	reporting sync.Mutex

	mu          sync.RWMutex
	kinds       map[source]*Kind
	subscribers map[string]map[*Subscriber]struct{}
	// narrowed holds the kinds that the account may follow only by namespace.
	narrowed sets.Set[source]
	// awaited holds kinds that are not served.
	awaited sets.Set[schema.GroupVersionKind]
}

// source is what one reflector follows.
type source struct {
	place resource.Place
	label string
}

// wide returns the source of the same kind in all namespaces.
func (s source) wide() source {
	s.place.Namespace = ""
	return s
}

// New returns a mirror of these namespaces, or of all. Of an object that isOwn does
// not pick it holds only the metadata.
func New(ctx context.Context, api resource.API, namespaces []string, isOwn func(object.Object) bool) *Mirror {
	return &Mirror{
		ctx:         ctx,
		api:         api,
		namespaces:  slices.Clone(namespaces),
		isOwn:       isOwn,
		metadata:    newSharedMetadata(),
		kinds:       map[source]*Kind{},
		subscribers: map[string]map[*Subscriber]struct{}{},
		narrowed:    sets.New[source](),
		awaited:     sets.New[schema.GroupVersionKind](),
	}
}

// Covers reports whether the mirror follows objects in a namespace, or in none if it is empty.
func (m *Mirror) Covers(namespace string) bool {
	return namespace == "" || len(m.namespaces) == 0 || slices.Contains(m.namespaces, namespace)
}

// Subscriber is told what happens to one set. Its functions must not block.
type Subscriber struct {
	// Label is the one whose objects' updates go to Handler. Of those with another
	// label it learns only that they come and go.
	Label   string
	Handler cache.ResourceEventHandler
	// Missed is called when anything may have happened, as after a fresh list.
	Missed func()
	// Connected gets the reason why some kind cannot be followed, or nil.
	Connected func(error)
}

// EverySet subscribes to the objects of all sets. No label has that value.
const EverySet = "*"

// Subscribe tells s of the objects whose label has the value set, until stop is called.
// A failure from before is told at once.
func (m *Mirror) Subscribe(set string, s *Subscriber) (stop func()) {
	m.reporting.Lock()
	defer m.reporting.Unlock()
	if err := m.failures(); err != nil {
		s.Connected(err)
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.subscribers[set] == nil {
		m.subscribers[set] = map[*Subscriber]struct{}{}
	}
	m.subscribers[set][s] = struct{}{}
	return func() {
		m.mu.Lock()
		defer m.mu.Unlock()
		delete(m.subscribers[set], s)
		if len(m.subscribers[set]) == 0 {
			delete(m.subscribers, set)
		}
	}
}

// Done is closed when the mirror ends.
func (m *Mirror) Done() <-chan struct{} { return m.ctx.Done() }

func (m *Mirror) subscribersOf(set string) []*Subscriber {
	m.mu.RLock()
	defer m.mu.RUnlock()
	return slices.AppendSeq(slices.Collect(maps.Keys(m.subscribers[set])), maps.Keys(m.subscribers[EverySet]))
}

func (m *Mirror) allSubscribers() (all []*Subscriber) {
	m.mu.RLock()
	defer m.mu.RUnlock()
	for _, subscribers := range m.subscribers {
		all = slices.AppendSeq(all, maps.Keys(subscribers))
	}
	return all
}

// failures joins the reasons why kinds cannot be followed.
func (m *Mirror) failures() error {
	m.mu.RLock()
	defer m.mu.RUnlock()
	var errs []error
	for _, kind := range m.kinds {
		if err := kind.failure.Load(); err != nil {
			errs = append(errs, *err)
		}
	}
	return errors.Join(errs...)
}

// Holder is embedded by a public type, to give its mirror to this module's other
// packages without exporting it.
type Holder struct{ held *Mirror }

// Hold returns a holder of m.
func Hold(m *Mirror) Holder { return Holder{m} }

func (h Holder) mirror() *Mirror { return h.held }

// Of returns the mirror of a type that embeds a [Holder], or nil.
func Of(holder interface{ mirror() *Mirror }) *Mirror { return holder.mirror() }
