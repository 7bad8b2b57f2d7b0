package lifecycle

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"runtime/debug"
	"time"
)

var (
	// ErrDying means that the catacomb has begun to stop. It is the cause of a
	// clean stop, and Work may return it without failing.
	ErrDying = errors.New("catacomb is stopping")
	// ErrStopTimeout means that a step overran Plan.StopTimeout and was left running.
	ErrStopTimeout = errors.New("did not stop within the timeout")
)

// timeoutError is ErrStopTimeout with the step that was left running.
type timeoutError struct {
	step    *step
	timeout time.Duration
}

func (e *timeoutError) Error() string { return fmt.Sprintf("%v of %v", ErrStopTimeout, e.timeout) }

func (e *timeoutError) Unwrap() error { return ErrStopTimeout }

// PanicError is a panic, or a call of runtime.Goexit, turned into an error.
type PanicError struct {
	// Value is what was passed to panic; it is nil for runtime.Goexit.
	Value any
	Stack []byte
}

func (p *PanicError) Error() string {
	if p.Value == nil {
		return fmt.Sprintf("runtime.Goexit was called\n%s", p.Stack)
	}
	return fmt.Sprintf("panic: %v\n%s", p.Value, p.Stack)
}

// Unwrap returns Value if it is an error.
func (p *PanicError) Unwrap() error {
	err, _ := p.Value.(error)
	return err
}

// guard passes fn's result to report however fn ends. Since runtime.Goexit
// cannot be stopped, nothing may follow guard in its goroutine.
func guard(fn func() error, report func(error)) {
	var err error
	returned := false
	defer func() {
		if !returned {
			err = &PanicError{Value: recover(), Stack: debug.Stack()}
		}
		report(err)
	}()
	err = fn()
	returned = true
}

// withoutStop removes from err what only says that ctx has ended.
func withoutStop(ctx context.Context, err error) error {
	if err == nil || ctx.Err() == nil {
		return err
	}
	rest, _ := without(err, ctx.Err(), context.Cause(ctx))
	return rest
}

// without looks at each part of err on its own: errors.Is would also drop a
// real error that is joined to a cancellation.
func without(err, ended, cause error) (rest error, changed bool) {
	if err == nil {
		return nil, false
	}
	if reflect.ValueOf(err).Comparable() && err == cause { //nolint:errorlint // identity is the point
		return nil, true
	}
	if _, panicked := err.(*PanicError); panicked { //nolint:errorlint // the parts are visited below
		return err, false
	}
	parts := partsOf(err)
	if len(parts) == 0 {
		isStop := errors.Is(err, ended) || errors.Is(err, context.Canceled) || errors.Is(err, ErrDying)
		if isStop {
			return nil, true
		}
	}
	left := make([]error, len(parts))
	for i, part := range parts {
		var dropped bool
		left[i], dropped = without(part, ended, cause)
		changed = changed || dropped
	}
	if changed {
		return errors.Join(left...), true
	}
	return err, false
}

// partsOf returns the errors that err directly wraps.
func partsOf(err error) []error {
	switch wrapper := err.(type) { //nolint:errorlint // this is the unwrapping
	case interface{ Unwrap() []error }:
		return wrapper.Unwrap()
	case interface{ Errors() []error }: // Kubernetes' aggregates
		return wrapper.Errors()
	case interface{ Unwrap() error }:
		return []error{wrapper.Unwrap()}
	}
	return nil
}
