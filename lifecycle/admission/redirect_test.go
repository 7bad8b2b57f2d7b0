package admission_test

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	admissionv1 "k8s.io/api/admission/v1"
	registrationv1 "k8s.io/api/admissionregistration/v1"

	"github.com/kubekeep/kubekeep/lifecycle/admission"
)

// attempt calls the webhook "other" as the API server does, and always reaches mux.
func attempt(t *testing.T, mux http.Handler, query string) (last *httptest.ResponseRecorder, requests int) {
	for requests = 1; requests <= 10; requests++ {
		last = send(mux, admission.PathFor("other")+query, "application/json", reviewOf("v1", "{}"))
		require.Equal(t, "close", last.Header().Get("Connection"))
		if last.Code != http.StatusTemporaryRedirect {
			return last, requests
		}
		query = last.Header().Get("Location")
	}
	require.Fail(t, "the API server follows no more redirects")
	return nil, 0
}

func TestOnlyTheAPIServerIsSentToAnotherReplica(t *testing.T) {
	for query, want := range map[string]struct {
		status, requests int
		retryAfter       string
	}{
		"":                         {http.StatusNotFound, 1, ""},
		"?timeout=soon":            {http.StatusNotFound, 1, ""},
		"?timeout=10s":             {http.StatusServiceUnavailable, 10, "1"},
		"?timeout=2s":              {http.StatusServiceUnavailable, 10, "0"},
		"?timeout=10s&redirects=x": {http.StatusServiceUnavailable, 10, "1"},
	} {
		reply, requests := attempt(t, &admission.ServeMux{}, query)
		require.Equal(t, want.status, reply.Code, query)
		require.Equal(t, want.requests, requests, query)
		require.Equal(t, want.retryAfter, reply.Header().Get("Retry-After"), query)
	}
}

func TestRedirectsAndRetriesAreLimited(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		mux := &admission.ServeMux{}
		requireRoomFor := func(each int) {
			var redirects, retries int
			for range 2 * each {
				reply, requests := attempt(t, mux, "?timeout=10s")
				redirects += requests - 1
				if reply.Code != http.StatusNotFound {
					retries++
				}
			}
			require.Equal(t, each, redirects)
			require.Equal(t, each, retries)
		}
		requireRoomFor(1000)
		<-time.After(time.Second)
		requireRoomFor(100)
	})
}

func TestACallThatOutlivesItsWebhookIsNeverAllowed(t *testing.T) {
	for _, policy := range []registrationv1.FailurePolicyType{registrationv1.Fail, registrationv1.Ignore} {
		bubble(t, func(t *testing.T, f fixture) {
			other := f.config()
			other.Name = "other"
			other.FailurePolicy = policy
			leaving := start(t, other)
			staying := f.config()
			f.answerProbes().Store(true)
			start(t, staying)
			call := func() *httptest.ResponseRecorder {
				reply, _ := attempt(t, staying.Mux.(http.Handler), "?timeout=10s")
				return reply
			}
			<-time.After(time.Minute)
			require.Equal(t, http.StatusServiceUnavailable, call().Code)

			require.NoError(t, stop(leaving))
			if policy == registrationv1.Ignore {
				require.Equal(t, http.StatusNotFound, call().Code)
			} else {
				var review admissionv1.AdmissionReview
				require.NoError(t, json.Unmarshal(call().Body.Bytes(), &review))
				require.False(t, review.Response.Allowed)
				require.EqualValues(t, http.StatusTooManyRequests, review.Response.Result.Code)
			}
			<-time.After(2 * time.Minute)
			require.Equal(t, http.StatusServiceUnavailable, call().Code)
		})
	}
}
