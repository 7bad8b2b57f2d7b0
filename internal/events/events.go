// Package events records what happened to an object as a Kubernetes Event.
package events

import (
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/kubekeep/kubekeep/internal/apply"
	"github.com/kubekeep/kubekeep/internal/object"
	"github.com/kubekeep/kubekeep/internal/option"
)

// maxNote is the events API's limit, in bytes.
const maxNote = 1024

// Record emits the Event for a finished job, if the settings ask for one.
func Record(settings *option.Settings, ref object.Ref, outcome apply.Outcome, err error) {
	if settings.Recorder == nil || settings.DryRun {
		return
	}
	if err == nil && !isNews(settings, outcome.Action) {
		return
	}
	regarding := settings.Regarding
	related := reference(ref, outcome.Object)
	if object.IsNil(regarding) {
		if outcome.Object == nil {
			return
		}
		regarding = outcome.Object
		related = nil
	}
	if err != nil {
		note := err.Error()
		note = strings.ToValidUTF8(note[:min(len(note), maxNote)], "")
		settings.Recorder.Eventf(regarding, related, corev1.EventTypeWarning, "EnsureFailed", "Ensure", "%s", note)
		return
	}
	action := string(outcome.Action)
	reason := strings.ToUpper(action[:1]) + action[1:]
	if outcome.Action == apply.Exists {
		action = "already exists"
	}
	settings.Recorder.Eventf(regarding, related, corev1.EventTypeNormal, reason, "Ensure", "%s %s", ref, action)
}

func isNews(settings *option.Settings, action apply.Action) bool {
	switch action {
	case "", apply.Unchanged, apply.Skipped:
		return false
	case apply.Exists:
		return settings.RecordExists
	}
	return true
}

// reference has the live object's version, if there is one. A recorder would otherwise
// fold a second update into the count of the first.
func reference(ref object.Ref, live object.Object) runtime.Object {
	if ref.Name == "" {
		return nil
	}
	related := &corev1.ObjectReference{APIVersion: ref.GVK.GroupVersion().String(), Kind: ref.GVK.Kind, Namespace: ref.Namespace, Name: ref.Name}
	if live != nil {
		related.UID = live.GetUID()
		related.ResourceVersion = live.GetResourceVersion()
	}
	return related
}
