package ensure

import (
	"errors"
	"fmt"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/kubekeep/kubekeep/internal/await"
	"github.com/kubekeep/kubekeep/internal/object"
	"github.com/kubekeep/kubekeep/internal/option"
	"github.com/kubekeep/kubekeep/internal/ready"
	"github.com/kubekeep/kubekeep/labels"
)

// Option changes what [Ensure] does. The zero value changes nothing.
type Option option.Option

func newOption(set func(*option.Settings)) Option { return Option(option.New(set)) }

// CreateOnly creates the object if it is absent, and never touches an existing
// one. Of many concurrent callers, one gets [Created] and the rest [Exists].
func CreateOnly() Option { return newOption(func(o *option.Settings) { o.CreateOnly = true }) }

// Optional gives [Skipped], and no error, while the server does not serve the object's
// kind, as when its CRD is not installed.
func Optional() Option { return newOption(func(o *option.Settings) { o.Optional = true }) }

// Initial sets the given fields where the live object lacks them, and keeps
// their live values from then on: replicas under an autoscaler, a generated
// password. Paths are written as in [Result.Changed]. One that the desired
// object does not set is an error. For a flag or a count that its Go type leaves
// out when zero, an absence is the live value.
func Initial(paths ...string) Option {
	return newOption(func(o *option.Settings) { o.Initial = append(o.Initial, paths...) })
}

// RequireLabels gives [ErrNotOwned] for an existing object that lacks any of
// these labels. It does not add them.
func RequireLabels(set labels.Set) Option {
	return newOption(func(o *option.Settings) { o.RequiredLabels = labels.Merge(o.RequiredLabels, set) })
}

// TakeOver inherits the fields that the named managers wrote, in whatever way, so that
// those which the desired object lacks are removed. Finalizers, status and what was written
// through a subresource are not inherited. It acts once on an object: what is written under
// such a name after that stays.
func TakeOver(managers ...string) Option {
	return newOption(func(o *option.Settings) { o.TakeOver = append(o.TakeOver, managers...) })
}

// ControlledBy makes parent the object's controller, so that the garbage
// collector deletes it with the parent. An object with another controller gives
// [ErrNotOwned]. The parent must have a UID, and be cluster-scoped or in the
// object's namespace.
func ControlledBy(parent Object) Option {
	return newOption(func(o *option.Settings) {
		o.Controlled = true
		o.Parent = parent
	})
}

// RecreateIfImmutable deletes the object and makes it again when the server
// refuses to change an immutable field, but only after a dry run has shown that
// it accepts the replacement. Fields that others set are lost. A StatefulSet's Pods
// keep running unless its selector or Service changes. A desired object that is the
// same as last time never causes a recreate.
func RecreateIfImmutable() Option { return newOption(func(o *option.Settings) { o.Recreate = true }) }

// AllowDataLoss lets [RecreateIfImmutable] delete a Namespace, a
// CustomResourceDefinition, a PersistentVolume, a PersistentVolumeClaim, or a
// StatefulSet whose claims are deleted with it.
func AllowDataLoss() Option { return newOption(func(o *option.Settings) { o.AllowDataLoss = true }) }

// Retry makes up to backoff.Steps attempts while retriable accepts the error.
// It ends with the last error, and at once when the context ends. A nil
// retriable accepts NotFound (the kind or the namespace is not there yet), 429,
// 5xx and broken connections.
func Retry(backoff wait.Backoff, retriable func(error) bool) Option {
	if retriable == nil {
		retriable = func(err error) bool { return apierrors.IsNotFound(err) || await.Transient(err) }
	}
	return newOption(func(o *option.Settings) {
		o.Backoff = backoff
		o.Retriable = retriable
	})
}

// Recorder records Kubernetes Events, as client-go's record.EventRecorder does.
type Recorder interface {
	Event(regarding runtime.Object, eventType, reason, message string)
}

// coreRecorder gives a [Recorder] the method of the current API.
type coreRecorder struct{ Recorder }

func (r coreRecorder) Eventf(regarding, _ runtime.Object, eventType, reason, _, note string, args ...any) {
	r.Event(regarding, eventType, reason, fmt.Sprintf(note, args...))
}

// Events records an Event on regarding for each write or failure, with the reason
// Created, Updated, Recreated or EnsureFailed. If regarding is nil, the Event is on the
// live object. A dry run records nothing. For start-up code, a [Recorder] also gets the
// reason Exists from an [Ensure] whose client is not [Cached].
//
// The recorder is a [Recorder], or an events.EventRecorder of client-go's current API,
// which also gets the object as related. No Go type covers both; any other is an error.
func Events(recorder any, regarding runtime.Object) Option {
	return newOption(func(o *option.Settings) {
		o.Regarding = regarding
		o.RecordExists = false
		switch recorder := recorder.(type) {
		case nil:
			o.Recorder = nil
		case option.Recorder:
			o.Recorder = recorder
		case Recorder:
			o.Recorder = coreRecorder{recorder}
			o.RecordExists = true // this kind of recorder throttles repeats
		default:
			o.Invalid = fmt.Errorf("the recorder is a %T, not a record.EventRecorder or an events.EventRecorder", recorder)
		}
	})
}

// WaitReady waits, until the context ends, for the object to be ready in the
// sense of [Readiness]. A failed object ends the wait with [ErrFailed].
func WaitReady() Option {
	return newOption(func(o *option.Settings) {
		o.Ready = ready.Check
		o.ReadyType = nil
	})
}

// ReadyWhen is [WaitReady] with the caller's own check. An error from it ends
// the wait.
func ReadyWhen[T Object](isReady func(T) (bool, error)) Option {
	check := func(live object.Object, gvk schema.GroupVersionKind) (string, error) {
		obj, err := object.As[T](live.DeepCopyObject().(object.Object), gvk) // live may be a cache's
		if err != nil {
			return "", err
		}
		if done, err := isReady(obj); done || err != nil {
			return "", err
		}
		return "not ready", nil
	}
	return newOption(func(o *option.Settings) {
		o.Ready = check
		o.ReadyType = object.New[T]()
		if isReady == nil {
			o.Invalid = errors.New("the check of ReadyWhen is nil")
		}
	})
}

// DryRun reports what would happen, as judged by the server, and stores
// nothing. It does not wait.
func DryRun() Option { return newOption(func(o *option.Settings) { o.DryRun = true }) }

// Scheme gives the kinds of Go types that neither client-go nor the client
// knows, such as that of a [ControlledBy] parent.
func Scheme(s *runtime.Scheme) Option { return newOption(func(o *option.Settings) { o.Scheme = s }) }

// CleanupTimeout bounds each call of the [Cleanup]. The default is 30 seconds.
func CleanupTimeout(d time.Duration) Option {
	return newOption(func(o *option.Settings) { o.CleanupTimeout = d })
}
