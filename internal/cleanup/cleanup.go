// Package cleanup makes the closures that undo a call.
package cleanup

import (
	"sync"
)

// UntilSuccess returns a cleanup that may be called again or concurrently, and
// that does nothing once it has succeeded.
func UntilSuccess(undo func() error) func() error {
	var mu sync.Mutex
	done := false
	return func() error {
		mu.Lock()
		defer mu.Unlock()
		if done {
			return nil
		}
		err := undo()
		done = err == nil
		return err
	}
}

// None is the cleanup of a call that created nothing.
func None() error { return nil }
