// Package ready says whether an object has reached the state that it asks for. It
// follows kstatus, with one table of corrections, and makes no request.
package ready

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/cli-utils/pkg/kstatus/status"

	"github.com/kubekeep/kubekeep/internal/kinds"
	"github.com/kubekeep/kubekeep/internal/object"
	"github.com/kubekeep/kubekeep/internal/tree"
)

// ErrFailed marks an object that will not become ready; package ensure documents it.
var ErrFailed = errors.New("object has failed")

// subject is the part of an object that its readiness depends on.
type subject struct {
	live         object.Object
	spec, status map[string]any
	// waited is how long a wait has seen this generation, or nil outside a wait.
	waited *time.Duration
}

// verdict is what a correction says. The zero value leaves the object to kstatus.
type verdict struct {
	state   status.Status
	message string
}

func done() verdict { return verdict{state: status.CurrentStatus} }

func pending(format string, args ...any) verdict {
	return verdict{status.InProgressStatus, fmt.Sprintf(format, args...)}
}

func failed(format string, args ...any) verdict {
	return verdict{status.FailedStatus, fmt.Sprintf(format, args...)}
}

// Check says what live still waits for, or "" if it is ready.
func Check(live object.Object, gvk schema.GroupVersionKind) (string, error) {
	s, err := subjectOf(live, gvk)
	if err != nil {
		return "", err
	}
	v := s.correct(gvk.GroupKind())
	if v.state == "" {
		if v, err = s.kstatus(gvk); err != nil {
			return "", err
		}
	}
	switch v.state {
	case status.CurrentStatus:
		return "", nil
	case status.FailedStatus:
		return "", fmt.Errorf("%w: %s", ErrFailed, v.message)
	}
	return "not ready: " + v.message, nil
}

func subjectOf(live object.Object, gvk schema.GroupVersionKind) (subject, error) {
	s, err := withStatusOnly(live)
	if err != nil || gvk.GroupKind() == kinds.CRD { // its spec is large, and says nothing of this
		return s, err
	}
	spec, err := tree.ObservedField(s.live, "spec")
	s.spec = tree.Map(spec)
	return s, err
}

func withStatusOnly(live object.Object) (subject, error) {
	s := subject{live: live}
	if w, inWait := live.(awaited); inWait {
		s = subject{live: w.Object, waited: &w.waited}
	}
	state, err := tree.ObservedField(s.live, "status")
	s.status = maps.Clone(tree.Map(state))
	// kstatus fails on a form that it does not expect.
	if generation, known := number(s.status["observedGeneration"]); known {
		s.status["observedGeneration"] = generation
	} else {
		delete(s.status, "observedGeneration")
	}
	if tree.List(s.status["conditions"]) == nil {
		delete(s.status, "conditions")
	}
	return s, err
}

func (s subject) kstatus(gvk schema.GroupVersionKind) (verdict, error) {
	u := &unstructured.Unstructured{Object: map[string]any{"spec": s.spec, "status": s.status}}
	u.SetGroupVersionKind(gvk)
	u.SetGeneration(s.live.GetGeneration())
	u.SetCreationTimestamp(s.live.GetCreationTimestamp())
	u.SetDeletionTimestamp(s.live.GetDeletionTimestamp())
	result, err := status.Compute(u)
	if err != nil {
		return verdict{}, err
	}
	return verdict{result.Status, result.Message}, nil
}

// number also reads one that a controller wrote as a string.
func number(value any) (int64, bool) {
	switch value := value.(type) {
	case int64:
		return value, true
	case float64:
		return int64(value), true
	case string:
		parsed, err := strconv.ParseInt(value, 10, 64)
		return parsed, err == nil
	}
	return 0, false
}

// count returns a counter of the status, which leaves out a zero.
func (s subject) count(name string) int64 {
	n, _ := number(s.status[name])
	return n
}

// condition is one entry of a list of conditions. It is nil if there is none.
type condition map[string]any

func conditionOf(holder map[string]any, name string) condition {
	for _, entry := range tree.List(holder["conditions"]) {
		if tree.Map(entry)["type"] == name {
			return tree.Map(entry)
		}
	}
	return nil
}

func (c condition) isTrue() bool { return c["status"] == string(metav1.ConditionTrue) }

// isStale reports whether the condition says that it is about an earlier generation.
func (c condition) isStale(live object.Object) bool {
	observed, known := number(c["observedGeneration"])
	return known && observed > 0 && observed < live.GetGeneration()
}

func (c condition) explanation() string {
	var parts []string
	for _, name := range []string{"reason", "message"} {
		if text, _ := c[name].(string); text != "" {
			parts = append(parts, text)
		}
	}
	return cmp.Or(strings.Join(parts, ": "), "no reason is given")
}

// Finished is the check of a Job, or of a Pod that is meant to run to its end. Unlike Check,
// it does not accept a Job that is suspended.
func Finished(live object.Object, gvk schema.GroupVersionKind) (string, error) {
	s, err := withStatusOnly(live)
	switch {
	case err != nil:
		return "", err
	case s.status["phase"] == string(corev1.PodSucceeded) || conditionOf(s.status, "Complete").isTrue():
		return "", nil
	case gvk.GroupKind() == kinds.Job && job(s).state == status.FailedStatus:
		return Check(live, gvk)
	case s.status["phase"] == string(corev1.PodFailed):
		return "", fmt.Errorf("%w: its phase is Failed", ErrFailed)
	}
	return "not ready: it has not finished", nil
}
