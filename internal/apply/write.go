package apply

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kubekeep/kubekeep/internal/object"
	"github.com/kubekeep/kubekeep/internal/preview"
	"github.com/kubekeep/kubekeep/internal/remote"
)

// write is one attempt to store a draft, over the version of the object that it was
// fitted to.
type write struct {
	job    *Job
	body   *Body
	client remote.Client
	draft  *draft
	// current is the object as last seen, which an edit makes newer than the draft's.
	current object.Object
	// edit is what must be done to it before the apply.
	edit edit
}

func (j *Job) newWrite(client remote.Client, body *Body, live object.Object) (*write, error) {
	var inherited []metav1.ManagedFieldsEntry
	var err error
	if live != nil {
		if inherited, err = j.inherit(live); err != nil {
			return nil, err
		}
	}
	d, err := body.draftFor(live, inherited)
	if err != nil {
		return nil, err
	}
	d.keepInitial()
	for _, note := range j.takeOverNotes() {
		d.note(note)
	}
	return &write{job: j, body: body, client: client, draft: d, current: live, edit: edit{managers: inherited}}, nil
}

// trial returns a copy of the write that stores nothing.
func (w *write) trial() *write {
	trial := *w
	trial.job = new(*w.job)
	trial.client = preview.New(w.client, w.body.Ref, w.current, false)
	return &trial
}

// foresee works out, with no request, the content that the write would leave.
func (w *write) foresee(ctx context.Context) (map[string]any, error) {
	trial := w.trial()
	trial.client = preview.New(nil, w.body.Ref, w.current, true)
	result, err := trial.send(ctx)
	if err != nil {
		return nil, err
	}
	return object.Observe(result, true)
}

func (w *write) answered(obj object.Object, err error) (object.Object, error) {
	if remote.MayBeStored(err) {
		w.job.unconfirmed = true
	}
	return obj, err
}

// preconditions make the apply fail unless it meets the object that was read, or none.
func (w *write) preconditions() map[string]string {
	if w.current == nil { // the server ignores this version on an absent object, and no existing one has it
		return map[string]string{"resourceVersion": "1"}
	}
	preconditions := map[string]string{"uid": string(w.current.GetUID())}
	dependsOnRead := w.job.Guard != nil || len(w.job.Settings.RequiredLabels) > 0 || len(w.body.initial) > 0 || w.draft.copied
	if dependsOnRead {
		preconditions["resourceVersion"] = w.current.GetResourceVersion()
	}
	return preconditions
}

// send makes the edit, if there is one, and then the forced server-side apply.
func (w *write) send(ctx context.Context) (object.Object, error) {
	if err := w.storeEdit(ctx); err != nil {
		return nil, err
	}
	data, err := w.body.encode(w.draft.content, w.preconditions())
	if err != nil {
		return nil, err
	}
	// Apply refuses unknown fields under every directive. Strict adds only a
	// second parse for duplicate keys, which an encoded map cannot have.
	return w.answered(w.client.Patch(ctx, w.body.Ref.Name, types.ApplyPatchType, data, metav1.PatchOptions{
		FieldManager: w.body.owner.name, Force: new(true), FieldValidation: metav1.FieldValidationIgnore,
	}))
}

func (w *write) post(ctx context.Context, content map[string]any) (object.Object, error) {
	data, err := w.body.encode(content, nil)
	if err != nil {
		return nil, err
	}
	return w.answered(w.client.Create(ctx, data, metav1.CreateOptions{FieldManager: w.body.owner.name, FieldValidation: metav1.FieldValidationStrict}))
}

// A remedy changes the write so that it may get past a refusal, or reports false.
type remedy func(ctx context.Context, refusal error) bool

// withRemedies sends again after each refusal that a remedy fits, and uses each once.
func withRemedies(ctx context.Context, send func(context.Context) (object.Object, error), remedies ...remedy) (object.Object, error) {
	for {
		stored, err := send(ctx)
		if err == nil {
			return stored, nil
		}
		used := slices.IndexFunc(remedies, func(try remedy) bool { return try(ctx, err) })
		if used < 0 {
			return nil, err
		}
		remedies = slices.Delete(remedies, used, used+1)
	}
}

func (w *write) sendUntilAccepted(ctx context.Context) (object.Object, error) {
	w.omitIgnoredStatus(ctx)
	return withRemedies(ctx, w.sendWithProof, w.draft.omitNulls, w.forgetRemovedVersions, w.keepOwnedValues, w.keepBlamedValues, w.removeLeftovers)
}

// sendWithProof first makes sure by a dry run that an edit which changes a value, or
// takes a predecessor's fields, will be followed by the apply.
func (w *write) sendWithProof(ctx context.Context) (object.Object, error) {
	if len(w.edit.values) > 0 {
		if _, err := w.trial().send(ctx); err != nil {
			return nil, err
		}
		return w.sendAsOneChange(ctx)
	}
	if w.draft.inherited != nil && w.edit.managers != nil {
		// Only the server's word counts: the preview fails on a field that client-go does not know.
		_, err := w.trial().send(ctx)
		if _, refused := errors.AsType[*apierrors.StatusError](err); refused {
			return nil, err
		}
	}
	return w.send(ctx)
}

// sendAsOneChange has the edit carry the whole result, so that the object passes through
// no state that nobody asked for.
func (w *write) sendAsOneChange(ctx context.Context) (object.Object, error) {
	change, err := w.wholeChange(ctx)
	if err != nil {
		return nil, err
	}
	planned := w.edit
	w.edit.values = change
	stored, err := w.send(ctx)
	if len(w.edit.values) > 0 { // it was not stored, and a remedy may change the result
		w.edit = planned
	}
	return stored, err
}

// create succeeds only if this very call made the object.
func (w *write) create(ctx context.Context) (Outcome, error) {
	var created object.Object
	var err error
	if w.job.Settings.CreateOnly {
		w.omitIgnoredStatus(ctx)
		created, err = w.post(ctx, w.draft.content)
	} else {
		created, err = w.sendUntilAccepted(ctx)
		if cannotCreateByApply(err, w.body.Ref.Name) {
			created, err = w.postAndApply(ctx)
		}
	}
	if err != nil {
		return Outcome{}, fmt.Errorf("create: %w", err)
	}
	return Outcome{Action: Created, Object: created}, nil
}

// cannotCreateByApply recognises an aggregated API server that has no create on
// patch, or that refuses any resourceVersion on a create.
func cannotCreateByApply(err error, name string) bool {
	_, answered := errors.AsType[*apierrors.StatusError](err)
	blamesVersion := answered && !apierrors.IsConflict(err) && strings.Contains(strings.ToLower(err.Error()), "resourceversion")
	return remote.IsAbsent(err, name) || blamesVersion
}

// postAndApply creates the object by POST, which cannot overwrite either, and then
// makes its fields the owner's applied ones.
func (w *write) postAndApply(ctx context.Context) (object.Object, error) {
	created, err := w.post(ctx, w.draft.content)
	if err != nil {
		return nil, err
	}
	w.current = created
	if w.edit.managers, err = w.job.inherit(created); err == nil {
		if applied, err := w.send(ctx); err == nil {
			return applied, nil
		}
	}
	return created, nil // it has the body's content, and the next call sees to the rest
}

// update writes the draft over the live object.
func (w *write) update(ctx context.Context) (Outcome, error) {
	if w.job.Replace {
		return w.recreate(ctx, errors.New("it has changed, and is to be replaced"))
	}
	var updated object.Object
	err := w.planEdit(ctx)
	if err == nil {
		updated, err = w.sendUntilAccepted(ctx)
	}
	causes := remote.Causes(err)
	replaced := slices.ContainsFunc(causes, func(cause metav1.StatusCause) bool { return cause.Field == "metadata.uid" })
	switch {
	case err == nil:
		return w.body.outcome(w.draft.live, updated)
	case apierrors.IsConflict(err) || remote.IsAbsent(err, w.body.Ref.Name) || replaced:
		err = raced{err} // changed, deleted or replaced since it was read
	case w.job.Settings.Recreate && !w.body.isPart && isImmutable(err) && !w.liveValuesStand(err):
		return w.recreate(ctx, err)
	case !w.job.Settings.Recreate && isImmutable(err): // first, as the server's text may quote a whole template
		err = fmt.Errorf("a field cannot change without RecreateIfImmutable: %w", err)
	}
	return Outcome{}, fmt.Errorf("update: %w", err)
}
