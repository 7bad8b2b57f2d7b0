// Package kubekeep is the root of a library for services that put things into
// Kubernetes, keep them there and take them out again. It exports nothing;
// import the packages that you need:
//
//   - ensure: idempotent Ensure, Get and Delete for one object.
//   - ensure/ensuretest: client-go fakes that behave like an API server.
//   - labels: label sets and selectors that are always valid.
package kubekeep
