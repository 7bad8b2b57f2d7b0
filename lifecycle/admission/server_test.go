package admission_test

import (
	"errors"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	registrationv1 "k8s.io/api/admissionregistration/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	clienttesting "k8s.io/client-go/testing"

	"github.com/kubekeep/kubekeep/ensure"
	"github.com/kubekeep/kubekeep/internal/test/contract"
	"github.com/kubekeep/kubekeep/labels"
	"github.com/kubekeep/kubekeep/lifecycle/admission"
)

func statusOf(h http.Handler) int {
	reply := httptest.NewRecorder()
	h.ServeHTTP(reply, httptest.NewRequest(http.MethodGet, "/", nil))
	return reply.Code
}

func (f fixture) touchSecret(t *testing.T) {
	contract.Edit(t, f.Client.CoreV1().Secrets("shop"), "hook-tls", func(s *corev1.Secret) { s.Labels = nil })
	synctest.Wait()
}

// requireSettled fails if the replicas still write the configuration.
func (f fixture) requireSettled(t *testing.T) *configuration {
	t.Helper()
	<-time.After(time.Minute)
	before := contract.Read(t, f.hooks, "hook")
	<-time.After(5 * time.Minute)
	require.Equal(t, before.ResourceVersion, contract.Read(t, f.hooks, "hook").ResourceVersion)
	return before
}

// foreignLease is that of a replica of another release, whose clock is off by skew.
func foreignLease(webhook string, skew time.Duration) *coordinationv1.Lease {
	now := metav1.NewMicroTime(time.Now().Add(skew))
	return &coordinationv1.Lease{
		Name:        "foreign",
		Labels:      labels.Set{"admission.kubekeep/replica-of": "mutating." + webhook},
		Annotations: map[string]string{"admission.kubekeep/spec": "another"},
		Spec:        coordinationv1.LeaseSpec{AcquireTime: &now, RenewTime: &now},
	}
}

func TestAStopFitsTheGracePeriodWhenTheAPIServerIsSilent(t *testing.T) {
	bothWays(t, func(t *testing.T, f fixture, launch launcher) {
		client := &silenceable{Interface: f.Client}
		p := launch(client, closedHook("hook", "configmaps"), closedHook("second", "configmaps"))
		client.silent.Store(true)
		f.touchSecret(t)
		require.NoError(t, ensure.Delete(t.Context(), f.hooks, "hook")) // its repair queues behind the Secret's
		synctest.Wait()
		killed := time.Now()
		require.ErrorContains(t, p.stop(), "deadline exceeded")
		require.LessOrEqual(t, time.Since(killed), 10*time.Second)
	})
}

func TestARequestThatGetsNoAnswerIsMadeAgain(t *testing.T) {
	bothWays(t, func(t *testing.T, f fixture, launch launcher) {
		client := &silenceable{Interface: f.Client}
		launch(client, closedHook("hook", "configmaps"))
		client.silent.Store(true)
		f.touchSecret(t)
		client.silent.Store(false)
		<-time.After(time.Minute)
		require.NotEmpty(t, contract.Read(t, f.Client.CoreV1().Secrets("shop"), "hook-tls").Labels)
	})
}

func TestAServerIsHealthyAsSoonAsItHasStarted(t *testing.T) {
	for range 20 {
		bubble(t, func(t *testing.T, f fixture) {
			config := serverConfig(f.Client)
			config.Certificates.Inject = admission.Injection{Client: f.Dynamic, MutatingWebhooks: []string{"theirs"}}
			server, err := admission.Serve(t.Context(), config)
			require.NoError(t, err)
			stopAtEnd(t, server)
			require.NoError(t, server.Health())
		})
	}
}

func TestAServerStaysReadyWhileTheAPIServerIsDown(t *testing.T) {
	bubble(t, func(t *testing.T, f fixture) {
		var down atomic.Bool
		f.Client.PrependReactor("*", "*", func(clienttesting.Action) (bool, runtime.Object, error) {
			return down.Load(), nil, errors.New("connection refused")
		})
		server, err := admission.Serve(t.Context(), serverConfig(f.Client, closedHook("hook", "configmaps")))
		require.NoError(t, err)
		stopAtEnd(t, server)
		synctest.Wait()
		down.Store(true)
		<-time.After(10 * time.Minute)
		require.Equal(t, http.StatusOK, statusOf(server.ReadyHandler()))
		require.Equal(t, http.StatusServiceUnavailable, statusOf(server.HealthHandler()))
		down.Store(false)
		<-time.After(2 * time.Minute)
		require.NoError(t, server.Health())
		require.Equal(t, http.StatusOK, statusOf(server.HealthHandler()))

		server.Kill()
		synctest.Wait()
		require.Equal(t, http.StatusServiceUnavailable, statusOf(server.ReadyHandler()))
	})
}

func TestAWebhookThatWasRolledBackIsRemoved(t *testing.T) {
	bothWays(t, func(t *testing.T, f fixture, launch launcher) {
		f.answerProbes().Store(true)
		launch(f.Client, closedHook("hook", "configmaps"))
		newer := launch(f.Client, closedHook("hook", "configmaps"), closedHook("added", "secrets"))
		f.requireRegistered(t, "added")
		uid := contract.Read(t, f.hooks, "added").UID
		<-time.After(10 * time.Minute)
		require.Equal(t, uid, contract.Read(t, f.hooks, "added").UID)
		require.NoError(t, newer.stop())
		<-time.After(time.Minute)
		contract.Absent(t, f.hooks, "added")
		contract.Read(t, f.hooks, "hook")
	})
}

func TestTheWebhookOfACrashedReleaseIsRemovedButNotAnotherServices(t *testing.T) {
	bothWays(t, func(t *testing.T, f fixture, launch launcher) {
		require.NoError(t, launch(f.Client, closedHook("added", "secrets")).stop())
		contract.Must(t, f.Client.CoordinationV1().Leases("shop"), foreignLease("added", time.Hour), ensure.Created)
		neighbour := f.config()
		neighbour.Name = "neighbour"
		neighbour.Service = "neighbour"
		neighbour.FailurePolicy = registrationv1.Fail
		require.NoError(t, stop(start(t, neighbour)))

		launch(f.Client, closedHook("hook", "configmaps"))
		contract.Read(t, f.hooks, "added")
		<-time.After(3 * time.Minute)
		contract.Absent(t, f.hooks, "added")
		contract.Read(t, f.hooks, "neighbour")
	})
}

func TestADeletedConfigurationComesBackAtOnce(t *testing.T) {
	crash := func(skew time.Duration) func(*testing.T, fixture) {
		return func(t *testing.T, f fixture) {
			contract.Must(t, f.Client.CoordinationV1().Leases("shop"), foreignLease("hook", skew), ensure.Created)
		}
	}
	for name, mishap := range map[string]func(*testing.T, fixture){
		"the Secret loses its label":    func(t *testing.T, f fixture) { f.touchSecret(t) },
		"the Secret cannot be read":     func(_ *testing.T, f fixture) { forbid(f.Cluster, "get", "secrets") },
		"a newer replica crashes":       crash(time.Second),
		"its clock was an hour forward": crash(time.Hour),
	} {
		t.Run(name, func(t *testing.T) {
			bothWays(t, func(t *testing.T, f fixture, launch launcher) {
				launch(f.Client, closedHook("hook", "configmaps"))
				bundle := f.registeredBundle(t)
				mishap(t, f)
				require.NoError(t, ensure.Delete(t.Context(), f.hooks, "hook"))
				synctest.Wait()
				require.Equal(t, bundle, f.registeredBundle(t))
				<-time.After(2 * time.Minute)
				require.Len(t, f.leases(t), 1)
			})
		})
	}
}

func TestAReplicaWhoseClockIsBehindCountsAsLive(t *testing.T) {
	bothWays(t, func(t *testing.T, f fixture, launch launcher) {
		contract.Must(t, f.Client.CoordinationV1().Leases("shop"), foreignLease("hook", -time.Hour), ensure.Created)
		config := closedHook("hook", "configmaps")
		config.UnregisterOnStop = true
		require.NoError(t, launch(f.Client, config).stop())
		contract.Read(t, f.hooks, "hook")
	})
}

func TestReplicasAgreeOnTheirPodsAfterTheServiceIsDeleted(t *testing.T) {
	bothWays(t, func(t *testing.T, f fixture, launch launcher) {
		launch(f.Client, closedHook("hook", "pods"))
		withoutService := contract.Read(t, f.hooks, "hook").Webhooks[0].MatchConditions
		services := f.Client.CoreV1().Services("shop")
		service := &corev1.Service{Name: "hook", Spec: corev1.ServiceSpec{Selector: labels.Set{"app": "hook"}}}
		contract.Must(t, services, service, ensure.Created)
		withService := f.requireSettled(t).Webhooks[0].MatchConditions
		require.Len(t, withService, len(withoutService)+1)

		require.NoError(t, ensure.Delete(t.Context(), services, "hook"))
		launch(f.Client, closedHook("hook", "pods"))
		require.Equal(t, withService, f.requireSettled(t).Webhooks[0].MatchConditions)
	})
}

func TestReplicasAgreeOnTheOwnerIfOnlyOneCouldReadTheNamespace(t *testing.T) {
	bothWays(t, func(t *testing.T, f fixture, launch launcher) {
		launch(f.Client, closedHook("hook", "configmaps"))
		contract.Must(t, f.Client.CoreV1().Namespaces(), &corev1.Namespace{Name: "shop"}, ensure.Created)
		launch(f.Client, closedHook("hook", "configmaps"))
		require.Len(t, f.requireSettled(t).OwnerReferences, 1)
	})
}

func TestARotationWaitsForEachInjection(t *testing.T) {
	bubble(t, func(t *testing.T, f fixture) {
		var down atomic.Bool
		f.Client.PrependReactor("patch", "mutatingwebhookconfigurations", func(clienttesting.Action) (bool, runtime.Object, error) {
			return down.Load(), nil, errors.New("outage")
		})
		theirs := &configuration{Name: "hook", Webhooks: []registrationv1.MutatingWebhook{{
			Name:         "theirs.example.com",
			ClientConfig: registrationv1.WebhookClientConfig{Service: &registrationv1.ServiceReference{Namespace: "shop", Name: "hook"}},
		}}}
		contract.Must(t, f.hooks, theirs, ensure.Created)
		config := f.certificateConfig(host)
		config.Inject = admission.Injection{Client: f.Dynamic, MutatingWebhooks: []string{"hook"}}
		c, err := admission.StartCertificates(t.Context(), config)
		require.NoError(t, err)
		stopAtEnd(t, c)
		before := verify(t, c, f.registeredBundle(t), host)

		down.Store(true)
		require.NoError(t, c.Rotate(t.Context()))
		<-time.After(10 * time.Minute)
		require.Equal(t, before, verify(t, c, f.registeredBundle(t), host))
		require.ErrorContains(t, c.Health(), "outage")
		down.Store(false)
		<-time.After(10 * time.Minute)
		require.NotEqual(t, before, verify(t, c, f.registeredBundle(t), host))
	})
}

func TestAFailedServeLeavesNoWebhookAndClosesTheListener(t *testing.T) {
	for want, spoil := range map[string]func(fixture, *admission.ServerConfig){
		"ServerConfig.Client":   func(_ fixture, c *admission.ServerConfig) { c.Client = nil },
		"ServerConfig.Addr":     func(_ fixture, c *admission.ServerConfig) { c.Addr = "127.0.0.1:0" },
		"ServerConfig.Handlers": func(_ fixture, c *admission.ServerConfig) { c.Handlers = map[string]http.Handler{"/convert": nil} },
		"given twice":           func(_ fixture, c *admission.ServerConfig) { c.Webhooks[1] = c.Webhooks[0] },
		"the Server's to set":   func(_ fixture, c *admission.ServerConfig) { c.Webhooks[1].Service = "other" },
		"its Client is nil":     func(_ fixture, c *admission.ServerConfig) { c.Certificates.Inject.CRDs = []string{"a.example.com"} },
		"is forbidden": func(f fixture, c *admission.ServerConfig) {
			c.Webhooks[1].Validating = true
			forbid(f.Cluster, "*", "validatingwebhookconfigurations")
		},
	} {
		bubble(t, func(t *testing.T, f fixture) {
			config := serverConfig(f.Client, closedHook("hook", "configmaps"), closedHook("second", "configmaps"))
			spoil(f, &config)
			_, err := admission.Serve(t.Context(), config)
			require.ErrorContains(t, err, want)
			contract.Absent(t, f.hooks, "hook")
			require.Empty(t, f.leases(t))
			<-config.Listener.(*idleListener).closed
		})
	}
}

func TestReleasesBehindOneURLShareTheirCAWhateverTheirWebhooks(t *testing.T) {
	for _, url := range []string{"https://hook.example.com", "https://127.0.0.1:8443", "https://[::1]:8443"} {
		bubble(t, func(t *testing.T, f fixture) {
			bundleOf := func(webhooks ...admission.Config) []byte {
				config := serverConfig(f.Client, webhooks...)
				config.Service = ""
				config.URL = url
				server, err := admission.Serve(t.Context(), config)
				require.NoError(t, err)
				stopAtEnd(t, server)
				return server.Certificates().CABundle()
			}
			first := bundleOf(closedHook("hook", "configmaps"))
			require.Equal(t, first, bundleOf(closedHook("added", "secrets"), closedHook("hook", "configmaps")), url)
			require.Equal(t, first, bundleOf(), url)
		})
	}
}
