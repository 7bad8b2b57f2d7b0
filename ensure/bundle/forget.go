package bundle

import (
	"context"
	"maps"

	"k8s.io/apimachinery/pkg/util/sets"
)

// The parent forgets a run before the deletes that undo it. If it did so afterwards, a
// crash between the two would leave a Job recorded as run although its work is gone.

// forgetting is such a change to the record, under the present claim.
type forgetting struct {
	before record
	change func(*record)
}

// takeBack is for a call that has deleted nothing after all.
func (f *forgetting) takeBack(r *record) {
	if f != nil {
		r.ran = f.before.ran
		r.installing = f.before.installing
	}
}

// repeat makes the change again, over what the call has noted of its own runs.
func (f *forgetting) repeat(r *record) {
	if f != nil {
		f.change(r)
	}
}

// forgetIn returns r with the change, which the release of the claim repeats or takes back.
func (op *operation) forgetIn(r record, change func(*record)) record {
	op.claim.forgetting = &forgetting{before: r, change: change}
	change(&r)
	return r
}

// forget stores the change, if the call holds the claim. A failure must not stop the
// deletes, as they may be what removes a webhook that refuses the parent.
func (op *operation) forget(ctx context.Context, change func(*record)) {
	if !op.claim.held() {
		return
	}
	if op.forgetIn(op.record, change).says(op.record) {
		return
	}
	ctx, cancel := closing(ctx)
	defer cancel()
	_, _ = op.amend(ctx, op.record, op.claim.token, change) // the release tries again
}

// startingOver returns the change after which the next Ensure is a first install. That
// call deletes those of the tasks that are still there, so that they run again too. The
// tasks that an earlier delete has left stay among them.
func startingOver(tasks sets.Set[identity]) func(*record) {
	return func(r *record) {
		marked := runs{}
		maps.Copy(marked, r.ran)
		maps.DeleteFunc(marked, func(_ identity, state string) bool { return state != deleting })
		for task := range tasks {
			marked[task] = deleting
		}
		r.installing = true
		r.ran = marked
	}
}
