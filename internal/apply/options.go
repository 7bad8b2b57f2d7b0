package apply

import (
	"context"
	"errors"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/wait"
)

// Errors that callers test for; package ensure documents them.
var (
	ErrNotOwned    = errors.New("object belongs to someone else")
	ErrTerminating = errors.New("object is being deleted")
	ErrDataLoss    = errors.New("deleting it would lose data; pass AllowDataLoss to permit that")
	ErrFailed      = errors.New("object has failed")
)

// Options are what package ensure's options set.
type Options struct {
	CreateOnly     bool
	Recreate       bool
	AllowDataLoss  bool
	DryRun         bool
	Initial        []string
	TakeOver       []string
	RequiredLabels map[string]string
	// Parent is meaningful when Controlled is set, so that nil is an error.
	Controlled bool
	Parent     Object
	Scheme     *runtime.Scheme

	Backoff   wait.Backoff
	Retriable func(error) bool

	Recorder  Recorder
	Regarding runtime.Object

	// Ready, if set, is awaited after the write. ReadyType is an object of the
	// Go type that the caller's own check takes.
	Ready     func(Object, schema.GroupVersionKind) (pending string, err error)
	ReadyType Object

	CleanupTimeout time.Duration

	// HashAside hashes a large body while Job.Run makes its first read. Nothing
	// else may then use the body before Run.
	HashAside bool
	// Offline works out a dry run here, as the server lacks what it depends on.
	Offline bool
	// SoleManager says that nothing but the engine writes under the owner's name.
	SoleManager bool
	// Labels are added to the body.
	Labels map[string]string
	// Guard may refuse an existing object. The write then fails, and starts over,
	// if the object has changed since Guard saw it.
	Guard func(live Object) error
	// Gate may refuse the delete of a recreate. If it is nil, the engine refuses
	// to lose data.
	Gate func(ctx context.Context, live Object) error
}

// Recorder records Kubernetes Events.
type Recorder interface {
	Event(object runtime.Object, eventType, reason, message string)
}

// Deadline returns how long work that outlives the caller's context may take.
func (o *Options) Deadline() time.Duration {
	if o.CleanupTimeout > 0 {
		return o.CleanupTimeout
	}
	return 30 * time.Second
}

func (o *Options) dryRun() []string {
	if o.DryRun {
		return []string{metav1.DryRunAll}
	}
	return nil
}
