package admission

import (
	"context"
	"net/http"
	"time"

	admissionv1 "k8s.io/api/admission/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Call is one request that a [Server] has answered.
type Call struct {
	// Webhook is the Name of the webhook, or the path of one of the other handlers.
	Webhook  string
	Duration time.Duration

	// The rest is filled in by [Handle].
	Operation admissionv1.Operation
	Resource  metav1.GroupVersionResource
	Allowed   bool
	// Err is why there was no verdict, which left the request to the failure policy.
	Err error
}

type callKey struct{}

// callIn returns the call to fill in, which nobody may be observing.
func callIn(ctx context.Context) *Call {
	if call, observed := ctx.Value(callKey{}).(*Call); observed {
		return call
	}
	return &Call{}
}

// observed passes each call of handler to observe. Either may be nil.
func observed(name string, handler http.Handler, observe func(Call)) http.Handler {
	if handler == nil || observe == nil {
		return handler
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		call := &Call{Webhook: name}
		start := time.Now()
		handler.ServeHTTP(w, r.WithContext(context.WithValue(r.Context(), callKey{}, call)))
		call.Duration = time.Since(start)
		observe(*call)
	})
}
