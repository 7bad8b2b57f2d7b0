package ensure

import (
	"context"

	"github.com/kubekeep/kubekeep/internal/apply"
	"github.com/kubekeep/kubekeep/internal/fingerprint"
	"github.com/kubekeep/kubekeep/internal/object"
	"github.com/kubekeep/kubekeep/internal/option"
	"github.com/kubekeep/kubekeep/internal/remote"
)

type givenKey struct{ owner, name string }

// given is what a [Cached] client remembers of an owner's last call for one object.
type given struct {
	// fingerprint covers the desired object and the options.
	fingerprint fingerprint.Sum
	summary     *apply.Summary
	// version and content are those of the live object that the call left.
	version string
	content fingerprint.Sum
}

// converge builds no body for a desired object that it has seen, and makes no request
// if a verdict settles the lister's object.
func (c *cached[T]) converge(ctx context.Context, owner string, desired T, settings *option.Settings) (object.Ref, apply.Outcome, error) {
	key := givenKey{owner, desired.GetName()}
	sum := settings.Fingerprint().Value(desired)
	last, _ := c.given.Get(key)
	var body *apply.Body
	var err error
	if last.summary == nil || last.fingerprint != sum || settings.Invalid != nil {
		if body, err = prepare[T](c, owner, desired, settings); err != nil {
			return object.Ref{}, apply.Outcome{}, err
		}
		last.fingerprint = sum
		last.summary = body.Summary()
		c.given.Add(key, last)
	}
	job := apply.Job{Settings: settings, Memo: c.verdicts}
	var read apply.LastRead
	if listed, ok := c.listed(key.name); ok {
		c.passOverStatus(key, last, listed)
		live := listed.DeepCopyObject().(T)
		if action := job.Recall(last.summary, live); action != "" {
			return last.summary.Ref(), apply.Outcome{Action: action, Object: live}, nil
		}
		if object.HasManagers(live) {
			read = apply.LastRead{Known: true, Object: live}
		}
	}
	if body == nil {
		if body, err = prepare[T](c, owner, desired, settings); err != nil {
			return object.Ref{}, apply.Outcome{}, err
		}
	}
	job.Body = body
	job.Client = remote.Adapt[T](c)
	outcome, err := job.Run(ctx, read)
	if err == nil && !settings.DryRun {
		last.version = outcome.Object.GetResourceVersion()
		last.content, err = object.Content(outcome.Object)
		c.given.Add(key, last)
	}
	return body.Ref, outcome, err
}

// passOverStatus keeps the verdict on an object of which only the status has changed.
// One that has its managedFields can be compared again at no cost in requests.
func (c *cached[T]) passOverStatus(key givenKey, last given, listed T) {
	if listed.GetResourceVersion() == last.version || object.HasManagers(listed) {
		return
	}
	if content, err := object.Content(listed); err != nil || content != last.content {
		return
	}
	c.verdicts.Carry(last.summary, last.version, listed)
	last.version = listed.GetResourceVersion()
	c.given.Add(key, last)
}
