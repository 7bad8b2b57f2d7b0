package mirror

import (
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"

	"github.com/kubekeep/kubekeep/internal/object"
	"github.com/kubekeep/kubekeep/internal/tree"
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
	s.kind.mu.Unlock()
	s.notify(old, entry)
	return nil
}

func (s store) Delete(item any) error {
	obj := item.(object.Object)
	old := s.kind.Get(obj.GetNamespace(), obj.GetName())
	s.kind.mu.Lock()
	s.remove(old)
	s.kind.mu.Unlock()
	s.notify(old, nil)
	return nil
}

func (s store) Replace(items []any, _ string) error {
	entries := make([]*Entry, len(items))
	for i, item := range items {
		obj := item.(object.Object)
		entries[i] = s.newEntry(obj, s.kind.Get(obj.GetNamespace(), obj.GetName()))
	}
	s.kind.mu.Lock()
	s.kind.entries = make(map[types.NamespacedName]*Entry, len(entries))
	s.kind.names = map[group][]string{}
	for _, entry := range entries {
		s.insert(entry)
	}
	s.kind.mu.Unlock()
	s.kind.missed()
	return nil
}

func (store) Resync() error { return nil }

func (s store) insert(entry *Entry) {
	key := keyOf(entry.Object)
	in := group{entry.Set, key.Namespace}
	i, _ := slices.BinarySearch(s.kind.names[in], key.Name)
	s.kind.names[in] = slices.Insert(s.kind.names[in], i, key.Name)
	s.kind.entries[key] = entry
}

func (s store) remove(entry *Entry) {
	if entry == nil {
		return
	}
	key := keyOf(entry.Object)
	in := group{entry.Set, key.Namespace}
	i, _ := slices.BinarySearch(s.kind.names[in], key.Name)
	s.kind.names[in] = slices.Delete(s.kind.names[in], i, i+1)
	if len(s.kind.names[in]) == 0 {
		delete(s.kind.names, in)
	}
	delete(s.kind.entries, key)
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
	if a.GetUID() != b.GetUID() || a.GetGeneration() != b.GetGeneration() || b.GetDeletionTimestamp() != nil {
		return false
	}
	managersOf := func(obj object.Object) []metav1.ManagedFieldsEntry {
		return slices.DeleteFunc(slices.Clone(obj.GetManagedFields()), func(e metav1.ManagedFieldsEntry) bool { return e.Subresource == "status" })
	}
	before, errBefore := tree.Observed(a)
	after, errAfter := tree.Observed(b)
	return errBefore == nil && errAfter == nil && tree.Equal(before, after) && equality.Semantic.DeepEqual(managersOf(a), managersOf(b))
}
