package e2e_test

import (
	"bytes"
	"context"
	"errors"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kubekeep/kubekeep/lifecycle/admission"
)

// underLoad has three callers repeat check, which must not fail, while scenario runs. The
// scenario calls moreLoad to wait for further checks.
func underLoad(t *testing.T, check func() error, scenario func(moreLoad func())) {
	const most = 100_000
	eventually(t, check)
	var callers sync.WaitGroup
	var checks atomic.Int64
	loading, stop := context.WithCancel(t.Context())
	defer callers.Wait()
	defer stop()
	for range 3 {
		callers.Go(func() {
			for loading.Err() == nil && checks.Add(1) < most {
				if !assert.NoError(t, check()) {
					stop()
				}
			}
		})
	}
	scenario(func() {
		target := checks.Load() + 10
		until(t, func() bool { return checks.Load() >= target || loading.Err() != nil })
		require.NoError(t, loading.Err(), "a check failed")
	})
}

// rollOut replaces the pods one at a time.
func (s *hookSite) rollOut(pods []hookPod, start func() hookPod, moreLoad func()) {
	for i, old := range pods {
		pods[i] = start()
		moreLoad()
		s.stopPod(old)
		moreLoad()
	}
}

func killAll(pods []hookPod) {
	for _, pod := range pods {
		pod.Kill() // so that they drain together
	}
}

func TestServeMissesNothingInARollingUpdateARollbackAndARotation(t *testing.T) {
	s := newHookSite(t, injectionGrant("apiextensions.k8s.io", "customresourcedefinitions"))
	s.drain = 1500 * time.Millisecond
	crd := s.defineConvertedThing()
	start := func(release int) hookPod {
		config := s.serverConfig(s.webhooks(release)...)
		config.Handlers = map[string]http.Handler{"/convert": convertThings(t)}
		config.Certificates.Inject.CRDs = []string{crd}
		return s.startPod(byServe, config)
	}
	pods := []hookPod{start(0), start(0), start(0)}
	check := func() error { return errors.Join(s.checkReviews(), s.readConverted(admin)) }
	underLoad(t, check, func(moreLoad func()) {
		for _, release := range []int{1, 0} {
			s.rollOut(pods, func() hookPod { return start(release) }, moreLoad)
			require.EqualValues(t, 20+release, *s.mutating().Webhooks[0].TimeoutSeconds)
		}
		certificates := pods[0].Worker.(*admission.Server).Certificates()
		oldCA := certificates.CABundle()
		require.NoError(t, certificates.Rotate(t.Context()))
		until(t, func() bool { return !bytes.Contains(s.mutating().Webhooks[0].ClientConfig.CABundle, oldCA) })
		moreLoad()
	})
	killAll(pods)
}

func TestTwoWebhooksOnOneMuxMissNothingInARollingUpdate(t *testing.T) {
	s := newHookSite(t)
	s.drain = time.Second
	start := func(release int) hookPod { return s.startPod(byStart, s.serverConfig(s.webhooks(release)...)) }
	pods := []hookPod{start(0), start(0)}
	underLoad(t, s.checkReviews, func(moreLoad func()) {
		s.rollOut(pods, func() hookPod { return start(1) }, moreLoad)
	})
	killAll(pods)
}
