package e2e_test

import (
	"context"
	"errors"
	"net/http"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/kubekeep/kubekeep/ensure"
	"github.com/kubekeep/kubekeep/internal/test/contract"
	"github.com/kubekeep/kubekeep/labels"
	"github.com/kubekeep/kubekeep/lifecycle"
	"github.com/kubekeep/kubekeep/lifecycle/admission"
)

// probeReadiness returns the status that a kubelet would get.
func (s *hookSite) probeReadiness(server *admission.Server) int {
	s.t.Helper()
	kubelet, err := rest.HTTPClientFor(&rest.Config{TLSClientConfig: rest.TLSClientConfig{
		CAData: server.Certificates().CABundle(), ServerName: "hook." + s.Namespace + ".svc", NextProtos: []string{"http/1.1"},
	}})
	require.NoError(s.t, err)
	reply, err := kubelet.Get("https://" + server.Addr().String() + admission.ReadyPath)
	require.NoError(s.t, err)
	require.NoError(s.t, reply.Body.Close())
	return reply.StatusCode
}

func TestReadinessIsServedOverHTTPS(t *testing.T) {
	s := newHookSite(t)
	server := s.startPod(byServe, s.serverConfig()).Worker.(*admission.Server)
	require.Equal(t, http.StatusOK, s.probeReadiness(server))
}

func TestAReplicaStaysReadyAndReviewsWhileItCannotReachTheAPIServer(t *testing.T) {
	s := newHookSite(t)
	var down atomic.Bool
	defer down.Store(false)
	config := s.serverConfig(s.webhooks(0)...)
	config.Client = kubernetes.NewForConfigOrDie(plane.Through(func(r *http.Request, next http.RoundTripper) (*http.Response, error) {
		if down.Load() {
			return nil, errors.New("no route to the API server")
		}
		return next.RoundTrip(r)
	}))
	server := s.startPod(byServe, config).Worker.(*admission.Server)
	down.Store(true)
	s.editMutating(`{"op": "add", "path": "/webhooks/0/timeoutSeconds", "value": 9}`) // so that it tries a repair
	until(t, func() bool { return server.Health() != nil })
	require.Equal(t, http.StatusOK, s.probeReadiness(server))
	eventually(t, s.checkReviews)
	down.Store(false)
	eventually(t, server.Health)
}

// The fake clock of the package's own test shows how long this takes.
func TestAStopEndsByItselfWhenTheAPIServerIsSilent(t *testing.T) {
	s := newHookSite(t)
	var silent atomic.Bool
	config := s.serverConfig(s.webhooks(0)...)
	config.Client = kubernetes.NewForConfigOrDie(silenceable(&silent))
	pod, err := byServe(s, config)
	require.NoError(t, err)
	silent.Store(true)
	pod.Kill()
	err = pod.Wait()
	require.ErrorIs(t, err, context.DeadlineExceeded)
	require.NotErrorIs(t, err, lifecycle.ErrStopTimeout)
}

func TestADeletedConfigurationWaitsNeitherForTheSecretNorForACrashedReplica(t *testing.T) {
	byServeAndStart(t, func(t *testing.T, runner hookRunner) {
		s := newHookSite(t)
		s.startPod(runner, s.serverConfig(s.webhooks(0)...))
		contract.Edit(t, s.Client.CoreV1().Secrets(s.Namespace), "hook-tls", func(secret *corev1.Secret) { secret.Labels = nil })
		leases := s.Client.CoordinationV1().Leases(s.Namespace)
		ahead := metav1.NewMicroTime(time.Now().Add(time.Hour))
		contract.Must(t, leases, &coordinationv1.Lease{
			ObjectMeta: metav1.ObjectMeta{
				Name:        "crashed",
				Labels:      labels.Set{"admission.kubekeep/replica-of": labels.Value("mutating." + s.Namespace)},
				Annotations: map[string]string{"admission.kubekeep/spec": "newer"},
			},
			Spec: coordinationv1.LeaseSpec{AcquireTime: &ahead, RenewTime: &ahead},
		}, ensure.Created)

		require.NoError(t, admin.Delete(t.Context(), s.mutating()))
		until(t, func() bool {
			mutating, _ := s.registered()
			return mutating
		})
		contract.Read(t, leases, "crashed") // it would be gone, had the replica waited for it to expire
		eventually(t, s.checkReviews)
	})
}
