package contract

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubekeep/kubekeep/ensure"
	"github.com/kubekeep/kubekeep/ensure/bundle"
)

// installOther installs a second bundle in the test's namespace.
func (b Backend) installOther(t *testing.T, name string, objects ...ensure.Object) bundle.ID {
	t.Helper()
	id := bundle.ID{Namespace: b.Namespace, Name: name}
	_, _, err := bundle.Ensure(t.Context(), b.NewBundles(), id, objects, bundle.Prune())
	require.NoError(t, err)
	return id
}

// settle is Install, after which the same call must write nothing.
func (b Backend) settle(t *testing.T, objects Objects, summary string, opts ...bundle.Option) {
	t.Helper()
	b.Install(t, objects, summary, opts...)
	b.TakeWrites()
	_, err := b.TryInstall(t, objects, opts...)
	require.NoError(t, err)
	require.Zero(t, b.TakeWrites())
}

func (b Backend) keysAre(t *testing.T, name string, pairs ...string) {
	t.Helper()
	require.Equal(t, ConfigMap(name, pairs...).Data, Read(t, b.ConfigMaps(), name).Data)
}

// adoptions tests which fields come with an object from an installer.
func adoptions() map[string]func(*testing.T, Backend) {
	return map[string]func(*testing.T, Backend){
		"Adopt drops an installer's fields, and leaves a person's": func(t *testing.T, b Backend) {
			_, err := b.ConfigMaps().Create(t.Context(), ConfigMap("a", "created", "x"), metav1.CreateOptions{FieldManager: "kubectl-client-side-apply"})
			require.NoError(t, err)
			for _, manager := range []string{
				"helm", "kubectl", "kubectl-last-applied", "kubectl-create", "kubectl-replace", "kustomize-controller", "helm-controller", "kubectl-edit",
			} {
				b.ApplyAs(t, manager, ConfigMap("a", manager, "x"))
			}
			b.settle(t, Objects{ConfigMap("a", "k", "1")}, Summary(0, 1, 0, 0), bundle.Adopt())
			b.keysAre(t, "a", "k", "1", "kubectl-edit", "x")
		},
		"what an installer writes to a member stays": func(t *testing.T, b Backend) {
			b.ApplyAs(t, "kubectl", ConfigMap("a", "old", "x"))
			b.Install(t, Objects{ConfigMap("a", "k", "1")}, Summary(0, 1, 0, 0), bundle.Adopt())
			b.ApplyAs(t, "kubectl", ConfigMap("a", "later", "x"))
			b.settle(t, Objects{ConfigMap("a", "k", "2")}, Summary(0, 1, 0, 0), bundle.Adopt())
			b.keysAre(t, "a", "k", "2", "later", "x")
		},
		"a hook that is adopted at rest brings its fields": func(t *testing.T, b Backend) {
			release := func(key string) Objects {
				return Objects{ConfigMap("a"), Annotated(ConfigMap("script", key, "x"), "helm.sh/hook", "pre-upgrade")}
			}
			for _, obj := range release("v1") {
				b.ApplyAs(t, "helm", obj)
			}
			b.settle(t, release("v1"), Summary(0, 1, 0, 0), bundle.Adopt())
			b.keysAre(t, "script", "v1", "x")
			b.ApplyAs(t, "kubectl", ConfigMap("script", "later", "x"))
			b.settle(t, release("v2"), Summary(0, 1, 1, 0))
			b.keysAre(t, "script", "v2", "x", "later", "x")
		},
		"what was adopted under CreateOnly brings its fields": func(t *testing.T, b Backend) {
			b.ApplyAs(t, "helm", ConfigMap("a", "old", "x"))
			_, err := b.TryInstall(t, Objects{ConfigMap("a", "k", "1")}, bundle.Adopt(), bundle.For(nil, ensure.CreateOnly()))
			require.NoError(t, err)
			b.keysAre(t, "a", "old", "x")
			b.settle(t, Objects{ConfigMap("a", "k", "1")}, Summary(0, 1, 0, 0), bundle.Adopt())
			b.keysAre(t, "a", "k", "1")
		},
		"Initial keeps the password that a chart generated": func(t *testing.T, b Backend) {
			b.ApplyAs(t, "helm", Secret("s", "password", "installed"))
			b.settle(t, Objects{Secret("s", "password", "rendered")}, Summary(0, 1, 0, 0), bundle.Adopt(), bundle.For(nil, ensure.Initial("data.password")))
			require.Equal(t, "installed", string(Read(t, b.Secrets(), "s").Data["password"]))
		},
		"an adoption that the server refuses leaves the object to its installer": func(t *testing.T, b Backend) {
			b.ApplyAs(t, "helm", Deployment("web"))
			before := b.Live(t, Deployment("web"))
			reselected := Deployment("other")
			reselected.Name = "web"
			_, err := b.TryInstall(t, Objects{reselected}, bundle.Adopt())
			require.ErrorContains(t, err, "immutable")
			require.Equal(t, before, b.Live(t, reselected))

			_, err = b.TryInstall(t, Objects{reselected}, bundle.Adopt(), bundle.For(nil, ensure.RecreateIfImmutable()))
			require.NoError(t, err)
			require.NotEqual(t, before.GetUID(), b.Live(t, reselected).GetUID())
		},
		"an adoption that is rolled back can be made again": func(t *testing.T, b Backend) {
			b.ApplyAs(t, "helm", ConfigMap("a", "old", "x"))
			_, err := b.TryInstall(t, Objects{ConfigMap("a", "k", "1")}, bundle.Adopt(), bundle.RollbackOnError(), FailingWait())
			require.Error(t, err)
			b.keysAre(t, "a", "old", "x")
			_, err = b.TryInstall(t, Objects{ConfigMap("a", "k", "1")})
			require.ErrorIs(t, err, ensure.ErrNotOwned)
			b.settle(t, Objects{ConfigMap("a", "k", "1")}, Summary(0, 1, 0, 0), bundle.Adopt())
			b.keysAre(t, "a", "k", "1")
		},
		"TakeOver on a member with nothing to take has acted all the same": func(t *testing.T, b Backend) {
			objects := Objects{ConfigMap("a", "k", "1")}
			takeOver := bundle.For(nil, ensure.TakeOver("manager"))
			b.settle(t, objects, Summary(1, 0, 0, 0))
			b.settle(t, objects, Summary(0, 0, 1, 0), takeOver)
			b.ApplyAs(t, "manager", ConfigMap("a", "later", "x"))
			b.settle(t, objects, Summary(0, 0, 1, 0), takeOver)
			b.keysAre(t, "a", "k", "1", "later", "x")
		},
	}
}

// ChildAdoptions returns those tests for a child set. They need a real server, as
// controller-runtime's fake hides the installers' fields.
func ChildAdoptions() map[string]func(*testing.T, Backend) {
	return Except(map[string]string{
		"an adoption that is rolled back": "a child set has no rollback",
		"a hook that is adopted at rest":  "a child set has no hooks for upgrades alone",
	}, adoptions())
}

// moves tests objects that pass from one bundle to another.
func moves() map[string]func(*testing.T, Backend) {
	return map[string]func(*testing.T, Backend){
		"a moved object drops a key, and outlives its first bundle": func(t *testing.T, b Backend) {
			first := b.installOther(t, "first", ConfigMap("a", "k", "1", "old", "x"), ConfigMap("b"))
			uid := b.Live(t, ConfigMap("a")).GetUID()
			moved := Objects{ConfigMap("a", "k", "1")}
			b.Install(t, moved, Summary(0, 1, 0, 0), bundle.AdoptFrom(first), bundle.DryRun())
			b.keysAre(t, "a", "k", "1", "old", "x")
			b.settle(t, moved, Summary(0, 1, 0, 0), bundle.AdoptFrom(first))
			b.keysAre(t, "a", "k", "1")
			require.Len(t, b.Live(t, ConfigMap("a")).GetAnnotations(), 1, "the first bundle's digest goes")

			_, _, err := bundle.Ensure(t.Context(), b.NewBundles(), first, moved)
			require.ErrorContains(t, err, b.ID().String())
			report, err := bundle.Delete(t.Context(), b.NewBundles(), first)
			require.NoError(t, err)
			require.Equal(t, Summary(0, 0, 0, 1), report.Summary())
			require.Equal(t, uid, b.Live(t, ConfigMap("a")).GetUID())
			require.Equal(t, Summary(0, 0, 0, 1), b.Uninstall(t).Summary())
		},
		"AdoptFrom takes what a deleted bundle kept": func(t *testing.T, b Backend) {
			first := b.installOther(t, "first", Annotated(ConfigMap("a", "old", "x"), "kubekeep/keep", "true"))
			_, err := bundle.Delete(t.Context(), b.NewBundles(), first)
			require.NoError(t, err)
			moved := Objects{ConfigMap("a", "k", "1")}
			_, err = b.TryInstall(t, moved, bundle.Adopt())
			require.ErrorContains(t, err, first.String())
			b.settle(t, moved, Summary(0, 1, 0, 0), bundle.AdoptFrom(first))
			_, err = bundle.Delete(t.Context(), b.NewBundles(), first, bundle.AllowDataLoss())
			require.NoError(t, err)
			b.keysAre(t, "a", "k", "1")
			b.Gone(t, ConfigMap("kubekeep.first"))
		},
		"AdoptFrom takes nothing of a third bundle, or of none": func(t *testing.T, b Backend) {
			first := b.installOther(t, "first", ConfigMap("a"))
			b.installOther(t, "third", ConfigMap("b"))
			b.ApplyAs(t, "helm", ConfigMap("c", "k", "1"))
			b.TakeWrites()
			for _, name := range []string{"b", "c"} {
				_, err := b.TryInstall(t, Objects{ConfigMap("a"), ConfigMap(name)}, bundle.AdoptFrom(first))
				require.ErrorIs(t, err, ensure.ErrNotOwned)
			}
			_, err := b.TryInstall(t, Objects{ConfigMap("a")}, bundle.AdoptFrom(bundle.ID{Name: "first"}))
			require.ErrorContains(t, err, "AdoptFrom: invalid ID.Namespace")
			require.Zero(t, b.TakeWrites())
		},
		"what an installer wrote to the first bundle's member stays, with Adopt too": func(t *testing.T, b Backend) {
			first := b.installOther(t, "first", ConfigMap("a", "old", "x"))
			b.ApplyAs(t, "kubectl", ConfigMap("a", "later", "x"))
			b.settle(t, Objects{ConfigMap("a", "k", "1")}, Summary(0, 1, 0, 0), bundle.AdoptFrom(first), bundle.Adopt())
			b.keysAre(t, "a", "k", "1", "later", "x")
		},
		"a move that is rolled back leaves the object to its first bundle": func(t *testing.T, b Backend) {
			first := b.installOther(t, "first", ConfigMap("a", "old", "x"))
			_, err := b.TryInstall(t, Objects{ConfigMap("a", "k", "1")}, bundle.AdoptFrom(first), bundle.RollbackOnError(), FailingWait())
			require.Error(t, err)
			b.keysAre(t, "a", "old", "x")
			b.installOther(t, "first", ConfigMap("a", "new", "x"))
			b.keysAre(t, "a", "new", "x")
		},
		"the error names the other bundle, however long its name": func(t *testing.T, b Backend) {
			for object, name := range map[string]string{"a": "with.dots", "b": strings.Repeat("long", 30)} {
				other := b.installOther(t, name, ConfigMap(object))
				_, err := b.TryInstall(t, Objects{ConfigMap(object)}, bundle.Adopt())
				require.ErrorIs(t, err, ensure.ErrNotOwned)
				require.ErrorContains(t, err, "a member of another bundle, "+other.String()+", from which AdoptFrom takes it")
			}
		},
	}
}
