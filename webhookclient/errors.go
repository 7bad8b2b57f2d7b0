package webhookclient

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/kubekeep/kubekeep/internal/bounded"
)

// ErrCallingWebhook means that a webhook gave no valid answer, so that a failure
// policy applies. A denial is an answer, and never this error.
type ErrCallingWebhook struct {
	WebhookName string
	Reason      error
	// Status is what an API server would tell its own client.
	Status *apierrors.StatusError
}

func (e *ErrCallingWebhook) Error() string {
	return fmt.Sprintf("failed calling webhook %q: %v", e.WebhookName, e.Reason)
}

// Unwrap returns Reason.
func (e *ErrCallingWebhook) Unwrap() error { return e.Reason }

func callError(name string, reason error) error {
	err := &ErrCallingWebhook{WebhookName: name, Reason: reason}
	err.Status = apierrors.NewInternalError(err)
	return err
}

// Reasons to test for with errors.Is.
var (
	// ErrClosed means that the manager was closed.
	ErrClosed = errors.New("the client manager is closed")
	// ErrResponseTooLarge means that a reply passed the limit of [WithMaxResponseBytes].
	ErrResponseTooLarge = bounded.ErrTooLarge
)

// Outcome classes a call for metrics.
type Outcome string

// The outcomes of a call.
const (
	OutcomeOK Outcome = "ok"
	// OutcomeDenied is a valid admission reply that does not allow the request.
	OutcomeDenied   Outcome = "denied"
	OutcomeTimeout  Outcome = "timeout"
	OutcomeCanceled Outcome = "canceled"
	// OutcomeBlocked is an address that the address filter refused.
	OutcomeBlocked Outcome = "blocked"
	// OutcomeTLS is a server certificate that could not be verified.
	OutcomeTLS Outcome = "tls"
	// OutcomeConnection is any other failure to resolve, connect, send or receive.
	OutcomeConnection Outcome = "connection"
	// OutcomeStatus is an HTTP status outside 2xx, a redirect included.
	OutcomeStatus   Outcome = "status"
	OutcomeTooLarge Outcome = "too-large"
	// OutcomeInvalid is an admission reply that failed verification.
	OutcomeInvalid Outcome = "invalid"
)

// classed is an error whose outcome its type cannot tell.
type classed struct {
	error
	outcome Outcome
}

func (c classed) Unwrap() error { return c.error }

func outcomeOf(err error) Outcome {
	if err == nil {
		return OutcomeOK
	}
	if known, ok := errors.AsType[classed](err); ok {
		return known.outcome
	}
	if _, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return OutcomeTLS
	}
	if netErr, ok := errors.AsType[net.Error](err); ok && netErr.Timeout() {
		return OutcomeTimeout
	}
	switch {
	case errors.Is(err, context.Canceled):
		return OutcomeCanceled
	case errors.Is(err, ErrResponseTooLarge):
		return OutcomeTooLarge
	}
	return OutcomeConnection
}
