// Package bundle installs, upgrades, rolls back and removes many objects as one.
//
// [Ensure] reads with one labelled LIST per kind and namespace, and writes only
// what differs, in stages: Namespaces and CRDs; what workloads need; workloads
// and custom resources; webhooks and API services. Each object goes through the
// same engine as package ensure.
//
// # Who owns what
//
// A bundle is an ApplySet (KEP-3659). Each member carries its label, and a parent
// ConfigMap records which kinds and namespaces hold members. The parent grows
// before the first member is written, shrinks last and is deleted last, so a
// process may be killed at any point and the next call still finds every member.
//
// A bundle outlives the process that ensured it; [Delete] removes it. The cleanup
// that Ensure returns is for undoing a set-up that failed later on.
//
// Every function is safe for concurrent use and leaves its inputs unchanged.
package bundle
