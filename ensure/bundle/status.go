package bundle

import (
	"cmp"
	"fmt"
	"reflect"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/kubekeep/kubekeep/ensure"
	"github.com/kubekeep/kubekeep/internal/object"
	"github.com/kubekeep/kubekeep/internal/ready"
)

// Object returns a copy of the object as the call last saw it, or nil if it saw none
// or deleted it. Of one that was not given, it may have only the metadata. It makes
// no request.
func (c Change) Object() *unstructured.Unstructured {
	if c.live == nil {
		return nil
	}
	u, _ := object.Unstructured(c.live.DeepCopyObject().(object.Object), c.GVK) // what a server sent converts
	return u
}

// Pending says what a given object was still waiting for when the call last saw it, or
// "" if it was ready. It goes by the object's ensure.ReadyWhen, if it has one, and
// otherwise by ensure.Readiness. It makes no request.
func (c Change) Pending() (string, error) {
	switch {
	case c.Err != nil:
		return "", c.Err
	case !c.given:
		return "", nil
	case c.Reason != "" && (c.Action == Skipped || c.Action == ensure.Unchanged): // it was left alone on purpose
		return "", nil
	case c.heldBack != "":
		return c.heldBack, nil
	case c.live == nil || c.Action == Skipped || c.Undone:
		return "not written", nil
	}
	return c.readiness()
}

// readiness judges each version that the watch holds only until it is ready.
func (c Change) readiness() (string, error) {
	if c.ownCheck != nil {
		return c.ownCheck(c.live, c.GVK)
	}
	watched := c.entry != nil && c.entry.Object == c.live
	if watched && c.entry.Ready.Load() {
		return "", nil
	}
	pending, err := ready.Check(c.live, c.GVK)
	if watched && pending == "" && err == nil {
		c.entry.Ready.Store(true)
	}
	return pending, err
}

// Live returns a copy of one of the given objects as the call last saw it, in the same
// Go type. It reports false if the call saw none.
func Live[T ensure.Object](report Report, given T) (live T, found bool) {
	if object.IsNil(given) {
		return live, false
	}
	gvk, err := object.KindOf(given)
	if err != nil {
		gvk.Kind = reflect.Indirect(reflect.ValueOf(given)).Type().Name()
	}
	for _, c := range report.Changes {
		sameKind := c.GVK.Kind == gvk.Kind && (err != nil || c.GVK.Group == gvk.Group)
		sameNamespace := c.Namespace == "" || c.Namespace == cmp.Or(given.GetNamespace(), report.namespace)
		if sameKind && sameNamespace && c.Name == given.GetName() && c.live != nil {
			return copyLike(given, c)
		}
	}
	return live, false
}

// copyLike goes by the Go type that given has, as T may be an interface.
func copyLike[T ensure.Object](given T, c Change) (live T, ok bool) {
	converted, err := object.InTypeOf(given, c.live.DeepCopyObject().(object.Object), c.GVK)
	if err != nil {
		return live, false
	}
	return converted.(T), true
}

// Condition sums the report up for a status: True with the reason Ready if the call
// succeeded and every given object is ready, and otherwise False with the reason Failed
// or Pending. It leaves LastTransitionTime to meta.SetStatusCondition.
func (r Report) Condition(conditionType string, generation int64) metav1.Condition {
	var failed, pending []string
	for _, c := range r.Changes {
		state, err := c.Pending()
		if err != nil {
			failed = append(failed, c.name()+": "+err.Error())
		} else if state != "" {
			pending = append(pending, c.name()+": "+state)
		}
	}
	if len(failed) == 0 && r.err != nil {
		failed = []string{r.err.Error()}
	}
	condition := metav1.Condition{Type: conditionType, ObservedGeneration: generation, Status: metav1.ConditionFalse}
	switch {
	case len(failed) > 0:
		condition.Reason = "Failed"
		condition.Message = firstOf(failed)
	case len(pending) > 0:
		condition.Reason = "Pending"
		condition.Message = firstOf(pending)
	default:
		condition.Status = metav1.ConditionTrue
		condition.Reason = "Ready"
		condition.Message = "every object is ready"
	}
	return condition
}

// firstOf keeps a message well under the 32 KiB that a condition may have.
func firstOf(lines []string) string {
	const shown, longest = 5, 1000
	var parts []string
	for _, line := range lines[:min(len(lines), shown)] {
		parts = append(parts, fmt.Sprintf("%.*s", longest, line))
	}
	if len(lines) > shown {
		parts = append(parts, fmt.Sprintf("and %d more", len(lines)-shown))
	}
	return strings.Join(parts, "; ")
}
