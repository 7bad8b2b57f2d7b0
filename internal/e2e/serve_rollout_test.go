package e2e_test

import (
	"context"
	"errors"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	registrationv1 "k8s.io/api/admissionregistration/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/kubekeep/kubekeep/internal/test/contract"
	"github.com/kubekeep/kubekeep/lifecycle/admission"
)

// newReleaseSite is for releases that differ in which webhooks they have.
func newReleaseSite(t *testing.T) *hookSite {
	s := newHookSite(t)
	s.drain = time.Second
	s.proxy.mu.Lock()
	defer s.proxy.mu.Unlock()
	s.proxy.random = true
	return s
}

// validator is the site's validating webhook under another name and path.
func (s *hookSite) validator(suffix string) admission.Config {
	webhook := s.webhooks(0)[1]
	webhook.Name += suffix
	webhook.Path = ""
	s.t.Cleanup(func() { require.NoError(s.t, admission.Unregister(context.Background(), s.Client, webhook.Name)) })
	return webhook
}

func (s *hookSite) isRemoved(webhook admission.Config) bool {
	_, err := s.Client.AdmissionregistrationV1().ValidatingWebhookConfigurations().Get(s.t.Context(), webhook.Name, metav1.GetOptions{})
	return apierrors.IsNotFound(err)
}

// startLate has the pod join the Service only after more load, as it must first pass a probe.
func (s *hookSite) startLate(runner hookRunner, moreLoad func(), webhooks ...admission.Config) hookPod {
	pod := s.startUnreadyPod(runner, s.serverConfig(webhooks...))
	moreLoad()
	s.proxy.add(pod.endpoint)
	return pod
}

// checkReviewsWhile accepts a request that was not validated, unless required held throughout.
func (s *hookSite) checkReviewsWhile(required *atomic.Bool) func() error {
	return func() error {
		before := required.Load()
		err := s.checkReviews()
		throughout := before && required.Load()
		if errors.Is(err, errNotValidated) && !throughout {
			return s.checkMutation()
		}
		return err
	}
}

func TestServeMissesNothingWhileAWebhookIsAddedAndDropped(t *testing.T) {
	s := newReleaseSite(t)
	kept := s.webhooks(0)[0]
	added := s.validator("-added")
	pods := make([]hookPod, 3)
	for i := range pods {
		pods[i] = s.startPod(byServe, s.serverConfig(kept))
	}
	defer killAll(pods)
	var required atomic.Bool
	underLoad(t, s.checkReviewsWhile(&required), func(moreLoad func()) {
		s.rollOut(pods, func() hookPod {
			pod := s.startLate(byServe, moreLoad, kept, added)
			eventually(t, s.checkReviews)
			required.Store(true)
			return pod
		}, moreLoad)
		registered := contract.Read(t, s.Client.AdmissionregistrationV1().ValidatingWebhookConfigurations(), added.Name)
		require.Len(t, registered.Webhooks, 1, "the probe's entry is gone")

		dropping := func() hookPod { return s.startLate(byServe, moreLoad, kept) }
		s.rollOut(pods[:2], dropping, moreLoad)
		required.Store(false)
		s.rollOut(pods[2:], dropping, moreLoad)
		until(t, func() bool { return s.isRemoved(added) })
		moreLoad()
	})
}

func TestServeMissesNothingWhileAWebhookIsRenamedAndRenamedBack(t *testing.T) {
	for name, replicas := range map[string]int{"three replicas": 3, "one replica": 1} {
		t.Run(name, func(t *testing.T) {
			s := newReleaseSite(t)
			kept := s.webhooks(0)[0]
			names := []admission.Config{s.validator("-old"), s.validator("-new")}
			names[1].UnregisterOnStop = true // so its own last replica would remove it
			pods := make([]hookPod, replicas)
			for i := range pods {
				pods[i] = s.startPod(byServe, s.serverConfig(kept, names[0]))
			}
			defer killAll(pods)
			underLoad(t, s.checkReviews, func(moreLoad func()) {
				for _, next := range []int{1, 0} {
					s.rollOut(pods, func() hookPod { return s.startLate(byServe, moreLoad, kept, names[next]) }, moreLoad)
					until(t, func() bool { return s.isRemoved(names[1-next]) })
					moreLoad()
				}
			})
		})
	}
}

func TestStartMissesNothingWhileAWebhookIsAddedAndRolledBack(t *testing.T) {
	s := newReleaseSite(t)
	kept := s.webhooks(0)[0]
	added := s.validator("-added")
	leftover := s.validator("-leftover")
	leftover.Rules = contract.Rules("", "secrets")
	s.stopPod(s.startPod(byStart, s.serverConfig(leftover)))
	pods := []hookPod{s.startPod(byStart, s.serverConfig(kept)), s.startPod(byStart, s.serverConfig(kept))}
	defer killAll(pods)
	until(t, func() bool { return s.isRemoved(leftover) }) // a replica has been up for long enough to remove webhooks

	var required atomic.Bool
	underLoad(t, s.checkReviewsWhile(&required), func(moreLoad func()) {
		newer := s.startLate(byStart, moreLoad, added, kept) // so that added is the last to stop
		eventually(t, s.checkReviews)
		required.Store(true)
		moreLoad()
		required.Store(false)
		s.stopPod(newer)
		until(t, func() bool { return s.isRemoved(added) })
		moreLoad()
	})
}

func TestALargeReviewFindsTheReplicaThatHasItsWebhook(t *testing.T) {
	s := newHookSite(t)
	kept := s.webhooks(0)[0]
	kept.Rules = contract.Rules("", "secrets")
	for range 3 {
		s.startPod(byServe, s.serverConfig(kept))
	}
	added := s.validator("-added")
	added.Probe = true
	review := added.Handler
	added.Handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Connection", "close") // so that each call has to search
		review.ServeHTTP(w, r)
	})
	server := s.startPod(byServe, s.serverConfig(kept, added)).Worker.(*admission.Server)
	require.NoError(t, server.Probe(t.Context()))
	large := contract.ConfigMap("unwanted")
	large.Data = map[string]string{"a": strings.Repeat("a", 1_000_000)}
	for range 5 {
		_, err := s.ConfigMaps().Create(t.Context(), large, metav1.CreateOptions{})
		require.ErrorContains(t, err, "not today")
	}
}

func TestAWebhookThatNoEndpointServesKeepsItsFailurePolicy(t *testing.T) {
	for _, policy := range []registrationv1.FailurePolicyType{registrationv1.Fail, registrationv1.Ignore} {
		s := newHookSite(t)
		unserved := s.validator("-unserved")
		unserved.FailurePolicy = policy
		unserved.Timeout = 2 * time.Second
		unserved.Probe = true
		pod := s.startPod(byServe, s.serverConfig(unserved))
		require.NoError(t, pod.Worker.(*admission.Server).Probe(t.Context()))
		s.proxy.remove(pod.endpoint)
		s.startPod(byServe, s.serverConfig())
		_, err := s.tryCreate("unwanted") // its first call, so there is no connection to the pod
		if policy == registrationv1.Fail {
			require.True(t, isFailedCall(err), err)
		} else {
			require.NoError(t, err)
		}
	}
}

// A preStop hook keeps the signal back, so the pod leaves its Service well before its webhook goes.
func TestARequestThatOutlivesItsWebhookIsSentAgain(t *testing.T) {
	s := newHookSite(t)
	dropped := s.validator("-dropped")
	dropped.Probe = true
	older := s.startPod(byServe, s.serverConfig(dropped))
	require.NoError(t, older.Worker.(*admission.Server).Probe(t.Context()))
	s.startPod(byServe, s.serverConfig())
	s.proxy.remove(older.endpoint)
	s.proxy.onDial(older.Kill) // the call has begun

	var statuses []int
	recording := kubernetes.NewForConfigOrDie(plane.Through(func(r *http.Request, next http.RoundTripper) (*http.Response, error) {
		reply, err := next.RoundTrip(r)
		if err == nil {
			statuses = append(statuses, reply.StatusCode)
		}
		return reply, err
	}))
	_, err := recording.CoreV1().ConfigMaps(s.Namespace).Create(t.Context(), contract.ConfigMap("wanted"), metav1.CreateOptions{})
	require.NoError(t, err)
	require.Equal(t, http.StatusTooManyRequests, statuses[0])
}
