package apply

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/kubekeep/kubekeep/internal/await"
	"github.com/kubekeep/kubekeep/internal/tree"
)

// Action says what happened to an object.
type Action string

// The actions of the engine; package ensure documents them.
const (
	Created   Action = "created"
	Updated   Action = "updated"
	Unchanged Action = "unchanged"
	Recreated Action = "recreated"
	Exists    Action = "exists"
)

// Outcome is the result of a [Job].
type Outcome struct {
	Action Action
	Object Object
	// Before is the object that an update or a recreate replaced.
	Before  Object
	Changes []tree.Change
	// Unconfirmed means that a write got no answer, and may have been stored.
	Unconfirmed bool
}

// ChangedPaths returns the paths of the changes.
func (o Outcome) ChangedPaths() (paths []string) {
	for _, change := range o.Changes {
		paths = append(paths, change.Path.String())
	}
	return paths
}

// Job brings one object in line with one body.
type Job struct {
	*Body
	*Options
	Client Client
	Memo   *Memo

	unconfirmed bool
	// checked and differing keep Run from repeating what Preflight found.
	checked   bool
	differing Object
}

// Sighting is what a caller already knows of the object. The zero value knows
// nothing. An absence is only a guess, which the create puts to the test.
type Sighting struct {
	Known  bool
	Object Object
}

// maxRaces bounds how often one attempt starts over because another writer
// got in first.
const maxRaces = 12

// raced marks an error after which the object must be read again.
type raced struct{ error }

func (r raced) Unwrap() error { return r.error }

// Run converges the object, with the retries that the options ask for.
func (j *Job) Run(ctx context.Context, seen Sighting) (Outcome, error) {
	outcome, err := j.converge(ctx, seen)
	if err != nil && j.Retriable != nil {
		delay := j.Backoff.DelayFunc()
		for tries := 1; err != nil && tries < j.Backoff.Steps && (ctx.Err() != nil || j.Retriable(err)); tries++ {
			last := err
			if await.Sleep(ctx, delay()) == nil {
				outcome, err = j.converge(ctx, Sighting{})
			}
			if err != nil && ctx.Err() != nil {
				err = fmt.Errorf("%w; stopped retrying: %w", last, await.Reason(ctx))
				break
			}
		}
	}
	if outcome.Unconfirmed = j.unconfirmed && outcome.Action != Created; err != nil {
		return outcome, j.redact(err)
	}
	if outcome.Action != Unchanged {
		logr.FromContextOrDiscard(ctx).V(1).Info("ensured", "object", j.String(), "action", outcome.Action,
			"changed", outcome.ChangedPaths(), "dryRun", j.DryRun)
	}
	return outcome, nil
}

func (j *Job) converge(ctx context.Context, seen Sighting) (Outcome, error) {
	var createErr error
	for races := 0; ; races++ {
		live := seen.Object
		if !seen.Known {
			var err error
			live, err = Find(ctx, j.Client, j.Name)
			if j.sealing.Wait(); err != nil && createErr == nil {
				return Outcome{}, fmt.Errorf("get: %w", err)
			}
		}
		seen = Sighting{}
		// A create can lose a race with any error, so only a read tells whether it did.
		if live == nil && createErr != nil && !apierrors.IsConflict(createErr) && !apierrors.IsAlreadyExists(createErr) {
			return Outcome{}, createErr
		}
		var outcome Outcome
		var err error
		if live == nil {
			outcome, err = j.create(ctx, j.content)
			createErr = err
		} else {
			outcome, err = j.reconcile(ctx, live)
			createErr = nil
		}
		if _, again := errors.AsType[raced](err); !again && createErr == nil || races == maxRaces {
			return outcome, err
		}
		if races > 1 && await.Sleep(ctx, wait.Jitter(time.Duration(races)*2*time.Millisecond, 2)) != nil {
			return Outcome{}, fmt.Errorf("%w: %w", err, await.Reason(ctx))
		}
	}
}

// Find returns the named object, or nil if there is none.
func Find(ctx context.Context, c Client, name string) (Object, error) {
	live, err := c.Get(ctx, name)
	if apierrors.IsNotFound(err) {
		return nil, nil
	}
	return live, err
}

func (j *Job) inSync(live Object) bool {
	if j.Memo.Has(j.Body, live) {
		return true
	}
	if live == j.differing || !j.matches(live) {
		j.differing = live
		return false
	}
	j.Memo.add(j.Body, live)
	return true
}

func (j *Job) checkOnce() error {
	if j.checked {
		return nil
	}
	err := j.check()
	j.checked = err == nil
	return err
}

// Settled returns the action for a live object that needs no write, or "".
func (j *Job) Settled(live Object) (Action, error) {
	if err := j.Vet(live); err != nil {
		return "", err
	}
	if j.CreateOnly {
		return Exists, nil
	}
	if len(j.TakeOver) > 0 {
		inherited, err := j.inherit(live)
		if inherited != nil || err != nil {
			return "", err
		}
	}
	if j.inSync(live) {
		return Unchanged, nil
	}
	return "", nil
}

func (j *Job) reconcile(ctx context.Context, live Object) (Outcome, error) {
	action, err := j.Settled(live)
	if err != nil {
		return Outcome{}, err
	}
	if action != "" {
		return Outcome{Action: action, Object: live}, nil
	}
	inherited, err := j.inherit(live)
	if err != nil {
		return Outcome{}, err
	}
	// These make the write depend on the version that was read.
	pin := j.Guard != nil || len(j.RequiredLabels) > 0 || len(j.initial) > 0
	return j.update(ctx, live, inherited, pin)
}

// Record emits the Event for a finished job, if the options ask for one.
func (j *Job) Record(outcome Outcome, err error) {
	if j.Recorder == nil || j.DryRun || err == nil && outcome.Action == Unchanged {
		return
	}
	regarding := j.Regarding
	if IsNil(regarding) {
		if regarding = outcome.Object; outcome.Object == nil {
			return
		}
	}
	if err != nil {
		j.Recorder.Event(regarding, corev1.EventTypeWarning, "EnsureFailed", err.Error())
		return
	}
	reason, text := strings.ToUpper(string(outcome.Action[:1]))+string(outcome.Action[1:]), string(outcome.Action)
	if outcome.Action == Exists {
		text = "already exists"
	}
	j.Recorder.Event(regarding, corev1.EventTypeNormal, reason, j.String()+" "+text)
}
