package mirror

import (
	"cmp"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"

	"github.com/kubekeep/kubekeep/internal/object"
)

// store is a Kind as its reflector sees it. Only that one goroutine writes.
type store struct{ kind *Kind }

func keyOf(obj object.Object) types.NamespacedName {
	return types.NamespacedName{Namespace: obj.GetNamespace(), Name: obj.GetName()}
}

func (s store) Add(item any) error { return s.Update(item) }

func (s store) Update(item any) error {
	obj := item.(object.Object)
	old := s.kind.Get(obj.GetNamespace(), obj.GetName())
	entry := s.newEntry(obj, old)
	s.kind.mu.Lock()
	s.remove(old)
	s.insert(entry)
	s.reach(obj, old)
	s.kind.mu.Unlock()
	s.notify(old, entry)
	return nil
}

func (s store) Delete(item any) error {
	obj := item.(object.Object)
	old := s.kind.Get(obj.GetNamespace(), obj.GetName())
	s.kind.mu.Lock()
	s.remove(old)
	s.reach(obj, old)
	s.kind.mu.Unlock()
	s.notify(old, nil)
	return nil
}

func (s store) Replace(items []any, version string) error {
	entries := make([]*Entry, len(items))
	for i, item := range items {
		obj := item.(object.Object)
		entries[i] = s.newEntry(obj, s.kind.Get(obj.GetNamespace(), obj.GetName()))
	}
	s.kind.mu.Lock()
	s.kind.entries = make(map[types.NamespacedName]*Entry, len(entries))
	s.kind.sets = map[string][]*Entry{}
	for _, entry := range entries {
		s.insert(entry)
	}
	s.kind.progress = version
	for set, writes := range s.kind.own {
		for key := range writes {
			s.kind.dropIfShown(set, key)
		}
	}
	s.kind.mu.Unlock()
	s.kind.mirror.missed()
	return nil
}

func (store) Resync() error { return nil }

// reach notes that the watch has shown obj, in place of old if that is not nil.
func (s store) reach(obj object.Object, old *Entry) {
	s.kind.progress = obj.GetResourceVersion()
	s.kind.dropIfShown(obj.GetLabels()[s.kind.from.label], keyOf(obj))
	if old != nil {
		s.kind.dropIfShown(old.Set, keyOf(obj))
	}
}

// position returns where an entry is, or would be, among those of its set.
func (s store) position(entry *Entry) int {
	i, _ := slices.BinarySearchFunc(s.kind.sets[entry.Set], keyOf(entry.Object), func(e *Entry, key types.NamespacedName) int {
		return cmp.Or(cmp.Compare(e.Object.GetNamespace(), key.Namespace), cmp.Compare(e.Object.GetName(), key.Name))
	})
	return i
}

func (s store) insert(entry *Entry) {
	s.kind.sets[entry.Set] = slices.Insert(s.kind.sets[entry.Set], s.position(entry), entry)
	s.kind.entries[keyOf(entry.Object)] = entry
}

func (s store) remove(entry *Entry) {
	if entry == nil {
		return
	}
	i := s.position(entry)
	s.kind.sets[entry.Set] = slices.Delete(s.kind.sets[entry.Set], i, i+1)
	if len(s.kind.sets[entry.Set]) == 0 {
		delete(s.kind.sets, entry.Set)
	}
	delete(s.kind.entries, keyOf(entry.Object))
}

// notify takes a move to another set for a deletion and an addition.
func (s store) notify(old, entry *Entry) {
	sameSet := old != nil && entry != nil && old.Set == entry.Set
	tell := func(set string, event func(cache.ResourceEventHandler)) {
		for _, subscriber := range s.kind.mirror.subscribersOf(set) {
			if subscriber.Label == s.kind.from.label || !sameSet {
				event(subscriber.Handler)
			}
		}
	}
	if sameSet {
		tell(old.Set, func(h cache.ResourceEventHandler) { h.OnUpdate(old.Object, entry.Object) })
		return
	}
	if old != nil {
		tell(old.Set, func(h cache.ResourceEventHandler) { h.OnDelete(old.Object) })
	}
	if entry != nil {
		tell(entry.Set, func(h cache.ResourceEventHandler) { h.OnAdd(entry.Object, false) })
	}
}

func (s store) newEntry(obj object.Object, old *Entry) *Entry {
	if !s.kind.mirror.isOwn(obj) {
		partial := meta.AsPartialObjectMetadata(obj)
		partial.Annotations = maps.Clone(partial.Annotations)
		delete(partial.Annotations, corev1.LastAppliedConfigAnnotation) // it is the whole object again
		obj = partial
	}
	s.kind.mirror.metadata.share(obj)
	entry := &Entry{Object: obj, Set: obj.GetLabels()[s.kind.from.label]}
	if old != nil && sameContent(old.Object, obj) {
		entry.Content = old.Content
	} else {
		entry.Content = &Content{Version: obj.GetResourceVersion()}
	}
	return entry
}

// sameContent reports whether two versions differ only by writes to the status subresource.
func sameContent(a, b object.Object) bool {
	if b.GetDeletionTimestamp() != nil {
		return false
	}
	managersOf := func(obj object.Object) []metav1.ManagedFieldsEntry {
		return slices.DeleteFunc(slices.Clone(obj.GetManagedFields()), func(e metav1.ManagedFieldsEntry) bool { return e.Subresource == "status" })
	}
	before, errBefore := object.Content(a)
	after, errAfter := object.Content(b)
	return errBefore == nil && errAfter == nil && before == after && equality.Semantic.DeepEqual(managersOf(a), managersOf(b))
}
