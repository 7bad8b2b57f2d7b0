package contract

import (
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/kubekeep/kubekeep/ensure"
	"github.com/kubekeep/kubekeep/ensure/bundle"
)

// againstStages returns objects whose waves run against the order of the stages.
func againstStages() (Objects, bundle.Option) {
	return Objects{Account("third"), ConfigMap("second"), Job("first", "job:1")}, InWaves("second", "third")
}

// heldObjects have finalizers, so that their resourceVersions show when they were deleted.
func heldObjects() Objects {
	objects := Objects{Secret("first"), ConfigMap("second"), Account("third")}
	for _, obj := range objects {
		obj.SetFinalizers([]string{"example.com/hold"})
	}
	return objects
}

func (b Backend) requireUndoneBackwards(t *testing.T, held Objects) {
	t.Helper()
	var versions []int
	for _, obj := range held {
		live := Read(t, b.Resource(t, obj), obj.GetName())
		version, err := strconv.Atoi(live.GetResourceVersion())
		require.NoError(t, err)
		versions = append(versions, version)
	}
	require.IsDecreasing(t, versions)
}

// waves tests bundle.Waves.
func waves() map[string]func(*testing.T, Backend) {
	return map[string]func(*testing.T, Backend){
		"a wave is ready before the next starts, and the claim is free meanwhile": func(t *testing.T, b Backend) {
			objects := Objects{Account("later"), ConfigMap("gate")}
			open := waitingFor(t, b, objects, nil, InWaves("later"))
			b.Gone(t, Account("later"))
			require.Empty(t, b.parentAnnotation(t, "kubekeep/claim"))
			require.NoError(t, open())
			require.Equal(t, "1", b.Live(t, Account("later")).GetAnnotations()["kubekeep/wave"])
			require.NotContains(t, b.Live(t, ConfigMap("gate")).GetAnnotations(), "kubekeep/wave")
			require.Empty(t, b.parentAnnotation(t, "kubekeep/waiter"))
			b.requireNoWrite(t, objects, InWaves("later"))
		},
		"a prune after a wave's wait leaves whole objects in the report": func(t *testing.T, b Backend) {
			b.Install(t, Objects{Secret("old")}, Summary(1, 0, 0, 0))
			same := ConfigMap("same", "k", "v")
			edited := ConfigMap("edited", "k", "v")
			finish := bundle.Progress(func(c bundle.Change) {
				switch c.Name {
				case "first":
					require.NoError(t, b.MarkReady(c.Object()))
				case "edited":
					b.Change(t, edited, func(u *unstructured.Unstructured) { u.SetFinalizers([]string{"example.com/hold"}) })
				}
			})
			report := b.Install(t, Objects{Job("first", "job:1"), same, edited}, Summary(3, 0, 0, 1), InWaves("same", "edited"), finish, bundle.Prune())
			require.Equal(t, metav1.ConditionTrue, report.Condition("Ready", 1).Status)
			for _, given := range []*corev1.ConfigMap{same, edited} {
				live, _ := bundle.Live(report, given)
				require.Equal(t, given.Data, live.Data)
			}
		},
		"a wave that fails keeps the next from starting, and the prune too": func(t *testing.T, b Backend) {
			b.Install(t, Objects{Secret("old")}, Summary(1, 0, 0, 0))
			objects, order := againstStages()
			for _, want := range []steps{{"created first"}, nil} {
				done, err := b.try(t, objects, "first", order, bundle.Prune())
				require.ErrorIs(t, err, ensure.ErrFailed)
				require.Equal(t, want, done)
			}
		},
		"waves keep the stages within each": func(t *testing.T, b Backend) {
			objects := Objects{Job("b3", "job:1"), ConfigMap("b2"), Account("b1"), Job("a3", "job:1"), ConfigMap("a2"), Account("a1")}
			byLetter := bundle.Waves(func(obj ensure.Object) int { return int(obj.GetName()[0]) - 'b' })
			b.release(t, objects, steps{"created a1", "created a2", "created a3", "created b1", "created b2", "created b3"}, byLetter, bundle.WaitReady())
		},
		"waves do not hold back a Namespace or a CRD": func(t *testing.T, b Backend) {
			namespace := Namespace(b.Namespace + "-more")
			crd := b.MiceCRD(t, "v1")
			objects := Objects{In(namespace.Name, ConfigMap("a")), b.Mouse(t, "v1", "m"), crd, namespace}
			b.release(t, objects, steps{"created " + namespace.Name, "created " + crd.GetName(), "created a", "created m"}, InWaves("m", crd.GetName(), namespace.Name))
		},
		"waves run backwards in a Delete, and each is gone before the next": func(t *testing.T, b Backend) {
			objects, order := againstStages()
			b.release(t, objects, steps{"created first", "created second", "created third"}, order)
			finalizers := func(names ...string) {
				b.Change(t, Account("third"), func(u *unstructured.Unstructured) { u.SetFinalizers(names) })
			}
			finalizers("example.com/hold")
			var done steps
			deleted := make(chan struct{})
			result := Start(t, deleted, func() error {
				_, err := b.tryUninstall(t, done.noting(func(c bundle.Change) {
					if c.Name == "third" {
						close(deleted)
						return
					}
					_, err := ensure.Get(t.Context(), b.Resource(t, Account("")), "third")
					assert.Error(t, err, "%s went before the later wave was gone", c.Name)
				}))
				return err
			})
			b.Live(t, ConfigMap("second"))
			finalizers()
			require.NoError(t, <-result)
			require.Equal(t, steps{"deleted third", "deleted second", "deleted first"}, done)
		},
		"waves run backwards in a prune that is not told them": func(t *testing.T, b Backend) {
			objects, order := againstStages()
			b.release(t, objects, steps{"created first", "created second", "created third"}, order)
			b.release(t, Objects{Secret("new")}, steps{"created new", "deleted third", "deleted second", "deleted first"}, bundle.Prune())
		},
		"waves run backwards in a rollback": func(t *testing.T, b Backend) {
			b.Install(t, Objects{ConfigMap("second", "v", "old")}, Summary(1, 0, 0, 0))
			objects := heldObjects()
			failLast := bundle.For(bundle.Kind("ServiceAccount"), ensure.ReadyWhen(func(*corev1.ServiceAccount) (bool, error) { return false, assert.AnError }))
			_, err := b.TryInstall(t, objects, InWaves("second", "third"), failLast, bundle.RollbackOnError())
			require.ErrorIs(t, err, assert.AnError)
			require.Equal(t, map[string]string{"v": "old"}, Read(t, b.ConfigMaps(), "second").Data)
			b.requireUndoneBackwards(t, objects)
		},
		"waves run backwards in a cleanup": func(t *testing.T, b Backend) {
			objects := heldObjects()
			_, cleanup, err := bundle.Ensure(t.Context(), b.Bundles, b.ID(), objects, InWaves("second", "third"))
			require.NoError(t, err)
			require.NoError(t, cleanup())
			b.requireUndoneBackwards(t, objects)
		},
		"waves in a dry run are in order, and wait for nothing": func(t *testing.T, b Backend) {
			objects, order := againstStages()
			var done steps
			b.Install(t, objects, Summary(3, 0, 0, 0), order, bundle.DryRun(), done.noting())
			require.Equal(t, steps{"created first", "created second", "created third"}, done)
			require.Zero(t, b.TakeWrites())

			b.release(t, objects, done, order)
			done = nil
			b.Uninstall(t, bundle.DryRun(), done.noting())
			require.Equal(t, steps{"deleted third", "deleted second", "deleted first"}, done)
			require.Zero(t, b.TakeWrites())
		},
		"waves end with ErrSuperseded if another call wrote between them": func(t *testing.T, b Backend) {
			open := waitingFor(t, b, Objects{ConfigMap("gate"), ConfigMap("a", "v", "1")}, nil, InWaves("a"))
			v2 := Objects{ConfigMap("gate"), ConfigMap("a", "v", "2")}
			b.Replica().Install(t, v2, Summary(1, 0, 1, 0))
			require.ErrorIs(t, open(), bundle.ErrSuperseded)
			b.Install(t, v2, Summary(0, 0, 2, 0))
		},
		"waves end with ErrSuperseded if another call wants what is there": func(t *testing.T, b Backend) {
			v1 := Objects{ConfigMap("gate"), ConfigMap("a", "v", "1")}
			b.Install(t, v1, Summary(2, 0, 0, 0), InWaves("a"))
			open := waitingFor(t, b, Objects{ConfigMap("gate"), ConfigMap("a", "v", "2")}, nil, InWaves("a"))
			b.Replica().Install(t, v1, Summary(0, 0, 2, 0), InWaves("a"))
			require.ErrorIs(t, open(), bundle.ErrSuperseded)
			b.Install(t, v1, Summary(0, 0, 2, 0), InWaves("a"))
		},
		"waves that a replica finishes are a success, skipped objects or not": func(t *testing.T, b Backend) {
			objects := Objects{Hook("test", Job("test", "job:1")), Hook("pre-install", Secret("s")), ConfigMap("gate"), ConfigMap("a"), ConfigMap("z")}
			open := waitingFor(t, b, objects, nil, InWaves("a", "z"))
			b.Replica().Install(t, objects, Summary(2, 0, 2, 0), InWaves("a", "z"))
			require.NoError(t, open())
			require.Empty(t, b.parentAnnotation(t, "kubekeep/installing"))
			b.requireNoWrite(t, objects, InWaves("a", "z"))
		},
		"waves leave a later ConfigMap out of RestartOnChange": func(t *testing.T, b Backend) {
			web := Deployment("web")
			web.Spec.Template.Spec.Containers[0].EnvFrom = []corev1.EnvFromSource{{
				ConfigMapRef: &corev1.ConfigMapEnvSource{Name: "later", Optional: new(true)},
			}}
			ready := bundle.For(bundle.Kind("Deployment"), ensure.ReadyWhen(func(*unstructured.Unstructured) (bool, error) { return true, nil }))
			opts := []bundle.Option{InWaves("later"), bundle.RestartOnChange(), ready}
			b.release(t, Objects{web, ConfigMap("later", "v", "1")}, steps{"created web", "created later"}, opts...)
			report := b.requireNoWrite(t, Objects{web, ConfigMap("later", "v", "1")}, opts...)
			require.Equal(t, metav1.ConditionTrue, report.Condition("Ready", 1).Status)
		},
	}
}
