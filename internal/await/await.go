// Package await waits for objects to reach a state, through broken watches and
// API server restarts.
package await

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/kubekeep/kubekeep/internal/object"
)

// Source shows objects of one kind in one namespace.
type Source struct {
	// Read returns those of the named objects that exist. It may return more.
	Read func(ctx context.Context, names []string) (map[string]object.Object, error)
	// Watch starts at the present. Where it fails, Read is polled.
	Watch func(ctx context.Context) (watch.Interface, error)
}

// Check says what an object still waits for, or "" once it is done. An error ends
// the wait. The object is nil when absent, and the check must then be done or fail,
// as nothing would tell the watch's stale events from its new ones.
type Check func(object.Object) (pending string, err error)

// resync bounds how long a watch that silently stalled can hide a change.
const resync = 30 * time.Second

// Pending is an object to wait for, with what it was last known to wait for.
type Pending struct {
	State string
	Check Check
	// Recheck, if set, says how often to look again at an object that does not change.
	Recheck time.Duration
}

// Failures says, by name, which object ended a wait or which were still pending
// at its end.
type Failures map[string]error

// All returns once the check of each named object has been done, or one fails.
func All(ctx context.Context, source Source, checks map[string]Pending) Failures {
	w := waiter{source: source, checks: checks, resync: resync, pending: make(map[string]string, len(checks))}
	for name, p := range checks {
		w.pending[name] = cmp.Or(p.State, "not yet seen")
		w.resync = min(w.resync, cmp.Or(p.Recheck, resync))
	}
	delay := wait.Backoff{Duration: 20 * time.Millisecond, Factor: 2, Jitter: 0.2, Steps: 10, Cap: time.Second}.DelayFunc()
	for len(w.pending) > 0 {
		if failures := w.round(ctx); failures != nil || len(w.pending) == 0 {
			return failures
		}
		if Sleep(ctx, delay()) != nil {
			return w.unfinished(func(state string) error { return fmt.Errorf("%s: %w", state, Reason(ctx)) })
		}
	}
	return nil
}

type waiter struct {
	source  Source
	checks  map[string]Pending
	pending map[string]string
	resync  time.Duration
	// refusals counts reads refused in a row.
	refusals int
}

// round follows one watch. It opens it before reading, so that no change can
// fall between the two.
func (w *waiter) round(ctx context.Context) Failures {
	ctx, cancel := context.WithTimeout(ctx, resync)
	defer cancel()
	watcher, watchErr := w.source.Watch(ctx)
	if watchErr == nil {
		defer watcher.Stop()
	}
	names := slices.Sorted(maps.Keys(w.pending))
	objects, err := w.source.Read(ctx, names)
	if err != nil {
		return w.readFailed(ctx, err)
	}
	w.refusals = 0
	for _, name := range names {
		if failures := w.check(name, objects[name]); failures != nil {
			return failures
		}
	}
	recheck := time.After(w.resync)
	for watchErr == nil && len(w.pending) > 0 {
		select {
		case <-recheck:
			return nil
		case <-ctx.Done():
			return nil
		case event := <-watcher.ResultChan():
			obj, ok := event.Object.(object.Object)
			if !ok { // closed, or an error
				return nil
			}
			// A watch starts from the server's cache, which may be behind the read.
			if isOlder(obj, objects[obj.GetName()]) {
				continue
			}
			// A deletion carries the last state: a Job may finish and expire at once.
			if failures := w.check(obj.GetName(), obj); failures != nil {
				return failures
			}
			// Leaving a label selector looks like deletion, so only a read can tell.
			if _, waiting := w.pending[obj.GetName()]; waiting && event.Type == watch.Deleted {
				if failures := w.confirmGone(ctx, obj); failures != nil {
					return failures
				}
			}
		}
	}
	return nil
}

// isOlder reports whether obj is known to be an earlier version than read, which may be nil.
func isOlder(obj, read object.Object) bool {
	if read == nil || obj.GetResourceVersion() == read.GetResourceVersion() {
		return false
	}
	return object.AtLeast(read.GetResourceVersion(), obj.GetResourceVersion())
}

// confirmGone shows the check the object's last state as terminating, before its absence.
func (w *waiter) confirmGone(ctx context.Context, last object.Object) Failures {
	name := last.GetName()
	objects, err := w.source.Read(ctx, []string{name})
	if err != nil {
		return w.readFailed(ctx, err)
	}
	if objects[name] == nil {
		last = last.DeepCopyObject().(object.Object)
		last.SetDeletionTimestamp(new(metav1.Now()))
		if failures := w.check(name, last); failures != nil {
			return failures
		}
	}
	return w.check(name, objects[name])
}

// readFailed ends the wait only for a lasting error. A server that has just
// started refuses requests until it has loaded its RBAC rules.
func (w *waiter) readFailed(ctx context.Context, err error) Failures {
	const maxRefusals = 8
	if ctx.Err() != nil {
		return nil
	}
	for name, state := range w.pending {
		state, _, _ = strings.Cut(state, " (last read: ")
		w.pending[name] = fmt.Sprintf("%s (last read: %v)", state, err)
	}
	if Transient(err) {
		return nil
	}
	w.refusals++
	if w.refusals < maxRefusals {
		return nil
	}
	return w.unfinished(func(string) error { return err })
}

func (w *waiter) check(name string, obj object.Object) Failures {
	if _, waiting := w.pending[name]; !waiting {
		return nil
	}
	state, err := w.checks[name].Check(obj)
	if err != nil {
		return Failures{name: err}
	}
	w.pending[name] = state
	if state == "" {
		delete(w.pending, name)
	}
	return nil
}

func (w *waiter) unfinished(cause func(state string) error) Failures {
	failures := Failures{}
	for name, state := range w.pending {
		failures[name] = cause(state)
	}
	return failures
}

// Transient reports whether err may pass by itself: overload, a server error
// or a broken connection.
func Transient(err error) bool {
	var status apierrors.APIStatus
	if errors.As(err, &status) {
		code := status.Status().Code
		return code == 429 || (code >= 500 && !IsSchemaRefusal(err))
	}
	return utilnet.IsConnectionRefused(err) || utilnet.IsConnectionReset(err) || utilnet.IsProbableEOF(err) ||
		utilnet.IsHTTP2ConnectionLost(err) || utilnet.IsTimeout(err) || errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF)
}

// IsSchemaRefusal recognises the bare 500 with which the server answers an
// apply that does not fit the schema.
func IsSchemaRefusal(err error) bool {
	return err != nil && strings.Contains(err.Error(), "failed to create typed patch object")
}

// Sleep waits for d, or returns why ctx ended.
func Sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
	return Reason(ctx)
}

// Reason returns an error that matches both ctx.Err() and its cause, or nil.
func Reason(ctx context.Context) error {
	err := ctx.Err()
	if err == nil {
		return nil
	}
	if cause := context.Cause(ctx); !errors.Is(cause, err) {
		return fmt.Errorf("%w: %w", err, cause)
	}
	return context.Cause(ctx)
}
