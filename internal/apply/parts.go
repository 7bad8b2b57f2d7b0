package apply

import (
	"context"
	"maps"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"

	"github.com/kubekeep/kubekeep/internal/kinds"
	"github.com/kubekeep/kubekeep/internal/object"
	"github.com/kubekeep/kubekeep/internal/remote"
	"github.com/kubekeep/kubekeep/internal/tree"
	"github.com/kubekeep/kubekeep/labels"
)

// The release that wrote format v1 drops a body's status. It rewrites an object whose
// stamp or owner's fields show one, but leaves other managers alone. So where the stamp
// is the one that it would write, the body is kept in two parts: the status under a
// manager and a stamp of its own, and the rest as that release has it.

// ofStatus returns the owner of the status of a body in two parts.
func (o Owner) ofStatus() Owner { return NewOwner("kubekeep-status-"+labels.Value(o.name), nil) }

func withoutStatus(content map[string]any) map[string]any {
	rest := maps.Clone(content)
	delete(rest, "status")
	return rest
}

type parts struct{ status, rest *Body }

// partsFor returns nil if live is to get the body whole.
func (b *Body) partsFor(live object.Object) *parts {
	if b.restDigest == "" || b.owner.digestOn(live) != b.restDigest {
		return nil
	}
	return &parts{
		status: b.part(b.owner.ofStatus(), b.digest, map[string]any{"status": b.content["status"]}),
		rest:   b.part(b.owner, b.restDigest, withoutStatus(b.content)),
	}
}

func (b *Body) part(owner Owner, digest string, content map[string]any) *Body {
	part := *b
	part.isPart = true
	part.owner = owner
	part.digest = digest
	part.restDigest = ""
	part.content = content
	content["metadata"] = tree.Clone(content["metadata"])
	tree.EnsureMap(tree.EnsureMap(content, "metadata"), "annotations")[owner.digestKey] = digest
	elsewhere := func(path tree.Path) bool { return content[path[0].Key] == nil }
	part.nullTimestamps = slices.DeleteFunc(slices.Clone(b.nullTimestamps), elsewhere)
	return &part
}

// mustJoin reports whether live has a status apart, which this whole body replaces.
func (b *Body) mustJoin(live object.Object) bool {
	return !b.isPart && !kinds.BuiltIn(b.Ref.GVK) && b.owner.ofStatus().Stamped(live)
}

// joinParts gives the status and its stamp back to the owner, whose apply then replaces
// or removes them.
func (w *write) joinParts() (err error) {
	if !w.body.mustJoin(w.current) {
		return nil
	}
	entries := slices.Clone(w.managers())
	apart := object.AppliedEntry(entries, w.body.owner.ofStatus().name)
	own := object.AppliedEntry(entries, w.body.owner.name)
	if apart < 0 || own < 0 { // it was restored without its managedFields
		stamp := tree.Path{{Key: "metadata"}, {Key: "annotations"}, {Key: w.body.owner.ofStatus().digestKey}}
		return w.claim(fieldpath.NewSet(managedPath(stamp)))
	}
	joining := entries[own]
	joining.FieldsV1 = entries[apart].FieldsV1
	w.edit.managers, err = addEntry(slices.Delete(entries, apart, apart+1), joining)
	return err
}

// update writes the body over live, in parts if it has to be.
func (j *Job) update(ctx context.Context, live object.Object) (Outcome, error) {
	if len(j.yetToTakeOver(live)) > 0 && j.needsNoWrite(j.Body, live) {
		return j.noteTakeOver(ctx, live)
	}
	client := j.writer(live)
	parts := j.Body.partsFor(live)
	if parts == nil {
		return j.updateWith(ctx, client, j.Body, live)
	}
	status, err := j.updateWith(ctx, client, parts.status, live)
	if apierrors.IsInvalid(err) { // it may be valid beside the rest, or call for a recreate
		return j.updateWith(ctx, client, j.Body, live)
	}
	if err != nil {
		return Outcome{}, err
	}
	if j.needsNoWrite(parts.rest, status.Object) {
		return status, nil
	}
	rest, err := j.updateWith(ctx, client, parts.rest, status.Object)
	if err != nil || status.Action == Unchanged {
		return rest, err
	}
	both, err := j.Body.outcome(live, rest.Object)
	both.Action = Updated
	both.Before = live
	return both, err
}

func (j *Job) updateWith(ctx context.Context, client remote.Client, body *Body, live object.Object) (Outcome, error) {
	w, err := j.newWrite(client, body, live)
	if err != nil {
		return Outcome{}, err
	}
	return w.update(ctx)
}

// needsNoWrite reports whether a body or a part is in sync, with nothing to take over.
func (j *Job) needsNoWrite(part *Body, live object.Object) bool {
	inherited, err := j.inherit(live)
	return inherited == nil && err == nil && part.matches(live)
}
