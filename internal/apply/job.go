// Package apply is the engine behind ensure and bundle: it turns a desired
// object into a body, decides from one read whether the live object needs a
// write, and makes that write.
package apply

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/kubekeep/kubekeep/internal/await"
	"github.com/kubekeep/kubekeep/internal/fakes"
	"github.com/kubekeep/kubekeep/internal/object"
	"github.com/kubekeep/kubekeep/internal/option"
	"github.com/kubekeep/kubekeep/internal/preview"
	"github.com/kubekeep/kubekeep/internal/redact"
	"github.com/kubekeep/kubekeep/internal/remote"
)

// Errors that callers test for; package ensure documents them.
var (
	ErrNotOwned    = errors.New("object belongs to someone else")
	ErrTerminating = errors.New("object is being deleted")
	ErrDataLoss    = errors.New("deleting it would lose data; pass AllowDataLoss to permit that")
)

// Job brings one object in line with one body.
type Job struct {
	Body     *Body
	Settings *option.Settings
	Client   remote.Client
	Memo     *Memo

	// Offline works out a dry run here, as the server lacks what it depends on.
	Offline bool
	// SoleManager says that nothing but the engine writes under the owner's name.
	SoleManager bool
	// Predecessors, if set, names the managers whose fields a write over live inherits,
	// besides those of TakeOver.
	Predecessors func(live object.Object) []string
	// Replace recreates an object that differs, even if the server would update it.
	Replace bool
	// NoWait ends a recreate with ErrTerminating if a finalizer holds the old object.
	NoWait bool
	// Guard may refuse an existing object. The write then fails, and starts over,
	// if the object has changed since Guard saw it.
	Guard func(live object.Object) error
	// Gate may refuse the delete of a recreate. If it is nil, the engine refuses
	// to lose data.
	Gate func(ctx context.Context, live object.Object) error

	// checked and differing keep Run from repeating what an earlier step found.
	checked   bool
	differing object.Object
	// unconfirmed is set once a write has got no answer.
	unconfirmed bool
	// secrets holds each state of a Secret that the job has seen.
	secrets []object.Object
}

// LastRead is what a caller already knows of the object. The zero value knows
// nothing. An absence is only a guess, which the create puts to the test.
type LastRead struct {
	Known  bool
	Object object.Object
}

// maxRaces bounds how often one attempt starts over because another writer
// got in first.
const maxRaces = 12

// raced marks an error after which the object must be read again.
type raced struct{ error }

func (r raced) Unwrap() error { return r.error }

// Run converges the object, with the retries that the settings ask for.
func (j *Job) Run(ctx context.Context, read LastRead) (Outcome, error) {
	outcome, err := j.converge(ctx, read)
	if err != nil && j.Settings.Retriable != nil {
		outcome, err = j.retry(ctx, err)
	}
	outcome.Unconfirmed = j.unconfirmed && outcome.Action != Created
	if err != nil {
		return outcome, j.redact(err)
	}
	if outcome.Action != Unchanged {
		logr.FromContextOrDiscard(ctx).V(1).Info("ensured", "object", j.Body.Ref.String(), "action", outcome.Action,
			"changed", outcome.ChangedPaths(), "dryRun", j.Settings.DryRun)
	}
	return outcome, nil
}

// retry follows a first attempt that gave err.
func (j *Job) retry(ctx context.Context, err error) (outcome Outcome, _ error) {
	delay := j.Settings.Backoff.DelayFunc()
	for tries := 1; err != nil && tries < j.Settings.Backoff.Steps; tries++ {
		if ctx.Err() == nil && !j.Settings.Retriable(err) {
			break
		}
		last := err
		if await.Sleep(ctx, delay()) == nil {
			outcome, err = j.converge(ctx, LastRead{})
		}
		if err != nil && ctx.Err() != nil {
			return outcome, fmt.Errorf("%w; stopped retrying: %w", last, await.Reason(ctx))
		}
	}
	return outcome, err
}

func (j *Job) converge(ctx context.Context, read LastRead) (Outcome, error) {
	var createErr error
	for races := 0; ; races++ {
		live := read.Object
		if !read.Known {
			var err error
			live, err = remote.Find(remote.NeedingManagers(ctx), j.Client, j.Body.Ref.Name)
			if err != nil && createErr == nil {
				return Outcome{}, fmt.Errorf("get: %w", err)
			}
		}
		read = LastRead{}
		// A create can lose a race with any error, so only a read tells whether it did.
		nameWasTaken := apierrors.IsConflict(createErr) || apierrors.IsAlreadyExists(createErr)
		if live == nil && createErr != nil && !nameWasTaken {
			return Outcome{}, createErr
		}
		outcome, err := j.reconcile(ctx, live)
		createErr = nil
		if live == nil {
			createErr = err
		}
		_, again := errors.AsType[raced](err)
		if (!again && createErr == nil) || races == maxRaces {
			return outcome, err
		}
		if races > 1 && await.Sleep(ctx, wait.Jitter(time.Duration(races)*2*time.Millisecond, 2)) != nil {
			return Outcome{}, fmt.Errorf("%w: %w", err, await.Reason(ctx))
		}
	}
}

// reconcile writes over live, or creates the object if live is nil, unless there is no need.
func (j *Job) reconcile(ctx context.Context, live object.Object) (Outcome, error) {
	if live != nil {
		action, err := j.Settled(live)
		if err != nil {
			return Outcome{}, err
		}
		if action != "" {
			return Outcome{Action: action, Object: live}, nil
		}
		if j.Body.Ref.IsSecret() {
			j.secrets = append(j.secrets, live)
		}
	}
	if err := j.checkOnce(); err != nil {
		return Outcome{}, err
	}
	outcome, err := j.store(j.maskingWarnings(ctx), live)
	if err == nil && !j.Settings.DryRun && !j.Settings.CreateOnly {
		j.remember(outcome.Object, false)
	}
	return outcome, err
}

func (j *Job) store(ctx context.Context, live object.Object) (Outcome, error) {
	if live != nil {
		return j.update(ctx, live)
	}
	w, err := j.newWrite(j.writer(nil), j.Body, nil)
	if err != nil {
		return Outcome{}, err
	}
	return w.create(ctx)
}

// writer returns the client that writes go through. Nothing after it knows of fakes
// or of dry runs.
func (j *Job) writer(live object.Object) remote.Client {
	client := fakes.Wrap(j.Client, j.Body.Ref, live)
	if j.Settings.DryRun {
		return preview.New(client, j.Body.Ref, live, j.Offline)
	}
	return client
}

// Settled returns the action for a live object that needs no write, or "".
func (j *Job) Settled(live object.Object) (Action, error) {
	if err := j.CheckWritable(live); err != nil {
		return "", err
	}
	switch {
	case j.Settings.CreateOnly:
		return Exists, nil
	case j.Remembers(live):
		return Unchanged, nil
	case live == j.differing:
		return "", nil
	}
	j.differing = live
	if len(j.yetToTakeOver(live)) > 0 || !j.Body.matches(live) {
		return "", nil
	}
	j.differing = nil
	j.remember(live, true)
	return Unchanged, nil
}

// redact masks a Secret's values in err: validation and webhooks may echo them.
func (j *Job) redact(err error) error {
	if err == nil || !j.Body.Ref.IsSecret() {
		return err
	}
	return redact.Error(err, j.secretStates()...)
}

// maskingWarnings returns the context for writes, whose warnings may echo them too.
func (j *Job) maskingWarnings(ctx context.Context) context.Context {
	if !j.Body.Ref.IsSecret() {
		return ctx
	}
	return redact.Knowing(ctx, j.secretStates)
}

// secretStates returns the Secret as it was seen, and as it is desired.
func (j *Job) secretStates() []object.Object {
	desired := &corev1.Secret{Namespace: j.Body.Ref.Namespace, Name: j.Body.Ref.Name}
	if data, encodeErr := json.Marshal(j.Body.content["data"]); encodeErr == nil {
		_ = json.Unmarshal(data, &desired.Data) // its types were checked
	}
	return append(slices.Clip(j.secrets), desired)
}
