// Package events records what happened to an object as a Kubernetes Event.
package events

import (
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubekeep/kubekeep/internal/apply"
	"github.com/kubekeep/kubekeep/internal/object"
	"github.com/kubekeep/kubekeep/internal/option"
)

// Record emits the Event for a finished job, if the settings ask for one.
func Record(settings *option.Settings, ref object.Ref, outcome apply.Outcome, err error) {
	uneventful := err == nil && outcome.Action == apply.Unchanged
	if settings.Recorder == nil || settings.DryRun || uneventful {
		return
	}
	regarding := settings.Regarding
	if object.IsNil(regarding) {
		if outcome.Object == nil {
			return
		}
		regarding = outcome.Object
	}
	if err != nil {
		settings.Recorder.Event(regarding, corev1.EventTypeWarning, "EnsureFailed", err.Error())
		return
	}
	text := string(outcome.Action)
	reason := strings.ToUpper(text[:1]) + text[1:]
	if outcome.Action == apply.Exists {
		text = "already exists"
	}
	settings.Recorder.Event(regarding, corev1.EventTypeNormal, reason, ref.String()+" "+text)
}
