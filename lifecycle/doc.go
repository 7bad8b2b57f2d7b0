// Package lifecycle gives a service one owner for its goroutines, workers and
// cleanups, and stops them in order.
//
// [Invoke] starts a [Catacomb], which runs a Work function. Work registers
// children with [Catacomb.Go] and [Catacomb.Add] and cleanups with
// [Catacomb.Defer], then usually waits for its context to end.
//
// # Stopping
//
// Kill, Fail, a failing child, the end of Invoke's context, or Work returning
// closes [Catacomb.Dying] and cancels Work's context, and only that. Once Work
// has returned, the children and cleanups unwind one at a time, last registered
// first. Each step has a deadline; one that overruns is named in the error and
// left behind. Then [Catacomb.Dead] closes and Wait returns every failure.
//
// # Who owns what
//
// The caller of Invoke owns the catacomb, and must Wait for it or Add it to
// another. A catacomb owns every worker given to Invoke or Add, even if that
// call fails: it is then stopped and awaited before the call returns.
//
// Invoke is the only function whose context stops what it starts. So give a
// nested catacomb context.WithoutCancel(ctx): with Work's own context it would
// stop at once, and not in its turn.
//
// The package imports only the standard library and never logs.
package lifecycle
