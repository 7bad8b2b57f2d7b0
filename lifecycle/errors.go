package lifecycle

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"runtime/debug"
)

var (
	// ErrDying means that the catacomb has begun to stop. It is the cause of a
	// clean stop, and Work may return it without failing.
	ErrDying = errors.New("catacomb is stopping")
	// ErrStopTimeout means that a step overran Plan.StopTimeout and was left running.
	ErrStopTimeout = errors.New("did not stop within the timeout")
)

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
	ended, cause := ctx.Err(), context.Cause(ctx)
	return without(err, func(part error) bool {
		//nolint:errorlint // without unwraps; errors.Is would drop a real error joined to one of these
		if part == ended || part == context.Canceled || part == ErrDying || same(part, cause) {
			return true
		}
		matcher, ok := part.(interface{ Is(error) bool }) // as net's "operation was canceled"
		return ok && matcher.Is(ended)
	})
}

// same is ==, for errors whose type may not allow it.
func same(a, b error) bool {
	return a == nil && b == nil || reflect.ValueOf(a).Comparable() && a == b //nolint:errorlint // identity is the point
}

// without returns err less the parts that drop accepts, or nil if no other is left.
func without(err error, drop func(error) bool) error {
	if err == nil || drop(err) {
		return nil
	}
	var parts []error
	switch wrapper := err.(type) { //nolint:errorlint // this is the unwrapping
	case *PanicError:
	case interface{ Unwrap() []error }:
		parts = wrapper.Unwrap()
	case interface{ Unwrap() error }:
		parts = []error{wrapper.Unwrap()}
	}
	var left []error
	changed := false
	for _, part := range parts {
		rest := without(part, drop)
		changed = changed || part != nil && (rest == nil || reflect.ValueOf(part).Comparable() && !same(part, rest))
		left = append(left, rest)
	}
	if changed {
		return errors.Join(left...)
	}
	return err
}
