package mirror_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

func notServed() error { return apierrors.NewNotFound(corev1.Resource("pods"), "") }

func TestACopyIsGivenOnlyWhileItsWatchIsOpen(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newServer(t)
		require.Nil(t, s.follow())
		s.next("list").list(10)
		require.Nil(t, s.follow())
		w := s.next("watch").open()
		require.NotNil(t, s.follow())
		w.Add(pod("a", "one", 11))
		w.Stop()
		require.Nil(t, s.follow())
		s.next("watch").open()
		require.NotNil(t, s.follow())
		s.stop()
		require.Nil(t, s.follow())
	})
}

func TestOnlyTheGivenNamespacesAreFollowed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		all := newServer(t)
		all.follow()
		require.Empty(t, all.next("list").place.Namespace)

		some := newServer(t, "shop")
		some.mirror.Follow(pods("other"), label)
		some.requireNoRequest()
		for _, namespace := range []string{"shop", ""} {
			some.mirror.Follow(pods(namespace), label)
			require.Equal(t, namespace, some.next("list").place.Namespace)
		}
	})
}

func TestASilentWatchIsReplacedAfterTheServerShouldHaveEndedIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newServer(t)
		s.follow()
		s.next("list").list(10)
		request := s.next("watch")
		for range 20 { // each has a random timeout
			opened := time.Now()
			w := request.open()
			time.Sleep(time.Duration(*request.opts.TimeoutSeconds) * time.Second)
			require.NotNil(t, s.follow(), "it may only be quiet")
			request = s.next("watch")
			require.LessOrEqual(t, time.Since(opened), 11*time.Minute)
			require.True(t, w.IsStopped())
			require.Nil(t, s.follow())
			require.Equal(t, "10", request.opts.ResourceVersion)
		}
	})
}

func TestTheTimerOfAnEndedWatchSparesTheNext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newServer(t)
		w := s.start()
		for range 5 {
			time.Sleep(4 * time.Minute)
			require.NotNil(t, s.follow())
			w.Stop()
			w = s.next("watch").open()
		}
	})
}

// whileUnanswered runs a test on a mirror that waits for its list, and on one that waits for its watch.
func whileUnanswered(t *testing.T, test func(*testing.T, *server, *subscriber)) {
	for _, verb := range []string{"list", "watch"} {
		t.Run(verb, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s := newServer(t)
				sub := s.subscribe("one", label)
				s.follow()
				if verb == "watch" {
					s.next("list").list(10)
				}
				s.next(verb)
				test(t, s, sub)
			})
		})
	}
}

func TestARequestThatGetsNoAnswerIsReportedAndRepeated(t *testing.T) {
	whileUnanswered(t, func(t *testing.T, s *server, sub *subscriber) {
		again := s.next("list")
		require.ErrorContains(t, sub.health(), "pods: the server did not answer")
		again.list(10)
		s.next("watch").open()
		require.NoError(t, sub.health())
	})
}

func TestAFailureIsToldUntilEveryKindIsFollowedAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newServer(t, "shop", "other")
		early := s.subscribe("one", label)
		s.mirror.Follow(pods("other"), label)
		s.next("list").reply(assert.AnError)
		other := s.next("list")
		require.ErrorIs(t, early.health(), assert.AnError)
		late := s.subscribe("one", label)
		require.ErrorIs(t, late.health(), assert.AnError)
		require.Len(t, s.logged.take(), 1)

		s.start()
		require.ErrorIs(t, early.health(), assert.AnError)
		other.list(10)
		s.next("watch").open()
		require.NoError(t, early.health())
		require.NoError(t, late.health())
	})
}

func TestAKindThatIsNotServedIsLeftUntilItsNextUse(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newServer(t)
		sub := s.subscribe("one", label)
		s.follow()
		s.next("list").reply(notServed())
		s.requireNoRequest()
		require.Empty(t, sub.take())

		w := s.start(pod("a", "one", 1))
		w.Delete(pod("a", "one", 11))
		sub.take()
		w.Stop()
		s.next("watch").reply(notServed())
		require.NoError(t, sub.health())
		require.Equal(t, []string{"missed"}, sub.take())
		s.requireNoRequest()
		require.Empty(t, s.logged.take())
	})
}

func TestAKindThatHasAListButNoWatchIsAFailure(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newServer(t)
		sub := s.subscribe("one", label)
		s.follow()
		s.next("list").list(10)
		s.next("watch").reply(notServed())
		require.True(t, apierrors.IsNotFound(sub.health()))
		s.next("list")
	})
}

// A call uses a kind, creates its CRD, and uses it again.
func TestAUseIsNotLostToALateAnswerThatTheKindIsNotServed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newServer(t)
		s.follow()
		early := s.next("list")
		s.follow()
		early.reply(notServed())
		s.next("list").list(10)
		s.next("watch").open()
		require.NotNil(t, s.follow())
	})
}

func TestTheEndOfAMirrorIsNoFailure(t *testing.T) {
	whileUnanswered(t, func(t *testing.T, s *server, sub *subscriber) {
		s.stop()
		require.Empty(t, s.logged.take())
		require.NoError(t, sub.health())
	})
}
