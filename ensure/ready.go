package ensure

import (
	"context"
	"errors"
	"fmt"

	"github.com/kubekeep/kubekeep/internal/apply"
	"github.com/kubekeep/kubekeep/internal/await"
	"github.com/kubekeep/kubekeep/internal/object"
	"github.com/kubekeep/kubekeep/internal/ready"
	"github.com/kubekeep/kubekeep/internal/remote"
)

// Readiness says what a live object still waits for, or "" if it is ready. An error
// that satisfies [ErrFailed] means that it will not become ready. It makes no request.
//
// It follows kstatus, with corrections: a Job must be complete, a Gateway and a route
// accepted, and a condition of the present generation. An object that is meant to
// rest, such as a paused Deployment, is ready.
func Readiness(obj Object) (pending string, err error) {
	if object.IsNil(obj) {
		return "", errors.New("readiness: the object is nil")
	}
	gvk, err := object.KindOf(obj)
	if err != nil {
		gvk = ready.GuessKind(obj)
	}
	return ready.Check(obj, gvk)
}

// waitReady waits for the written object, if the job asks for that, and leaves its
// newest state there.
func waitReady(ctx context.Context, job apply.Job, written *object.Object) error {
	if job.Settings.Ready == nil || job.Settings.DryRun {
		return nil
	}
	name := job.Body.Ref.Name
	pending, err := ready.Await(job.Body.Ref, job.Settings.Ready, written)
	if pending.State != "" && err == nil {
		err = await.All(remote.NeedingManagers(ctx), remote.One(job.Client, name), map[string]await.Pending{name: pending})[name]
	}
	if err != nil {
		return fmt.Errorf("wait: %w", err)
	}
	return nil
}
