package admission_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	registrationv1 "k8s.io/api/admissionregistration/v1"

	"github.com/kubekeep/kubekeep/lifecycle/admission"
)

const drain = 5 * time.Second

func eightWebhooks(policy registrationv1.FailurePolicyType) (webhooks []admission.Config) {
	for i := range 8 {
		config := closedHook(fmt.Sprint("hook-", i), "configmaps")
		config.FailurePolicy = policy
		webhooks = append(webhooks, config)
	}
	return webhooks
}

// elapsed goes by the fake clock.
func elapsed(f func()) time.Duration {
	began := time.Now()
	f()
	return time.Since(began)
}

func TestWebhooksDrainOnce(t *testing.T) {
	bothWays(t, func(t *testing.T, f fixture, launch launcher) {
		p := launch(f.Client, eightWebhooks(registrationv1.Fail)...)
		require.Equal(t, drain, elapsed(func() { require.NoError(t, p.stop()) }))
		require.Empty(t, f.leases(t))
	})
}

func TestManyWebhooksStopInTimeWhenTheAPIServerIsSilent(t *testing.T) {
	bothWays(t, func(t *testing.T, f fixture, launch launcher) {
		client := &silenceable{Interface: f.Client}
		p := launch(client, eightWebhooks(registrationv1.Fail)...)
		client.silent.Store(true)
		require.LessOrEqual(t, elapsed(func() { require.Error(t, p.stop()) }), 2*drain)
	})
}

// startOnOneMux returns the webhooks, and a function that calls one.
func (f fixture) startOnOneMux(t *testing.T, names ...string) (process, func(name string) *httptest.ResponseRecorder) {
	config := f.config()
	var p process
	for _, config.Name = range names {
		p = append(p, start(t, config))
	}
	return p, func(name string) *httptest.ResponseRecorder {
		return send(config.Mux.(http.Handler), admission.PathFor(name), "application/json", reviewOf("v1", "{}"))
	}
}

func TestAllOfAMuxClosesConnectionsWhileOneWebhookDrains(t *testing.T) {
	bubble(t, func(t *testing.T, f fixture) {
		p, call := f.startOnOneMux(t, "a", "b")
		require.Empty(t, call("a").Header().Get("Connection"))
		p[1].Kill()
		synctest.Wait()
		require.Empty(t, call("b").Header().Get("Connection"), "no other replica may have it")
		<-time.After(drain / 5)
		require.Equal(t, "close", call("a").Header().Get("Connection"))

		<-time.After(time.Minute)
		require.Empty(t, call("a").Header().Get("Connection"))
		require.Equal(t, http.StatusNotFound, call("b").Code)
		require.Equal(t, drain, elapsed(func() { require.NoError(t, stop(p[0])) }), "a later stop drains anew")
	})
}

func TestWebhooksThatUnregisterInTurnShareASecondDrain(t *testing.T) {
	bubble(t, func(t *testing.T, f fixture) {
		p, call := f.startOnOneMux(t, "a", "b", "c", "d")
		require.Equal(t, drain, elapsed(func() { require.NoError(t, p[1:].stop()) }))
		require.Equal(t, http.StatusOK, call("b").Code, "the API server may not have heard yet")
		require.Equal(t, drain, elapsed(func() { require.NoError(t, stop(p[0])) }))
		require.Equal(t, http.StatusNotFound, call("b").Code)
	})
}
