// Package operator keeps the objects of a controller-runtime reconciler.
//
// [Operator.Children] is for all that a custom resource yields: one call creates,
// updates and prunes them, and makes no request while nothing has changed. [Ensure]
// and [Delete] are for a single object, and read from the manager's cache.
//
// # Who owns what
//
// A child has its parent's label and, where that is legal and loses no data, a
// controller reference. The garbage collector deletes those that have one. For the
// rest, give the parent a finalizer and call [Children.Finalize].
//
// Everything here is safe for concurrent use, except that two calls on the children of
// one parent must not overlap. A controller's queue sees to that. No input is changed.
package operator
