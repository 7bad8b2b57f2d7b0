package apply

import (
	"k8s.io/apimachinery/pkg/types"

	"github.com/kubekeep/kubekeep/internal/object"
	"github.com/kubekeep/kubekeep/internal/quirks"
)

// Summary is all that a call which writes nothing must know of a body. It is small, and
// shares nothing with the desired object.
type Summary struct {
	// body has no content.
	body Body
	// Owners are the UIDs of the owners that the body names, and Controller its controller's.
	Owners     []types.UID
	Controller types.UID
	// Aggregates is set for a ClusterRole whose rules a controller sets.
	Aggregates bool
}

// Summary returns the body's.
func (b *Body) Summary() *Summary {
	s := &Summary{
		body:       Body{Ref: b.Ref, owner: b.owner, digest: b.digest, controller: b.controller},
		Aggregates: quirks.Aggregates(b.Ref.GVK.GroupKind(), b.content),
	}
	s.Owners, s.Controller = b.owners()
	return s
}

// Ref identifies the body's object.
func (s *Summary) Ref() object.Ref { return s.body.Ref }

// PublicDigest is [Body.PublicDigest].
func (s *Summary) PublicDigest() string { return s.body.PublicDigest() }

// Recall returns the action for a live object that is remembered to need no write, or "".
// The summary stands in for the job's body.
func (j *Job) Recall(s *Summary, live object.Object) Action {
	summarized := Job{Body: &s.body, Settings: j.Settings, Memo: j.Memo, Guard: j.Guard}
	switch {
	case summarized.CheckWritable(live) != nil:
	case j.Settings.CreateOnly:
		return Exists
	case summarized.Remembers(live):
		return Unchanged
	}
	return ""
}
