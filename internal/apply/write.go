package apply

import (
	"context"
	"errors"
	"fmt"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kubekeep/kubekeep/internal/tree"
)

// apply sends content by forced server-side apply.
func (j *Job) apply(ctx context.Context, content map[string]any, preconditions map[string]string) (Object, error) {
	data, err := j.encode(content, preconditions)
	if err != nil {
		return nil, err
	}
	// Apply refuses unknown fields under every directive. Strict adds only a
	// second parse for duplicate keys, which an encoded map cannot have.
	return j.answered(j.Client.Patch(ctx, j.Name, types.ApplyPatchType, data, metav1.PatchOptions{
		FieldManager: j.Owner, Force: new(true), DryRun: j.dryRun(), FieldValidation: metav1.FieldValidationIgnore,
	}))
}

// notSent is the error of a write that never left this process.
type notSent struct{ error }

func (n notSent) Unwrap() error { return n.error }

// NotSent marks err as that of a write which was not sent.
func NotSent(err error) error { return notSent{err} }

// MayBeStored reports whether the fate of a write that failed is unknown: it got
// no reply, or timed out in the server.
func MayBeStored(err error) bool {
	if _, unsent := errors.AsType[notSent](err); unsent || err == nil || cannotApply(err) {
		return false
	}
	_, refused := errors.AsType[*apierrors.StatusError](err)
	return !refused || apierrors.IsTimeout(err)
}

func (j *Job) answered(obj Object, err error) (Object, error) {
	if MayBeStored(err) {
		j.unconfirmed = true
	}
	return obj, err
}

func (j *Job) post(ctx context.Context, content map[string]any, dryRun []string) (Object, error) {
	data, err := j.encode(content, nil)
	if err != nil {
		return nil, err
	}
	return j.answered(j.Client.Create(ctx, data, metav1.CreateOptions{FieldManager: j.Owner, DryRun: dryRun, FieldValidation: metav1.FieldValidationStrict}))
}

// create succeeds only if this very call made the object.
func (j *Job) create(ctx context.Context, content map[string]any) (Outcome, error) {
	if err := j.checkOnce(); err != nil {
		return Outcome{}, err
	}
	if j.Offline {
		preview, err := j.simulate(nil, content, nil)
		if err != nil {
			return Outcome{}, fmt.Errorf("create: %w", err)
		}
		return Outcome{Action: Created, Object: preview}, nil
	}
	var created Object
	var err error
	if j.CreateOnly {
		created, err = j.post(ctx, content, j.dryRun())
	} else {
		// The server ignores this version on an absent object, and no existing one has it.
		created, err = j.apply(ctx, content, map[string]string{"resourceVersion": "1"})
		if isAbsent(err, j.Name) {
			created, err = j.createOnFake(ctx, content)
		}
	}
	if err == nil && j.DryRun && created.GetUID() == "" {
		err = j.undoOnFake(ctx)
	}
	if err != nil {
		return Outcome{}, fmt.Errorf("create: %w", err)
	}
	if !j.DryRun && !j.CreateOnly {
		j.Memo.add(j.Body, created)
	}
	return Outcome{Action: Created, Object: created}, nil
}

// update writes the body over live. If fields is not nil, it first replaces
// live's managedFields.
func (j *Job) update(ctx context.Context, live Object, fields []metav1.ManagedFieldsEntry, pin bool) (Outcome, error) {
	if err := j.checkOnce(); err != nil {
		return Outcome{}, err
	}
	before, err := tree.Observed(live)
	if err != nil {
		return Outcome{}, err
	}
	content := j.keeping(before)
	if !fromServer(live) || j.Offline {
		updated, err := j.updateOnFake(ctx, live, content, fields)
		if err != nil {
			return Outcome{}, fmt.Errorf("update: %w", err)
		}
		return j.outcome(live, updated)
	}
	updated, err := j.overwrite(ctx, live, content, fields, pin)
	if stranded := j.strandedDefaults(err, live, before); stranded != nil && fields == nil {
		updated, err = j.overwrite(ctx, live, content, stranded, pin)
	}
	switch {
	case err == nil:
		if !j.DryRun {
			j.Memo.add(j.Body, updated)
		}
		return j.outcome(live, updated)
	case apierrors.IsConflict(err), isAbsent(err, j.Name), hasCause(err, func(c metav1.StatusCause) bool { return c.Field == "metadata.uid" }):
		err = raced{err} // changed, deleted or replaced since it was read
	case j.Recreate && hasCause(err, isImmutable):
		return j.recreate(ctx, live, content, err)
	}
	return Outcome{}, fmt.Errorf("update: %w", err)
}

func (j *Job) overwrite(ctx context.Context, live Object, content map[string]any, fields []metav1.ManagedFieldsEntry, pin bool) (Object, error) {
	if fields != nil && j.DryRun { // two dry runs do not add up, so work out their sum here
		next, err := j.simulate(live, content, fields)
		if err != nil {
			return nil, err
		}
		return j.put(ctx, next)
	}
	if fields != nil {
		var err error
		if live, err = j.setManagedFields(ctx, live, fields); err != nil {
			return nil, err
		}
	}
	preconditions := map[string]string{"uid": string(live.GetUID())}
	if pin {
		preconditions["resourceVersion"] = live.GetResourceVersion()
	}
	updated, err := j.apply(ctx, content, preconditions)
	if cannotApply(err) { // a stock fake whose objects were given a UID and a version
		return j.updateOnFake(ctx, live, content, fields)
	}
	return updated, err
}

// outcome tells an update from a write that changed nothing. The
// resourceVersion alone cannot: a dry run never moves it, and a status write
// by someone else does.
func (j *Job) outcome(live, updated Object) (Outcome, error) {
	changes, err := Changes(live, updated)
	if err != nil {
		return Outcome{}, err
	}
	if len(changes) == 0 && j.sameClaim(live, updated) {
		return Outcome{Action: Unchanged, Object: updated}, nil
	}
	return Outcome{Action: Updated, Object: updated, Before: live, Changes: changes}, nil
}

// Changes compares two states of an object, without their status and bookkeeping.
func Changes(before, after runtime.Object) ([]tree.Change, error) {
	old, errOld := tree.Observed(before)
	updated, errUpdated := tree.Observed(after)
	if err := errors.Join(errOld, errUpdated); err != nil {
		return nil, err
	}
	strip(old)
	strip(updated)
	return tree.Diff(old, updated), nil
}

// sameClaim reports whether the owner's hash and fields are the same in both.
func (j *Job) sameClaim(a, b Object) bool {
	ownedA, okA := j.ownedFields(a)
	ownedB, okB := j.ownedFields(b)
	return okA == okB && a.GetAnnotations()[j.hashKey] == b.GetAnnotations()[j.hashKey] &&
		tree.Equal(map[string]any(ownedA), map[string]any(ownedB))
}

func details(err error) *metav1.StatusDetails {
	var status apierrors.APIStatus
	if errors.As(err, &status) && status.Status().Details != nil {
		return status.Status().Details
	}
	return &metav1.StatusDetails{}
}

func hasCause(err error, match func(metav1.StatusCause) bool) bool {
	return apierrors.IsInvalid(err) && slices.ContainsFunc(details(err).Causes, match)
}

// isAbsent reports whether err says that the named object does not exist, as
// opposed to its kind or its namespace.
func isAbsent(err error, name string) bool {
	return apierrors.IsNotFound(err) && !IsUnserved(err) && details(err).Name == name
}

// IsUnserved reports whether err says that the server has no such URL.
func IsUnserved(err error) bool {
	return apierrors.IsNotFound(err) && (details(err).Name == "" || apierrors.IsUnexpectedServerError(err))
}
