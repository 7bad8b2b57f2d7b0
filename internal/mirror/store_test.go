package mirror_test

import (
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubekeep/kubekeep/internal/mirror"
)

func versionsIn(kind *mirror.Kind) (versions []string) {
	for _, obj := range kind.List("one", "shop") {
		versions = append(versions, obj.GetName()+"@"+obj.GetResourceVersion())
	}
	return versions
}

// A writer knows that the copy has its write by the resourceVersion of the entry.
func TestTheCopyShowsAWriteFromItsDeliveryOn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newServer(t)
		w := s.start(pod("b", "one", 1), pod("c", "one", 2))
		require.Equal(t, []string{"b@1", "c@2"}, versionsIn(s.follow()))
		w.Add(pod("a", "one", 11))
		w.Modify(pod("b", "one", 12)) // the same content must still show the new version
		w.Delete(pod("c", "one", 13))
		require.Equal(t, []string{"a@11", "b@12"}, versionsIn(s.follow()))

		w.Stop()
		resumed := s.next("watch")
		require.Equal(t, "13", resumed.opts.ResourceVersion, "an earlier one would undo the writes for a while")
		w = resumed.open()
		require.Equal(t, []string{"a@11", "b@12"}, versionsIn(s.follow()))

		w.Error(&apierrors.NewResourceExpired("too old").ErrStatus)
		relist := s.next("list")
		require.Nil(t, s.follow())
		relist.list(30, pod("b", "one", 20))
		s.next("watch").open()
		require.Equal(t, []string{"b@20"}, versionsIn(s.follow()))
		require.Nil(t, s.follow().Get("shop", "a"))
		require.Empty(t, s.logged.take())
	})
}

func TestAVerdictOutlivesOnlyAChangeOfStatus(t *testing.T) {
	managedBy := func(subresource string) func(*corev1.Pod) {
		return func(p *corev1.Pod) {
			p.ManagedFields = []metav1.ManagedFieldsEntry{{Manager: "m", Subresource: subresource}}
		}
	}
	for name, test := range map[string]struct {
		change func(*corev1.Pod)
		same   bool
	}{
		"the status":           {func(p *corev1.Pod) { p.Status.Phase = corev1.PodRunning }, true},
		"the status's manager": {managedBy("status"), true},
		"another manager":      {managedBy(""), false},
		"the spec":             {func(p *corev1.Pod) { p.Spec.NodeName = "other" }, false},
		"a label":              {func(p *corev1.Pod) { p.Labels["k"] = "v" }, false},
		"the generation":       {func(p *corev1.Pod) { p.Generation++ }, false},
		"the UID":              {func(p *corev1.Pod) { p.UID = "new" }, false},
		"a deletion":           {func(p *corev1.Pod) { p.DeletionTimestamp = new(metav1.Now()) }, false},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s := newServer(t)
				w := s.start(pod("a", "one", 1))
				s.follow().Get("shop", "a").Content.Verdict.Store(&mirror.Verdict{})
				changed := pod("a", "one", 11)
				test.change(changed)
				w.Modify(changed)
				require.Equal(t, test.same, s.follow().Get("shop", "a").Content.Verdict.Load() != nil)
			})
		})
	}
}

func TestASubscriberHearsOnlyOfItsSet(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newServer(t)
		one := s.subscribe("one", label)
		two := s.subscribe("two", label)
		ofAnotherLabel := s.subscribe("one", "another")
		w := s.start()
		w.Add(pod("a", "one", 11))
		w.Modify(pod("a", "one", 12))
		w.Modify(pod("a", "two", 13))
		require.Equal(t, []string{"missed", "add a", "update a", "delete a"}, one.take())
		require.Equal(t, []string{"missed", "add a", "delete a"}, ofAnotherLabel.take())
		require.Equal(t, []string{"missed", "add a"}, two.take())
		require.Zero(t, s.follow().Count("one", "shop"))
		require.Equal(t, 1, s.follow().Count("two", "shop"))

		two.stop()
		w.Delete(pod("a", "two", 14))
		require.Empty(t, two.take())
	})
}

func TestOfSomeoneElsesObjectOnlyTheMetadataIsHeld(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newServer(t)
		foreign := pod("foreign", "one", 1)
		foreign.Annotations = map[string]string{corev1.LastAppliedConfigAnnotation: "all of it", "k": "v"}
		s.start(foreign, pod("own", "one", 2))
		require.Equal(t, pod("own", "one", 2), s.follow().Get("shop", "own").Object)
		held := s.follow().Get("shop", "foreign").Object
		require.IsType(t, &metav1.PartialObjectMetadata{}, held)
		require.Equal(t, map[string]string{"k": "v"}, held.GetAnnotations())
	})
}
