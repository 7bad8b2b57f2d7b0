package mirror_test

import (
	"context"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/kubekeep/kubekeep/internal/mirror"
	"github.com/kubekeep/kubekeep/internal/resource"
)

func refusal() error { return apierrors.NewForbidden(corev1.Resource("pods"), "", assert.AnError) }

// nextIn is next for a request that must be in this namespace.
func (s *server) nextIn(namespace, verb string) *call {
	s.t.Helper()
	c := s.next(verb)
	require.Equal(s.t, namespace, c.place.Namespace)
	return c
}

// fallBack refuses the list of all namespaces once, and opens the watch of one.
func (s *server) fallBack() {
	require.Nil(s.t, s.follow())
	s.nextIn("", "list").reply(refusal())
	require.Nil(s.t, s.follow())
	s.nextIn("shop", "list").list(10, pod("a", "x", 5))
	s.nextIn("shop", "watch").open()
}

func TestAKindThatIsForbiddenInAllNamespacesIsFollowedInEach(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newServer(t)
		sub := s.subscribe("x", label)
		s.fallBack()
		s.write(pod("b", "x", 11))
		s.requireMembers("a@5", "b@11")

		s.nextIn("", "list").reply(refusal())
		require.NoError(t, sub.health())
		require.Nil(t, s.mirror.Follow(pods(""), label))
		_, current := s.mirror.Members(pods(""), []string{"shop", "till"}, label, "x")
		require.False(t, current)
		s.nextIn("till", "list").list(10)
		s.nextIn("till", "watch").open()
		time.Sleep(time.Minute)
		require.Empty(t, s.calls, "it has given up on all namespaces")
	})
}

func TestARightThatComesLateIsUsed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newServer(t)
		s.fallBack()
		far := pod("far", "x", 11)
		far.Namespace = "till"
		s.nextIn("", "list").list(11, pod("a", "x", 5), far)
		s.nextIn("", "watch").open()
		s.requireMembers("a@5", "far@11")
	})
}

func TestOnlyARefusalNarrowsAWatch(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newServer(t)
		require.Nil(t, s.follow())
		s.nextIn("", "list").reply(assert.AnError)
		require.Nil(t, s.follow())
		s.nextIn("", "list")
	})
}

// discovery knows a kind only by asking.
type discovery struct {
	resource.API
	served   atomic.Bool
	requests atomic.Int32
}

func newDiscovery(t *testing.T) (*server, *discovery) {
	s := newServer(t)
	api := &discovery{}
	s.API = api
	return s, api
}

func (d *discovery) Resolve(_ context.Context, _ schema.GroupVersionKind, fresh bool) (meta.RESTMapping, error) {
	if fresh {
		d.requests.Add(1)
	}
	if fresh && d.served.Load() {
		return meta.RESTMapping{}, nil
	}
	return meta.RESTMapping{}, &meta.NoKindMatchError{}
}

func TestAnAwaitedKindCostsNoRequestAndIsAnnouncedOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, api := newDiscovery(t)
		sub := s.subscribe(mirror.EverySet, label)
		kind := pods("").GroupVersionKind
		for range 3 {
			_, err := mirror.ResolveOptional(t.Context(), api, s.mirror, kind)
			require.True(t, meta.IsNoMatchError(err), err)
			s.mirror.Await(kind)
		}
		require.EqualValues(t, 1, api.requests.Load())
		time.Sleep(time.Minute)
		require.Empty(t, sub.take())

		api.served.Store(true)
		time.Sleep(time.Minute)
		require.Equal(t, []string{"missed"}, sub.take())
		_, err := mirror.ResolveOptional(t.Context(), api, s.mirror, kind)
		require.NoError(t, err)
	})
}

func TestAnOwnWriteShowsThatAnAwaitedKindIsServed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, api := newDiscovery(t)
		kind := pods("").GroupVersionKind
		s.mirror.Await(kind)
		api.served.Store(true)
		s.write(pod("a", "x", 11))
		_, err := mirror.ResolveOptional(t.Context(), api, s.mirror, kind)
		require.NoError(t, err)
	})
}

func TestAwaitEndsWithTheMirror(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, api := newDiscovery(t)
		sub := s.subscribe(mirror.EverySet, label)
		kind := pods("").GroupVersionKind
		s.mirror.Await(kind)
		s.stop()
		api.served.Store(true)
		require.Empty(t, sub.take())
		_, err := mirror.ResolveOptional(t.Context(), api, s.mirror, kind)
		require.NoError(t, err)
	})
}
