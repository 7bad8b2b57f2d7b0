package contract

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/kubekeep/kubekeep/ensure"
	"github.com/kubekeep/kubekeep/ensure/bundle"
)

// definingMice stands in for an operator, which creates its CRD once its member exists.
func definingMice(t *testing.T, b Backend) bundle.Option {
	return After("operator", func() {
		crd := b.MiceCRD(t, "v1")
		_, err := b.Resource(t, crd).Create(t.Context(), crd, metav1.CreateOptions{})
		require.NoError(t, err)
	})
}

func retrying(tries int) bundle.Option {
	return bundle.For(bundle.Kind("Mouse"), ensure.Retry(wait.Backoff{Steps: tries, Duration: 20 * time.Millisecond}, nil))
}

// lateKinds tests the members whose kinds are not served when a call starts.
func lateKinds() map[string]func(*testing.T, Backend) {
	converges := func(order bundle.Option) func(*testing.T, Backend) {
		return func(t *testing.T, b Backend) {
			objects := Objects{b.Mouse(t, "v1", "m"), ConfigMap("operator")}
			b.Install(t, objects, Summary(2, 0, 0, 0), order, bundle.DryRun())
			require.Zero(t, b.TakeWrites())
			b.Install(t, objects, Summary(2, 0, 0, 0), order, bundle.Prune(), definingMice(t, b))
			b.requireNoWrite(t, objects, order, bundle.Prune())
			require.ElementsMatch(t, []string{"ConfigMap operator", "Mouse m"}, b.Members(t))
			var done steps
			b.Uninstall(t, done.noting())
			require.Equal(t, steps{"deleted m", "deleted operator"}, done)
		}
	}
	return map[string]func(*testing.T, Backend){
		"a late kind that a member's operator defines converges in a later wave": converges(InWaves("m")),
		"a late kind that a member's operator defines converges with Retry":      converges(retrying(3000)),
		"a late kind in the first wave is an error before the first write": func(t *testing.T, b Backend) {
			for _, order := range []bundle.Option{InWaves(), InWaves("m", "operator")} {
				_, err := b.TryInstall(t, Objects{ConfigMap("operator"), b.Mouse(t, "v1", "m")}, order)
				require.True(t, meta.IsNoMatchError(err), err)
				require.Zero(t, b.TakeWrites())
			}
		},
		"a late kind that never comes fails its member, and nothing is pruned": func(t *testing.T, b Backend) {
			b.Install(t, Objects{Secret("old")}, Summary(1, 0, 0, 0))
			objects := Objects{ConfigMap("a"), b.Mouse(t, "v1", "m"), Account("last")}
			done, err := b.try(t, objects, "", InWaves("m", "last"), retrying(2), bundle.Prune())
			require.True(t, meta.IsNoMatchError(err), err)
			require.Equal(t, steps{"created a"}, done)
			require.Empty(t, b.parentAnnotation(t, "kubekeep/claim"))
		},
		"a late kind's bad object is refused before the first write": func(t *testing.T, b Backend) {
			badLabel := b.Mouse(t, "v1", "m")
			badLabel.SetLabels(map[string]string{"k": "not a value"})
			for _, mice := range []Objects{{b.Mouse(t, "v1", "m"), b.Mouse(t, "v1", "m")}, {In("Bad_Name", b.Mouse(t, "v1", "m"))}, {badLabel}} {
				_, err := b.TryInstall(t, append(mice, ConfigMap("a")), InWaves("m"), retrying(2))
				require.ErrorContains(t, err, "Mouse")
				require.Zero(t, b.TakeWrites(), err)
			}
		},
		"a late kind is rolled back with the rest": func(t *testing.T, b Backend) {
			objects := Objects{ConfigMap("operator"), b.Mouse(t, "v1", "m"), Secret("last")}
			failing := bundle.For(bundle.Kind("Secret"), ensure.ReadyWhen(func(*corev1.Secret) (bool, error) { return false, ensure.ErrFailed }))
			_, err := b.TryInstall(t, objects, InWaves("m", "last"), definingMice(t, b), failing, bundle.RollbackOnError())
			require.ErrorIs(t, err, ensure.ErrFailed)
			b.Gone(t, append(objects, ConfigMap("kubekeep.app"))...)
		},
	}
}
