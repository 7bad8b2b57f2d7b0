// Package bundle installs, upgrades, rolls back and removes many objects as one,
// safely beside other replicas and other writers.
//
// A call of [Ensure] has five steps:
//
//  1. Read the members, with one labelled LIST for each kind and namespace.
//  2. Plan what each needs. A call with nothing to do ends here, and writes nothing.
//  3. Claim the bundle, so that only one call at a time changes it.
//  4. Write what differs: Namespaces and CRDs, and then each wave in stages: what
//     workloads need; workloads and custom resources; webhooks and API services.
//  5. Prune the members that are no longer given, if asked to.
//
// # Who owns what
//
// A bundle is an ApplySet (KEP-3659). Each of its objects, called members, carries
// its label. A ConfigMap, the parent, holds the claim and records which kinds and
// namespaces have members. The parent grows before the first member is written and
// shrinks last, so a process may be killed at any point and the next call still
// finds every member.
//
// A bundle outlives the process that ensured it; [Delete] removes it. The cleanup
// that Ensure returns is for undoing a set-up that failed later on. No prune,
// delete, rollback, cleanup or recreate removes a member that is annotated
// kubekeep/keep: "true", or without [AllowDataLoss] one that holds data.
//
// Every function is safe for concurrent use and leaves its inputs unchanged.
package bundle
