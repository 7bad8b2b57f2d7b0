package mirror

import (
	"context"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kubekeep/kubekeep/internal/object"
	"github.com/kubekeep/kubekeep/internal/resource"
)

// ownWrite is a write of the mirror's user, which counts until the watch has shown it.
type ownWrite struct {
	// version is the one that was written, or deleted if entry is nil.
	version string
	entry   *Entry
}

// Noting returns a client whose writes to a set's objects show in [Mirror.Members] at once.
func (m *Mirror) Noting(c resource.Client, at resource.Place, label, set string) resource.Client {
	return notingClient{c, m, source{at, label}, set}
}

type notingClient struct {
	resource.Client
	mirror *Mirror
	from   source
	set    string
}

func (c notingClient) Create(ctx context.Context, data []byte, opts metav1.CreateOptions) (object.Object, error) {
	obj, err := c.Client.Create(ctx, data, opts)
	c.wrote(obj, opts.DryRun)
	return obj, err
}

func (c notingClient) Update(ctx context.Context, name string, data []byte, opts metav1.UpdateOptions) (object.Object, error) {
	obj, err := c.Client.Update(ctx, name, data, opts)
	c.wrote(obj, opts.DryRun)
	return obj, err
}

func (c notingClient) Patch(ctx context.Context, name string, pt types.PatchType, data []byte, opts metav1.PatchOptions) (object.Object, error) {
	obj, err := c.Client.Patch(ctx, name, pt, data, opts)
	c.wrote(obj, opts.DryRun)
	return obj, err
}

func (c notingClient) Delete(ctx context.Context, name string, opts metav1.DeleteOptions) error {
	err := c.Client.Delete(ctx, name, opts)
	pinned := opts.Preconditions != nil && opts.Preconditions.ResourceVersion != nil
	if err == nil && pinned && len(opts.DryRun) == 0 {
		c.note(name, ownWrite{version: *opts.Preconditions.ResourceVersion})
	}
	return err
}

func (c notingClient) wrote(obj object.Object, dryRun []string) {
	if obj == nil || len(dryRun) > 0 || obj.GetLabels()[c.from.label] != c.set {
		return
	}
	// An awaited kind counts as having no objects, which would hide this one from a prune.
	c.mirror.endAwait(c.from.place.GroupVersionKind)
	version := obj.GetResourceVersion()
	c.note(obj.GetName(), ownWrite{version, &Entry{Object: obj, Set: c.set, Content: &Content{Version: version}}})
}

// note tells the copy of the namespace and that of all, whichever there are.
func (c notingClient) note(name string, write ownWrite) {
	if ordered := object.AtLeast(write.version, write.version); !ordered {
		return
	}
	key := types.NamespacedName{Namespace: c.from.place.Namespace, Name: name}
	c.mirror.mu.RLock()
	defer c.mirror.mu.RUnlock()
	for _, from := range []source{c.from, c.from.wide()} {
		if kind := c.mirror.kinds[from]; kind != nil {
			kind.noteWrite(c.set, key, write)
		}
	}
}

func (k *Kind) noteWrite(set string, key types.NamespacedName, write ownWrite) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.own[set] == nil {
		k.own[set] = map[types.NamespacedName]ownWrite{}
	}
	k.own[set][key] = write
	k.dropIfShown(set, key)
}

// dropIfShown needs k.mu to be held.
func (k *Kind) dropIfShown(set string, key types.NamespacedName) {
	write, noted := k.own[set][key]
	if !noted || !object.AtLeast(k.progress, write.version) {
		return
	}
	if stored := k.entries[key]; write.entry == nil && stored != nil && stored.Object.GetResourceVersion() == write.version {
		return
	}
	delete(k.own[set], key)
	if len(k.own[set]) == 0 {
		delete(k.own, set)
	}
}

// forgetWrites comes before a list, which will show them.
func (k *Kind) forgetWrites() {
	k.mu.Lock()
	defer k.mu.Unlock()
	clear(k.own)
}

// Members returns a set's objects of one kind, with the writes that were noted, and
// whether they are being kept current. They are those of all namespaces if the mirror
// follows all, and otherwise of the given ones.
func (m *Mirror) Members(at resource.Place, namespaces []string, label, set string) (entries []*Entry, current bool) {
	current = true
	for _, at.Namespace = range namespaces {
		kind := m.Follow(at, label)
		switch {
		case kind == nil:
			current = false
		case kind.from.place.Namespace == "":
			return kind.appendMembers(nil, set), true
		default:
			entries = kind.appendMembers(entries, set)
		}
	}
	return entries, current
}

func (k *Kind) appendMembers(entries []*Entry, set string) []*Entry {
	k.mu.RLock()
	defer k.mu.RUnlock()
	own := k.own[set]
	for _, entry := range k.sets[set] {
		if _, overwritten := own[keyOf(entry.Object)]; !overwritten {
			entries = append(entries, entry)
		}
	}
	for _, write := range own {
		if write.entry != nil {
			entries = append(entries, write.entry)
		}
	}
	return entries
}
