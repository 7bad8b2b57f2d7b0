package apply

import (
	"context"
	"regexp"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/kubekeep/kubekeep/internal/kinds"
	"github.com/kubekeep/kubekeep/internal/match"
	"github.com/kubekeep/kubekeep/internal/object"
	"github.com/kubekeep/kubekeep/internal/remote"
	"github.com/kubekeep/kubekeep/internal/tree"
)

// The owner's annotation, its stamp, is the body's digest and then, each after a dot,
// any notes. A note is a short digest that records how the body was fitted to the
// object: a field that the server would not take, an expression of the owner's own, or a
// manager that has been taken over.

func noteOn(subject ...any) string { return tree.Hash(subject)[:8] }

func (b *Body) stampOn(live object.Object) string { return live.GetAnnotations()[b.owner.digestKey] }

func (o Owner) digestOn(live object.Object) string {
	digest, _, _ := strings.Cut(live.GetAnnotations()[o.digestKey], ".")
	return digest
}

// PublicDigest returns the body's digest, or "" for a Secret, as it would let whoever sees
// it guess the values.
func (b *Body) PublicDigest() string {
	if b.Ref.IsSecret() {
		return ""
	}
	return b.digest
}

// LastApplied reports whether the owner's last apply to live was of the body with this
// [Body.PublicDigest]. For a Secret, any will do.
func (o Owner) LastApplied(digest string, live object.Object) bool {
	return object.AppliedEntry(live.GetManagedFields(), o.name) >= 0 && o.digestOn(live) == digest
}

// draft is a body fitted to one live object, or to none.
type draft struct {
	body *Body
	// content is the body's own until own is called.
	content map[string]any
	copied  bool
	notes   sets.Set[string]

	live     object.Object
	observed map[string]any
	// inherited, if set, is live's managedFields once the owner has its predecessors' fields.
	inherited []metav1.ManagedFieldsEntry
	// sameBody means that the owner's last write to live was of this very body.
	sameBody bool
}

func (b *Body) draftFor(live object.Object, inherited []metav1.ManagedFieldsEntry) (*draft, error) {
	d := &draft{body: b, content: b.content, live: live, inherited: inherited}
	if live == nil {
		d.shareSelectors(nil)
		return d, nil
	}
	if u, untyped := live.(runtime.Unstructured); untyped {
		d.observed = u.UnstructuredContent()
	} else {
		var err error
		if d.observed, err = object.Observe(live, b.content["status"] != nil); err != nil {
			return nil, err
		}
	}
	for _, path := range b.nullTimestamps { // a schema that keeps unknown fields stores them
		if value, stored := path.Get(d.observed); stored && value == nil {
			d.take(path, d.observed)
		}
	}
	digest, notes, _ := strings.Cut(b.stampOn(live), ".")
	d.sameBody = digest == b.digest
	var noted sets.Set[string]
	if notes != "" {
		noted = sets.New(strings.Split(notes, ".")...)
	}
	if d.sameBody && noted != nil {
		d.omit(func(field string) bool { return noted.Has(noteOn(field)) })
	}
	d.shareSelectors(noted)
	return d, nil
}

// own returns the content as a tree that may be changed.
func (d *draft) own() map[string]any {
	if !d.copied {
		d.content = tree.Clone(d.content)
		d.copied = true
	}
	return d.content
}

// take sets a field to what source has there, or removes it if that is nothing.
func (d *draft) take(path tree.Path, source map[string]any) {
	if value, present := path.Get(source); present {
		path.Replace(d.own(), value)
	} else {
		path.Remove(d.own())
	}
}

func (d *draft) note(note string) {
	if d.notes == nil {
		d.notes = sets.New[string]()
	}
	d.notes.Insert(note)
	d.setStamp(strings.Join(append([]string{d.body.PublicDigest()}, sets.List(d.notes)...), "."))
}

func (d *draft) setStamp(stamp string) {
	tree.EnsureMap(tree.EnsureMap(d.own(), "metadata"), "annotations")[d.body.owner.digestKey] = stamp
}

// listIndex matches the positions in a path as the server writes it.
var listIndex = regexp.MustCompile(`\[\d+\]`)

// fieldOf names a place in the schema, which is the same for each item of a list.
func fieldOf(path tree.Path) string {
	var names []string
	for _, step := range path {
		if step.Name() != "" {
			names = append(names, step.Name())
		}
	}
	return strings.Join(names, ".")
}

// omit leaves out the status and the nulls, as far as unwanted picks their fields. It
// reports whether there were any.
func (d *draft) omit(unwanted func(field string) bool) bool {
	var paths []tree.Path
	tree.Walk(d.content, func(path tree.Path, value any) {
		isStatus := len(path) == 1 && path[0].Key == "status"
		isNull := value == nil && path[len(path)-1].Name() != ""
		if (isStatus || isNull) && unwanted(fieldOf(path)) {
			paths = append(paths, slices.Clone(path))
		}
	})
	for _, path := range paths {
		path.Remove(d.own())
		d.note(noteOn(fieldOf(path)))
	}
	return len(paths) > 0
}

// omitNulls leaves out the nulls that an apply refuses and a plain create drops.
func (d *draft) omitNulls(_ context.Context, refusal error) bool {
	blamed := sets.New[string]()
	for _, cause := range remote.Causes(refusal) {
		blamed.Insert(listIndex.ReplaceAllString(cause.Field, ""))
	}
	return !kinds.BuiltIn(d.body.Ref.GVK) && d.omit(func(field string) bool { return field != "status" && blamed.Has(field) })
}

func (d *draft) forMatching() match.Body {
	ref := d.body.Ref
	return match.Body{Kind: ref.GVK.GroupKind(), BuiltIn: kinds.BuiltIn(ref.GVK), Content: d.content, Shape: d.body.shape, Exact: ref.IsSecret()}
}

// matches reports whether applying the body to live is sure to change nothing. The
// stamp reveals a field dropped from inside an atomic value, which otherwise looks
// like a default.
func (b *Body) matches(live object.Object) bool {
	if parts := b.partsFor(live); parts != nil {
		return parts.status.matches(live) && parts.rest.matches(live)
	}
	stamp := b.stampOn(live)
	if (!b.Ref.IsSecret() && !strings.HasPrefix(stamp, b.digest)) || b.mustJoin(live) {
		return false
	}
	d, err := b.draftFor(live, nil)
	owned, comparable := b.owned(live)
	if err != nil || !comparable {
		return false
	}
	if d.notes != nil || strings.Contains(stamp, ".") { // other notes alone are no reason to write
		d.setStamp(stamp)
	}
	inSync := func() bool { return match.InSync(d.forMatching(), d.observed, owned) }
	return inSync() || (d.dropSharedLists(owned) && inSync())
}

// dropSharedLists leaves out the empty lists that others have added items to, and
// reports whether there were any.
func (d *draft) dropSharedLists(owned match.FieldSet) bool {
	if !hasEmptyContainer(d.content) {
		return false
	}
	others, _ := d.body.fieldSet(d.live.GetManagedFields(), false) // none, if they are damaged
	paths := match.SharedLists(d.forMatching(), d.observed, owned, others)
	for _, path := range paths {
		path.Remove(d.own())
	}
	return len(paths) > 0
}
