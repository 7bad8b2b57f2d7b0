package contract

import (
	"context"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/kubekeep/kubekeep/ensure"
	"github.com/kubekeep/kubekeep/ensure/bundle"
)

// removals tests prune and bundle.Delete.
func removals() map[string]func(*testing.T, Backend) {
	return map[string]func(*testing.T, Backend){
		"the last member of a kind or of a namespace is pruned": func(t *testing.T, b Backend) {
			elsewhere := b.Namespace + "-other"
			Must(t, b.Client.CoreV1().Namespaces(), Namespace(elsewhere), ensure.Created)
			b.Install(t, Objects{ConfigMap("a"), Secret("s"), In(elsewhere, ConfigMap("b"))}, Summary(3, 0, 0, 0))
			b.Install(t, Objects{ConfigMap("a")}, Summary(0, 0, 1, 0))
			require.Len(t, b.Members(t), 3)
			b.Install(t, Objects{ConfigMap("a")}, Summary(0, 0, 1, 2), bundle.Prune(), bundle.WaitGone())
			Absent(t, b.Secrets(), "s")
			Absent(t, b.Client.CoreV1().ConfigMaps(elsewhere), "b")
			require.Equal(t, "v1 ConfigMap configmaps "+b.Namespace+"\n", Read(t, b.ConfigMaps(), "kubekeep.app").Data["places"])
		},
		"a child that inherited the member label is never deleted": func(t *testing.T, b Backend) {
			b.Install(t, Objects{ConfigMap("a")}, Summary(1, 0, 0, 0))
			child := ConfigMap("child")
			child.Labels = Read(t, b.ConfigMaps(), "a").Labels
			Must(t, b.ConfigMaps(), child, ensure.Created)
			b.Install(t, Objects{ConfigMap("a")}, Summary(0, 0, 1, 0), bundle.Prune())
			require.Equal(t, Summary(0, 0, 0, 1), b.Uninstall(t).Summary())
			Read(t, b.ConfigMaps(), "child")
		},
		"the same object under another API version is not pruned": func(t *testing.T, b Backend) {
			b.Install(t, Objects{b.MiceCRD(t, "v1"), b.Mouse(t, "v1", "stays"), b.Mouse(t, "v1", "goes")}, Summary(3, 0, 0, 0))
			uid := Read(t, b.Mice(), "stays").GetUID()
			next := Objects{b.MiceCRD(t, "v1", "v2"), b.Mouse(t, "v2", "stays")}
			b.Install(t, next, Summary(0, 2, 0, 1), bundle.Prune(), bundle.DryRun())
			b.Install(t, next, Summary(0, 2, 0, 1), bundle.Prune())
			require.Equal(t, uid, Read(t, b.Mice(), "stays").GetUID())
		},
		"what leaves the bundle during the call is not pruned": func(t *testing.T, b Backend) {
			b.Install(t, Objects{ConfigMap("a"), ConfigMap("moved")}, Summary(2, 0, 0, 0))
			b.Install(t, Objects{ConfigMap("a")}, Summary(0, 0, 1, 0), bundle.Prune(), bundle.Progress(func(bundle.Change) {
				Edit(t, b.ConfigMaps(), "moved", func(cm *corev1.ConfigMap) { cm.Labels = nil })
			}))
		},
		"a StatefulSet that takes its claims with it holds data": func(t *testing.T, b Backend) {
			set := StatefulSet("web", "Delete")
			b.Install(t, Objects{set}, Summary(1, 0, 0, 0))
			set.Spec.ServiceName = "other"
			_, err := b.TryInstall(t, Objects{set}, bundle.For(nil, ensure.RecreateIfImmutable()))
			require.ErrorIs(t, err, ensure.ErrDataLoss)
			require.Equal(t, 1, b.Install(t, Objects{ConfigMap("a")}, Summary(1, 0, 0, 0), bundle.Prune()).Count(bundle.Kept))
		},
		"data is kept, and can be installed over": func(t *testing.T, b Backend) {
			b.Namespace += "-home"
			objects := Objects{Namespace(b.Namespace), Claim("data", corev1.ReadWriteOnce), b.MiceCRD(t, "v1"), ConfigMap("a")}
			b.Install(t, objects, Summary(4, 0, 0, 0))
			require.Equal(t, 3, b.Install(t, objects[3:], Summary(0, 0, 1, 0), bundle.Prune()).Count(bundle.Kept))
			report, err := bundle.Delete(t.Context(), b.Bundles, b.ID(), bundle.DryRun(), bundle.AllowDataLoss())
			require.NoError(t, err)
			require.Equal(t, 4, report.Count(bundle.Deleted))
			report, err = bundle.Delete(t.Context(), b.Bundles, b.ID(), bundle.WaitGone())
			require.NoError(t, err)
			require.Equal(t, [2]int{3, 1}, [2]int{report.Count(bundle.Kept), report.Count(bundle.Deleted)})
			_, err = bundle.Get(t.Context(), b.Bundles, b.ID())
			require.True(t, apierrors.IsNotFound(err), err)

			b.Install(t, objects, Summary(1, 0, 3, 0))
			report = b.Install(t, objects[3:], Summary(0, 0, 1, 2), bundle.Prune(), bundle.AllowDataLoss())
			require.Contains(t, report.String(), "kept Namespace "+b.Namespace+": the bundle still has objects in it")
			for range 2 {
				_, err = bundle.Delete(t.Context(), b.Bundles, b.ID(), bundle.AllowDataLoss())
				require.NoError(t, err)
			}
		},
		"custom resources go while their operator still runs": func(t *testing.T, b Backend) {
			mouse := b.Mouse(t, "v1", "m")
			mouse.SetFinalizers([]string{"example.com/operator"})
			b.Install(t, Objects{Deployment("operator"), b.MiceCRD(t, "v1"), mouse}, Summary(3, 0, 0, 0))
			ctx, cancel := context.WithCancel(t.Context())
			_, err := bundle.Delete(ctx, b.Bundles, b.ID(), bundle.Progress(func(c bundle.Change) {
				if c.Action == bundle.Deleted {
					cancel()
				}
			}))
			require.ErrorContains(t, err, "held by the finalizers example.com/operator")
			Read(t, b.Deployments(), "operator")

			var operator sync.WaitGroup
			defer operator.Wait()
			_, err = bundle.Delete(t.Context(), b.Bundles, b.ID(), bundle.Progress(func(c bundle.Change) {
				switch c.GVK.Kind {
				case "Mouse":
					operator.Go(func() { Edit(t, b.Mice(), "m", func(u *unstructured.Unstructured) { u.SetFinalizers(nil) }) })
				case "Deployment":
					_, err := ensure.Get(t.Context(), b.Mice(), "m")
					assert.True(t, apierrors.IsNotFound(err))
				}
			}))
			require.NoError(t, err)
			Absent(t, b.Deployments(), "operator")
		},
		"a kind whose CRD is gone holds nothing up": func(t *testing.T, b Backend) {
			b.Install(t, Objects{b.MiceCRD(t, "v1"), b.Mouse(t, "v1", "m"), ConfigMap("a")}, Summary(3, 0, 0, 0))
			crds := ensure.Dynamic(b.Dynamic.Resource(b.MiceCRD(t, "v1").GroupVersionKind().GroupVersion().WithResource("customresourcedefinitions")))
			require.NoError(t, ensure.Delete(t.Context(), crds, b.MiceCRD(t, "v1").GetName(), ensure.WaitGone()))
			b.Install(t, Objects{ConfigMap("a")}, Summary(0, 0, 1, 0), bundle.Prune())
		},
	}
}
