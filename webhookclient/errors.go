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

// Outcome classifies a call for metrics.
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
	// OutcomeCredentials is a failure to resolve or load the credentials.
	OutcomeCredentials Outcome = "credentials"
	// OutcomeTLS is a server certificate that could not be verified.
	OutcomeTLS Outcome = "tls"
	// OutcomeConnection is any other failure to resolve, connect, send or receive.
	OutcomeConnection Outcome = "connection"
	// OutcomeStatus is an HTTP status outside 2xx, a redirect included.
	OutcomeStatus   Outcome = "status"
	OutcomeTooLarge Outcome = "too-large"
	// OutcomeInvalid is a reply that failed verification, or reports a failed conversion.
	OutcomeInvalid Outcome = "invalid"
)

// classifiedError is an error whose outcome its type cannot tell.
type classifiedError struct {
	err     error
	outcome Outcome
}

func (c classifiedError) Error() string { return c.err.Error() }
func (c classifiedError) Unwrap() error { return c.err }

func classify(outcome Outcome, err error) error { return classifiedError{err: err, outcome: outcome} }

// invalidReply marks the error of verifying a reply, if there is one.
func invalidReply(err error) error {
	if err == nil {
		return nil
	}
	return classify(OutcomeInvalid, fmt.Errorf("invalid reply: %w", err))
}

var errNoResponse = errors.New("it has no response")

func mismatch[T ~string](field string, got, want T) error {
	return fmt.Errorf("its %s is %q, not %q", field, got, want)
}

// recoverAsError, when deferred, turns a panic into the function's error.
func recoverAsError(err *error) {
	if cause := recover(); cause != nil {
		*err = fmt.Errorf("panic: %v", cause)
	}
}

func outcomeOf(err error) Outcome {
	if err == nil {
		return OutcomeOK
	}
	if known, ok := errors.AsType[classifiedError](err); ok {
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
