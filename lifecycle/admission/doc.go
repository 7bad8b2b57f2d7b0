// Package admission serves an admission webhook that installs, keeps and removes
// its own registration.
//
// [Handle] turns a function into an http.Handler, and [LabelApps] is one such
// function. [StartCertificates] keeps TLS material that all replicas share.
// [Start] mounts a handler on a [Mux] and registers it.
//
// # Who owns what
//
// The caller runs the HTTPS server, and owns each worker that a Start function
// returns. Start the certificates, the server and the app mapper before the
// webhook, and stop them after it; a lifecycle.Catacomb does so by itself. The
// context of a Start function bounds the start only.
//
// Replicas share one webhook configuration. Each holds a Lease, and only the last
// to leave unregisters, so a rolling update opens no gap. The certificates' Secret
// is never deleted.
package admission
