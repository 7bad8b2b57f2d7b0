package apply

import (
	"context"
	"errors"
	"fmt"
	"reflect"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/cli-utils/pkg/kstatus/status"

	"github.com/kubekeep/kubekeep/internal/await"
	"github.com/kubekeep/kubekeep/internal/kinds"
	"github.com/kubekeep/kubekeep/internal/tree"
)

// Readiness says what live still waits for, or "" if it is ready. It follows
// kstatus, which however takes a running Job and a failed Pod for ready.
func Readiness(live Object, gvk schema.GroupVersionKind) (pending string, err error) {
	if gvk.Group == "" && (gvk.Kind == "ConfigMap" || gvk.Kind == "Secret") {
		return "", nil // large, and without a status
	}
	u, err := Unstructured(slimmed(live, gvk), gvk)
	if err != nil {
		return "", err
	}
	result, err := status.Compute(u)
	if err != nil {
		return "", err
	}
	state := tree.Map(u.Object["status"])
	holds := func(condition string) bool {
		value, _ := tree.Path{{Key: "conditions"}, {Key: "type", Item: condition}, {Key: "status"}}.Get(state)
		return value == "True"
	}
	switch gk := gvk.GroupKind(); {
	case result.Status == status.FailedStatus, gk == schema.GroupKind{Kind: "Pod"} && state["phase"] == "Failed":
		return "", fmt.Errorf("%w: %s", ErrFailed, result.Message)
	case result.Status != status.CurrentStatus, gk == kinds.Job && !holds("Complete"):
		return "not ready: " + result.Message, nil
	case gk == kinds.APIService && !holds("Available"):
		return "not ready: not available", nil
	}
	return "", nil
}

// slimmed returns a shallow copy of a built-in Go type without what is slow to convert
// and says nothing of readiness: its managedFields, and a CRD's spec.
func slimmed(live Object, gvk schema.GroupVersionKind) Object {
	if _, untyped := live.(runtime.Unstructured); untyped || !kinds.BuiltIn(gvk) { // those may share their metadata with a copy
		return live
	}
	copied := reflect.New(reflect.TypeOf(live).Elem()).Elem()
	copied.Set(reflect.ValueOf(live).Elem())
	if spec := copied.FieldByName("Spec"); spec.IsValid() && gvk.GroupKind() == kinds.CRD {
		spec.SetZero()
	}
	slim := copied.Addr().Interface().(Object)
	slim.SetManagedFields(nil)
	return slim
}

// ReadyCheck is the check that the object in outcome is ready. It keeps the
// newest state that it sees there.
func (j *Job) ReadyCheck(outcome *Outcome) await.Check {
	written := outcome.Object
	return func(live Object) (string, error) {
		if live == nil || live.GetUID() != written.GetUID() {
			return "", errors.New("it was deleted")
		}
		if live.GetGeneration() < written.GetGeneration() {
			return "not ready: the update is not yet visible", nil
		}
		outcome.Object = live
		pending, err := j.Ready(live, j.GVK)
		return pending, j.redact(err)
	}
}

// WaitReady waits for the object in outcome, if the options ask for that.
func (j *Job) WaitReady(ctx context.Context, outcome *Outcome) error {
	if j.Ready == nil || j.DryRun {
		return nil
	}
	check := j.ReadyCheck(outcome)
	pending, err := check(outcome.Object)
	if pending != "" && err == nil {
		err = await.All(ctx, one(j.Client, j.Name), map[string]await.Pending{j.Name: {State: pending, Check: check}})[j.Name]
	}
	if err != nil {
		return fmt.Errorf("wait: %w", err)
	}
	return nil
}
