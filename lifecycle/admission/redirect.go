package admission

import (
	"context"
	"io"
	"maps"
	"net/http"
	"strconv"
	"sync"
	"time"

	admissionv1 "k8s.io/api/admission/v1"
	registrationv1 "k8s.io/api/admissionregistration/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/flowcontrol"
)

// The API server follows nine redirects in one attempt, and a tenth fails the call. It makes
// up to ten more attempts if the reply has Retry-After.
const (
	maxRedirects   = 9
	redirectsParam = "redirects"
)

// removalMemory outlasts any call that began before its webhook was removed.
const removalMemory = time.Minute

// redirector answers requests for a path that this replica lacks, and that one of another
// release may have. It has the API server dial the Service again until it finds that
// replica. The zero value is ready to use.
type redirector struct {
	// With retries apart, calls can still wait for a replica when the redirects have run out.
	redirects, retries budget

	mu sync.Mutex
	// removed holds the webhooks that have just been unregistered, by path.
	removed map[string]removedWebhook
}

type removedWebhook struct {
	policy registrationv1.FailurePolicyType
	at     time.Time
}

func (d *redirector) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	closeAfterReply(w)
	query := r.URL.Query()
	timeout, err := time.ParseDuration(query.Get("timeout"))
	fromAPIServer := r.Method == http.MethodPost && err == nil
	if !fromAPIServer {
		http.NotFound(w, r)
		return
	}
	redirects, _ := strconv.Atoi(query.Get(redirectsParam)) // none at first
	redirecting := redirects < maxRedirects && d.redirects.take()
	policy, removed := d.wasRemoved(r.URL.Path)
	if !redirecting && policy == registrationv1.Fail {
		Handle(askToRepeat).ServeHTTP(w, r)
		return
	}

	// To close with the body unread would reset the connection, and lose the reply.
	_, _ = io.CopyN(io.Discard, r.Body, defaultMaxBody)
	switch {
	case redirecting:
		query.Set(redirectsParam, strconv.Itoa(redirects+1))
		w.Header().Set("Location", "?"+query.Encode())
		w.WriteHeader(http.StatusTemporaryRedirect)
	case !removed && d.retries.take():
		w.Header().Set("Retry-After", retryAfter(timeout))
		http.Error(w, "no replica that was reached serves "+r.URL.Path, http.StatusServiceUnavailable)
	default:
		http.NotFound(w, r)
	}
}

// retryAfter gives a new endpoint time to reach every node, if the call can spare it.
func retryAfter(timeout time.Duration) string {
	if timeout < 5*time.Second {
		return "0"
	}
	return "1"
}

// askToRepeat answers a call that has outlived its webhook. Nobody is left to review it, so
// the client must send its request again, to the webhooks that are registered now.
func askToRepeat(context.Context, *admissionv1.AdmissionRequest) (*admissionv1.AdmissionResponse, error) {
	return &admissionv1.AdmissionResponse{Result: &metav1.Status{
		Code:    http.StatusTooManyRequests,
		Reason:  metav1.StatusReasonTooManyRequests,
		Message: "the webhook was removed during the request; try again",
		Details: &metav1.StatusDetails{RetryAfterSeconds: 1},
	}}, nil
}

// budget limits the replies that make the API server dial again. Each costs it a TLS
// handshake, and no replica may have the path. The zero value is ready to use.
type budget struct {
	once    sync.Once
	limiter flowcontrol.PassiveRateLimiter
}

func (b *budget) take() bool {
	const perSecond, burst = 100, 1000
	b.once.Do(func() { b.limiter = flowcontrol.NewTokenBucketPassiveRateLimiter(perSecond, burst) })
	return b.limiter.TryAccept()
}

// policies holds the failure policies of registered webhooks, by path.
type policies map[string]registrationv1.FailurePolicyType

// noteRemovals remembers the webhooks that were registered before, and are not now.
func (d *redirector) noteRemovals(before, now policies) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.removed == nil {
		d.removed = map[string]removedWebhook{}
	}
	for path, policy := range before {
		d.removed[path] = removedWebhook{policy, time.Now()}
	}
	maps.DeleteFunc(d.removed, func(path string, webhook removedWebhook) bool {
		_, registered := now[path]
		return registered || time.Since(webhook.at) > removalMemory
	})
}

// wasRemoved returns the policy of a webhook that has just been removed from the path.
func (d *redirector) wasRemoved(path string) (policy registrationv1.FailurePolicyType, removed bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	webhook, removed := d.removed[path]
	return webhook.policy, removed
}
