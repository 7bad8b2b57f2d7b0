// Package ensure puts one object into Kubernetes, keeps it as desired, and
// takes it out again. It works on any generated client, on [Dynamic] and
// [Typed] ones, and on client-go's fakes.
//
// After [Ensure], the fields set in the desired object have those values, the
// fields that only this owner set and no longer sets are gone, and all others
// are untouched. It reads once and writes only if it must.
//
// # Who cleans up
//
// Objects outlive the process that made them. Remove durable ones with [Delete]
// or [DeleteAll] when the thing that they serve is removed. The [Cleanup] that
// Ensure returns is for undoing a set-up that failed halfway, and for objects
// private to one process. Do not defer it for a durable object: during a
// rolling update the old pod would delete what its successor needs.
//
// Every function is safe for concurrent use and leaves its inputs unchanged.
package ensure
