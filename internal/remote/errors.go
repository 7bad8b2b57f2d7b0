package remote

import (
	"errors"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Details returns those of a server's error. It is never nil.
func Details(err error) *metav1.StatusDetails {
	var status apierrors.APIStatus
	if errors.As(err, &status) && status.Status().Details != nil {
		return status.Status().Details
	}
	return &metav1.StatusDetails{}
}

// Causes returns the reasons for which the server found an object invalid.
func Causes(err error) []metav1.StatusCause {
	if !apierrors.IsInvalid(err) {
		return nil
	}
	return Details(err).Causes
}

// IsAbsent reports whether err says that the named object does not exist, as
// opposed to its kind or its namespace.
func IsAbsent(err error, name string) bool {
	return apierrors.IsNotFound(err) && !IsUnserved(err) && Details(err).Name == name
}

// IsUnserved reports whether err says that the server has no such URL.
func IsUnserved(err error) bool {
	return apierrors.IsNotFound(err) && (Details(err).Name == "" || apierrors.IsUnexpectedServerError(err))
}

// notSent is the error of a write that never left this process.
type notSent struct{ error }

func (n notSent) Unwrap() error { return n.error }

// NotSent marks err as that of a write which was not sent.
func NotSent(err error) error { return notSent{err} }

// MayBeStored reports whether the fate of a write that failed is unknown: it got
// no reply, or timed out in the server.
func MayBeStored(err error) bool {
	if _, unsent := errors.AsType[notSent](err); unsent || err == nil {
		return false
	}
	_, refused := errors.AsType[*apierrors.StatusError](err)
	return !refused || apierrors.IsTimeout(err)
}
