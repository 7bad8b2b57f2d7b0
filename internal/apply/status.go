package apply

import (
	"context"
	"strings"

	"github.com/kubekeep/kubekeep/internal/await"
	"github.com/kubekeep/kubekeep/internal/object"
)

// omitIgnoredStatus asks the server whether it stores the body's status, which it
// does unless the kind has a status subresource.
func (w *write) omitIgnoredStatus(ctx context.Context) {
	if w.draft.content["status"] == nil || (w.current != nil && w.body.ownsStatus(w.current)) {
		return
	}
	var probe *write
	send := func(ctx context.Context) (object.Object, error) {
		probe = w.statusProbe()
		return probe.send(ctx)
	}
	reply, err := withRemedies(ctx, send, w.draft.omitNulls)
	ignored := err == nil && !probe.body.ownsStatus(reply)
	if ignored || (await.IsSchemaRefusal(err) && strings.Contains(err.Error(), ".status")) {
		w.draft.omit(func(field string) bool { return field == "status" })
	}
}

// statusProbe returns a trial of the status. To an existing object it adds nothing
// else, under another manager's name, so that no leftover can get in its way.
func (w *write) statusProbe() *write {
	probe := w.trial()
	if w.current != nil {
		probe.edit = edit{}
		probe.body = new(*w.body)
		probe.body.owner.name = editor
		probe.draft = &draft{content: map[string]any{"status": w.draft.content["status"]}}
	}
	return probe
}
