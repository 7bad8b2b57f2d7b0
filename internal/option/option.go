// Package option holds what a user's options ask for, for the packages that act on them.
package option

import (
	"time"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/kubekeep/kubekeep/internal/fingerprint"
	"github.com/kubekeep/kubekeep/internal/object"
)

// Settings are what package ensure's options set. It documents them.
type Settings struct {
	CreateOnly     bool
	Recreate       bool
	AllowDataLoss  bool
	DryRun         bool
	Optional       bool
	Initial        []string
	TakeOver       []string
	RequiredLabels map[string]string
	// Parent is meaningful when Controlled is set, so that nil is an error.
	Controlled bool
	Parent     object.Object
	// ParentMayLackUID is for controller-runtime's fake, which gives no object one.
	ParentMayLackUID bool
	Scheme           *runtime.Scheme

	Backoff   wait.Backoff
	Retriable func(error) bool

	Recorder Recorder
	// RecordExists asks for an Event when CreateOnly finds the object. Whatever serves
	// reconcilers clears it, as the Event would come again on every reconcile.
	RecordExists bool
	Regarding    runtime.Object

	// Ready, if set, is awaited after the write. ReadyType is an object of the
	// Go type that the caller's own check takes.
	Ready     func(object.Object, schema.GroupVersionKind) (pending string, err error)
	ReadyType object.Object

	CleanupTimeout time.Duration

	// Invalid is why an option cannot be used.
	Invalid error
}

// Recorder records Kubernetes Events, as those of events.k8s.io do.
type Recorder interface {
	Eventf(regarding, related runtime.Object, eventType, reason, action, note string, args ...any)
}

// Option is one change to the settings. The zero value changes nothing.
type Option struct{ set func(*Settings) }

// New returns the option that set is.
func New(set func(*Settings)) Option { return Option{set} }

// Apply makes the option's change.
func (s *Settings) Apply(o Option) {
	if o.set != nil {
		o.set(s)
	}
}

// Fingerprint covers the settings that decide whether an object needs a write.
func (s *Settings) Fingerprint() (sum fingerprint.Sum) {
	if s.CreateOnly {
		sum = sum.Text("CreateOnly")
	}
	if s.Controlled {
		sum = sum.Text("Controlled")
	}
	if !object.IsNil(s.Parent) {
		sum = sum.Text(string(s.Parent.GetUID())).Text(s.Parent.GetName())
	}
	if len(s.Initial)+len(s.TakeOver)+len(s.RequiredLabels) > 0 {
		sum = sum.Value(s.Initial).Value(s.TakeOver).Value(s.RequiredLabels)
	}
	return sum
}

// Deadline returns how long work that outlives the caller's context may take.
func (s *Settings) Deadline() time.Duration {
	if s.CleanupTimeout > 0 {
		return s.CleanupTimeout
	}
	return 30 * time.Second
}
