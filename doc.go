// Package kubekeep is the root of a library for services that put things into
// Kubernetes, keep them there and take them out again. It exports nothing;
// import the packages that you need:
//
//   - ensure: idempotent Ensure, Get and Delete for one object.
//   - ensure/bundle: the same for many objects, with order, prune, wait and rollback.
//   - ensure/operator: the same for the children of a controller-runtime reconciler.
//   - ensure/manifest: YAML and JSON to objects.
//   - ensure/ensuretest: client-go fakes that behave like an API server.
//   - lifecycle: one owner for goroutines and cleanups, which stops them in order.
//   - lifecycle/keeper: a worker that repairs drift.
//   - lifecycle/admission: a worker that serves and registers admission webhooks.
//   - lifecycle/leader: work that runs only while a Lease is held.
//   - webhookclient: cached clients for calling webhooks.
//   - labels: label sets and selectors that are always valid.
package kubekeep
