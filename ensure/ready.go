package ensure

import (
	"context"
	"errors"
	"fmt"

	"github.com/kubekeep/kubekeep/internal/await"
	"github.com/kubekeep/kubekeep/internal/object"
	"github.com/kubekeep/kubekeep/internal/option"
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

// waitReady waits for the written object, if the settings ask for that, and leaves its
// newest state there.
func waitReady[T Object](ctx context.Context, c Client[T], ref object.Ref, settings *option.Settings, written *object.Object) error {
	if settings.Ready == nil || settings.DryRun {
		return nil
	}
	pending, err := ready.Await(ref, settings.Ready, written)
	if pending.State != "" && err == nil {
		source := remote.One(remote.Adapt[T](c), ref.Name)
		err = await.All(remote.NeedingManagers(ctx), source, map[string]await.Pending{ref.Name: pending})[ref.Name]
	}
	if err != nil {
		return fmt.Errorf("wait: %w", err)
	}
	return nil
}
