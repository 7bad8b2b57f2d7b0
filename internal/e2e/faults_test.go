package e2e_test

import (
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kubekeep/kubekeep/ensure"
	"github.com/kubekeep/kubekeep/ensure/bundle"
	"github.com/kubekeep/kubekeep/internal/object"
	"github.com/kubekeep/kubekeep/internal/test/contract"
)

func firstRelease(b contract.Backend) contract.Objects {
	return contract.Objects{
		contract.Namespace(b.Namespace + "-extra"), contract.ConfigMap("a", "k", "1"), contract.In(b.Namespace+"-extra", contract.ConfigMap("old")),
		&rbacv1.ClusterRole{Name: b.Namespace},
	}
}

func secondRelease(b contract.Backend) contract.Objects {
	return contract.Objects{contract.Namespace(b.Namespace + "-extra"), contract.ConfigMap("a", "k", "2"), contract.Secret("new")}
}

// labelled finds members without the parent's help, so it also finds orphans.
func labelled(t *testing.T, b contract.Backend) (names []string) {
	t.Helper()
	for _, gvk := range []schema.GroupVersionKind{
		{Version: "v1", Kind: "Namespace"}, {Version: "v1", Kind: "ConfigMap"}, {Version: "v1", Kind: "Secret"}, rbacv1.SchemeGroupVersion.WithKind("ClusterRole"),
	} {
		list := &metav1.PartialObjectMetadataList{}
		list.SetGroupVersionKind(gvk)
		require.NoError(t, admin.List(t.Context(), list, client.MatchingLabelsSelector{Selector: b.ID().Selector()}))
		for _, item := range list.Items {
			if item.Name != "foreign" {
				names = append(names, gvk.Kind+" "+item.Name)
			}
		}
	}
	return names
}

func requireExactly(t *testing.T, b contract.Backend, objects contract.Objects) {
	t.Helper()
	var want []string
	for _, obj := range objects {
		gvk, err := object.KindOf(obj)
		require.NoError(t, err)
		want = append(want, gvk.Kind+" "+obj.GetName())
	}
	require.ElementsMatch(t, want, labelled(t, b))
	require.ElementsMatch(t, want, b.Members(t))
	b.TakeWrites()
	b.Install(t, objects, contract.Summary(0, 0, len(objects), 0), bundle.Prune())
	require.Zero(t, b.TakeWrites())
}

// expireClaim does at once what another call would do after 15 seconds.
func expireClaim(t *testing.T, b contract.Backend) {
	patch := []byte(`{"metadata": {"annotations": {"kubekeep/claim": null}}}`)
	_, err := b.ConfigMaps().Patch(t.Context(), "kubekeep.app", types.MergePatchType, patch, metav1.PatchOptions{})
	require.NoError(t, client.IgnoreNotFound(err))
}

func TestEveryFaultIsSurvived(t *testing.T) {
	errInjected := errors.New("injected fault")
	type fault func(n, at int32, r *http.Request, next http.RoundTripper) (*http.Response, error)
	faults := map[string]fault{
		"request fails": func(n, at int32, r *http.Request, next http.RoundTripper) (*http.Response, error) {
			if n == at {
				return nil, errInjected
			}
			return next.RoundTrip(r)
		},
		"reply is lost": func(n, at int32, r *http.Request, next http.RoundTripper) (*http.Response, error) {
			response, err := next.RoundTrip(r)
			if n == at && err == nil {
				return nil, errors.Join(errInjected, response.Body.Close())
			}
			return response, err
		},
		"process is killed": func(n, at int32, r *http.Request, next http.RoundTripper) (*http.Response, error) {
			if n >= at {
				return nil, errInjected
			}
			return next.RoundTrip(r)
		},
	}
	// The bundle's own Namespace is a member, which is written before the parent.
	releases := func(b contract.Backend) []contract.Objects {
		home := contract.Namespace(b.Namespace)
		return []contract.Objects{append(firstRelease(b), home), append(secondRelease(b), home), nil}
	}
	step := func(b contract.Backend, cluster *bundle.Cluster, release int, opts ...bundle.Option) (err error) {
		if objects := releases(b)[release]; objects != nil {
			_, _, err = bundle.Ensure(t.Context(), cluster, b.ID(), objects, append(opts, bundle.Prune())...)
		} else {
			_, err = bundle.Delete(t.Context(), cluster, b.ID(), opts...)
		}
		return err
	}
	// scenario reports whether the call made enough requests to meet its fault.
	scenario := func(t *testing.T, inject fault, at int32, broken, next int, opts ...bundle.Option) bool {
		b := newBackend(t)
		b.Namespace += "-home"
		foreign := contract.ConfigMap("foreign")
		for release := range broken {
			require.NoError(t, step(b, b.Bundles, release))
			foreign.Labels = contract.Read(t, b.ConfigMaps(), "a").Labels
			_, _, err := ensure.Ensure(t.Context(), b.ConfigMaps(), "them", foreign)
			require.NoError(t, err)
		}
		var requests atomic.Int32
		faulty := connect(t, plane.Through(func(r *http.Request, next http.RoundTripper) (*http.Response, error) {
			return inject(requests.Add(1), at, r, next)
		}))
		if err := step(b, faulty, broken, append(opts, bundle.Concurrency(1))...); err != nil {
			require.ErrorIs(t, err, errInjected)
		}
		expireClaim(t, b)
		require.NoError(t, step(b, b.Bundles, next))
		if objects := releases(b)[next]; objects != nil {
			requireExactly(t, b, objects)
		} else {
			require.Empty(t, slices.DeleteFunc(labelled(t, b), func(name string) bool { return strings.HasPrefix(name, "Namespace ") }))
			_, err := bundle.Get(t.Context(), b.Bundles, b.ID())
			require.True(t, apierrors.IsNotFound(err), err)
		}
		if broken > 0 {
			contract.Read(t, b.ConfigMaps(), "foreign")
		}
		return requests.Load() >= at
	}
	for name, inject := range faults {
		for broken, phase := range []string{"install", "upgrade", "delete"} {
			t.Run(fmt.Sprint(name, " in ", phase), func(t *testing.T) {
				at := int32(1)
				for ; scenario(t, inject, at, broken, broken); at++ {
					if name == "process is killed" && phase != "delete" { // the next run may want something else
						scenario(t, inject, at, broken, broken+1)
					} else if phase == "upgrade" {
						scenario(t, inject, at, broken, 0, bundle.RollbackOnError())
					}
				}
				require.Greater(t, at, int32(6))
			})
		}
	}
}
