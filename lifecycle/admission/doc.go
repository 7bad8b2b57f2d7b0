// Package admission serves admission webhooks that install, keep and remove
// their own registration, with no certificate manager.
//
// [Serve] runs one replica: its certificates, its HTTPS server and its webhooks.
// [Handle] turns a function into a webhook's handler. [Unregister] is for an
// uninstaller.
//
// For a server of your own, [StartCertificates] keeps TLS material that all
// replicas share, and [Start] mounts one handler on a [Mux] and registers it.
// An [Injection] keeps the CA in objects that you create.
//
// # Who owns what
//
// The caller owns each worker that Serve or a Start function returns. Their
// context bounds the start only, and a failed start takes back what it
// registered. With Start, the caller also runs the HTTPS server. Start the
// certificates, the server and the app mapper before the webhook, and stop them
// after it; a lifecycle.Catacomb does so by itself.
//
// Replicas share one configuration for each webhook. Each holds a Lease, and only
// the last to leave unregisters, so a rolling update opens no gap. A webhook that
// fails closed stays even then: until Unregister, until its namespace goes, or
// until replicas that do not want it serve its Service. The certificates' Secret
// is never deleted.
//
// While releases differ in their webhooks, a replica sends the API server on to one
// that has the webhook which it lacks.
package admission
