package mirror_test

import (
	"context"
	"slices"
	"strconv"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kubekeep/kubekeep/internal/object"
	"github.com/kubekeep/kubekeep/internal/resource"
)

// answering is a client whose every write has one result.
type answering struct {
	resource.Client
	reply object.Object
	err   error
}

func (c answering) Patch(context.Context, string, types.PatchType, []byte, metav1.PatchOptions) (object.Object, error) {
	return c.reply, c.err
}

func (c answering) Delete(context.Context, string, metav1.DeleteOptions) error { return c.err }

func (s *server) write(reply *corev1.Pod, dryRun ...string) {
	c := s.mirror.Noting(answering{reply: reply}, pods("shop"), label, "x")
	_, err := c.Patch(s.t.Context(), reply.Name, types.ApplyPatchType, nil, metav1.PatchOptions{DryRun: dryRun})
	require.NoError(s.t, err)
}

func (s *server) remove(name string, version int, result error) {
	c := s.mirror.Noting(answering{err: result}, pods("shop"), label, "x")
	require.Equal(s.t, result, c.Delete(s.t.Context(), name, *metav1.NewRVDeletionPrecondition(strconv.Itoa(version))))
}

// requireMembers takes each of set x as name@version.
func (s *server) requireMembers(want ...string) {
	s.t.Helper()
	synctest.Wait()
	entries, current := s.mirror.Members(pods(""), []string{"shop"}, label, "x")
	require.True(s.t, current)
	var got []string
	for _, entry := range entries {
		got = append(got, entry.Object.GetName()+"@"+entry.Object.GetResourceVersion())
	}
	slices.Sort(got)
	require.Equal(s.t, want, got)
}

func TestAnOwnWriteCountsUntilTheWatchHasShownIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newServer(t)
		w := s.start(pod("a", "x", 5))
		s.write(pod("a", "x", 12))
		s.write(pod("b", "x", 13))
		s.requireMembers("a@12", "b@13")
		w.Modify(pod("a", "x", 11))
		s.requireMembers("a@12", "b@13")
		w.Modify(pod("a", "x", 12))
		w.Add(pod("b", "x", 13))
		w.Modify(pod("a", "x", 14))
		w.Delete(pod("b", "x", 15))
		s.requireMembers("a@14")
	})
}

func TestAReplyThatTheWatchHasOvertakenDoesNotCount(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newServer(t)
		w := s.start()
		w.Add(pod("a", "x", 11))
		w.Delete(pod("a", "x", 12))
		synctest.Wait()
		s.write(pod("a", "x", 11))
		s.requireMembers()
	})
}

func TestAnOwnDeleteHidesOnlyTheVersionThatWasDeleted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newServer(t)
		w := s.start(pod("held", "x", 5))
		s.write(pod("brief", "x", 11))
		s.remove("brief", 11, nil)
		s.remove("held", 5, nil)
		s.requireMembers()
		w.Add(pod("brief", "x", 11))
		s.requireMembers()
		w.Delete(pod("brief", "x", 12))
		w.Modify(pod("held", "x", 13))
		w.Add(pod("brief", "x", 14))
		s.requireMembers("brief@14", "held@13")
	})
}

func TestWhatStoredNoMemberIsNoOwnWrite(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newServer(t)
		s.start(pod("a", "x", 5))
		s.write(pod("previewed", "x", 11), metav1.DryRunAll)
		s.write(pod("another's", "y", 12))
		s.remove("a", 5, assert.AnError)
		s.requireMembers("a@5")
	})
}

func TestAListReplacesTheOwnWritesFromBeforeIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newServer(t)
		w := s.start()
		s.write(pod("lost in a restore", "x", 99))
		w.Error(&apierrors.NewResourceExpired("too old").ErrStatus)
		list := s.next("list")
		s.write(pod("deleted since", "x", 19))
		s.write(pod("later", "x", 21))
		list.list(20)
		s.next("watch").open()
		s.requireMembers("later@21")
	})
}
