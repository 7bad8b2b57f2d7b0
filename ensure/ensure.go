package ensure

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"reflect"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kubekeep/kubekeep/internal/apply"
	"github.com/kubekeep/kubekeep/internal/cleanup"
	"github.com/kubekeep/kubekeep/internal/events"
	"github.com/kubekeep/kubekeep/internal/object"
	"github.com/kubekeep/kubekeep/internal/option"
	"github.com/kubekeep/kubekeep/internal/ready"
	"github.com/kubekeep/kubekeep/internal/remote"
)

// Object is a Kubernetes object, typed or unstructured.
type Object interface {
	metav1.Object
	runtime.Object
}

// Action says what [Ensure] did. It prints as a lower-case word.
type Action = apply.Action

// The actions of [Ensure].
const (
	// Created means that the server confirmed that this call made the object.
	Created = apply.Created
	// Updated means that the object, or which of its fields the owner owns, changed.
	Updated = apply.Updated
	// Unchanged means that the object was already as desired.
	Unchanged = apply.Unchanged
	// Recreated means that [RecreateIfImmutable] deleted the object and made it again.
	Recreated = apply.Recreated
	// Exists means that [CreateOnly] found an object and left it alone.
	Exists = apply.Exists
	// Skipped means that the kind of an [Optional] object is not served.
	Skipped = apply.Skipped
)

// Errors to test for with errors.Is.
var (
	// ErrNotOwned means that the live object is someone else's.
	ErrNotOwned = apply.ErrNotOwned
	// ErrTerminating means that the live object is being deleted.
	ErrTerminating = apply.ErrTerminating
	// ErrDataLoss means that a recreate needs [AllowDataLoss].
	ErrDataLoss = apply.ErrDataLoss
	// ErrFailed means that an awaited object reported that it will not become ready.
	ErrFailed = ready.ErrFailed
)

// Result is what [Ensure] did. It is zero beside an error, unless the write
// succeeded and the wait after it failed.
type Result[T Object] struct {
	Action Action
	// Object is the live object. It is the caller's to keep or change.
	Object T
	// Changed holds the paths of the fields that an update or a recreate
	// changed, such as spec.containers[name=app].image or data["tls.crt"].
	Changed []string
}

// Cleanup deletes the object if the call that returned it created it, and only
// while it is still that same object. Otherwise it does nothing. It works after
// the call's context has ended, and may be called again or concurrently.
type Cleanup func() error

// Ensure makes the live object agree with desired, by forced server-side apply
// with owner as the field manager. Desired needs a name; its TypeMeta and
// namespace may be left to the client. The Cleanup is never nil.
func Ensure[T Object](ctx context.Context, c Client[T], owner string, desired T, opts ...Option) (Result[T], Cleanup, error) {
	settings := &option.Settings{}
	for _, opt := range opts {
		settings.Apply(option.Option(opt))
	}
	ref, outcome, err := converge(ctx, c, owner, desired, settings)
	if ref.Name == "" { // it has no body
		err = fmt.Errorf("ensure %s: %w", describeDesired(c, desired), err)
		events.Record(settings, ref, outcome, err)
		return Result[T]{}, cleanup.None, err
	}
	undo := cleanup.None
	if outcome.Action == Created && !settings.DryRun {
		undo = newCleanup(ctx, remote.Adapt[T](c), ref, outcome.Object.GetUID(), settings.Deadline())
	}
	var live T
	if err == nil {
		err = waitReady(ctx, c, ref, settings, &outcome.Object)
		var convertErr error // a watch may have left an unstructured object
		live, convertErr = object.As[T](outcome.Object, ref.GVK)
		err = cmp.Or(err, convertErr)
	}
	if err != nil {
		err = fmt.Errorf("ensure %s: %w", ref, explainNotFound(ctx, c, err))
	}
	if settings.Optional && outcome.Action == "" && remote.IsUnserved(err) {
		return Result[T]{Action: Skipped}, undo, nil
	}
	events.Record(settings, ref, outcome, err)
	return Result[T]{outcome.Action, live, outcome.ChangedPaths()}, undo, err
}

// converge returns an empty reference if it refuses desired before any request.
func converge[T Object](ctx context.Context, c Client[T], owner string, desired T, settings *option.Settings) (object.Ref, apply.Outcome, error) {
	if object.IsNil(desired) {
		return object.Ref{}, apply.Outcome{}, errors.New("the desired object is nil")
	}
	if settings.ReadyType != nil && !convertible(desired, settings.ReadyType) {
		return object.Ref{}, apply.Outcome{}, fmt.Errorf("ReadyWhen takes a %T, not a %T", settings.ReadyType, desired)
	}
	if cached, ok := c.(*cached[T]); ok {
		settings.RecordExists = false
		return cached.converge(ctx, owner, desired, settings)
	}
	body, err := prepare(c, owner, desired, settings)
	if err != nil {
		return object.Ref{}, apply.Outcome{}, err
	}
	job := apply.Job{Body: body, Settings: settings, Client: remote.Adapt[T](c)}
	outcome, err := job.Run(ctx, apply.LastRead{})
	return body.Ref, outcome, err
}

func prepare[T Object](c Client[T], owner string, desired T, opts *option.Settings) (*apply.Body, error) {
	if err := errors.Join(object.CheckNameOf(desired), object.CheckOwner(owner)); err != nil {
		return nil, err
	}
	ref, err := locate(c, desired, opts)
	if err != nil {
		return nil, err
	}
	return apply.Prepare(ref, apply.NewOwner(owner, nil), desired, opts)
}

func convertible(a, b Object) bool {
	_, aUntyped := a.(runtime.Unstructured)
	_, bUntyped := b.(runtime.Unstructured)
	return aUntyped || bUntyped || reflect.TypeOf(a) == reflect.TypeOf(b)
}

func newCleanup(ctx context.Context, client remote.Client, ref object.Ref, uid types.UID, timeout time.Duration) Cleanup {
	return cleanup.UntilSuccess(func() error {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), timeout)
		defer cancel()
		if _, err := remote.Delete(ctx, client, ref.Name, remote.Deletion{UID: uid}); err != nil {
			return fmt.Errorf("clean up %s: %w", ref, err)
		}
		return nil
	})
}

// Get returns the named object. If there is none, the error satisfies
// apierrors.IsNotFound.
func Get[T Object](ctx context.Context, c Client[T], name string) (T, error) {
	var live T
	err := checkTarget(c, name)
	if err == nil {
		if live, err = c.Get(ctx, name, metav1.GetOptions{}); err == nil {
			return live, nil
		}
	}
	return *new(T), fmt.Errorf("get %s: %w", describe(c, name), explainNotFound(ctx, c, err))
}
