package contract

import (
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/kubekeep/kubekeep/ensure"
	"github.com/kubekeep/kubekeep/ensure/bundle"
	"github.com/kubekeep/kubekeep/labels"
)

// deleters holds every way in which a bundle deletes. Each installs objects, calls
// between, and then tries to delete them. A cleanup has no report.
func deleters() map[string]func(t *testing.T, b Backend, objects Objects, between func(), opts ...bundle.Option) bundle.Report {
	install := func(t *testing.T, b Backend, objects Objects, opts []bundle.Option) ensure.Cleanup {
		_, cleanup, err := bundle.Ensure(t.Context(), b.Bundles, b.ID(), objects, opts...)
		require.NoError(t, err)
		return cleanup
	}
	return map[string]func(*testing.T, Backend, Objects, func(), ...bundle.Option) bundle.Report{
		"prune": func(t *testing.T, b Backend, objects Objects, between func(), opts ...bundle.Option) bundle.Report {
			_, err := b.TryInstall(t, objects, opts...)
			require.NoError(t, err)
			between()
			report, err := b.TryInstall(t, Objects{Account("stays")}, append(opts, bundle.Prune())...)
			require.NoError(t, err)
			return report
		},
		"Delete": func(t *testing.T, b Backend, objects Objects, between func(), opts ...bundle.Option) bundle.Report {
			install(t, b, objects, opts)
			between()
			return b.Uninstall(t, opts...)
		},
		"cleanup": func(t *testing.T, b Backend, objects Objects, between func(), opts ...bundle.Option) bundle.Report {
			cleanup := install(t, b, objects, opts)
			between()
			require.NoError(t, cleanup())
			return bundle.Report{}
		},
		"rollback": func(t *testing.T, b Backend, objects Objects, between func(), opts ...bundle.Option) bundle.Report {
			between = sync.OnceFunc(between)
			report, err := b.TryInstall(t, objects, append(opts, bundle.RollbackOnError(), bundle.For(nil, ensure.ReadyWhen(func(*unstructured.Unstructured) (bool, error) {
				between()
				return false, assert.AnError
			})))...)
			require.ErrorIs(t, err, assert.AnError)
			require.NotContains(t, err.Error(), "roll back")
			return report
		},
	}
}

// keepRule is something that no delete of a bundle may take. The first is kept for
// a reason that has this text; the rest, unless they are in goes, with it.
type keepRule struct {
	objects Objects
	goes    Objects
	options []bundle.Option
	between func()
	reason  string
	after   func()
}

func keepRules() map[string]func(*testing.T, Backend) keepRule {
	anyway := []bundle.Option{bundle.AllowDataLoss()}
	marked := func(key, value string) func(*testing.T, Backend) keepRule {
		return func(*testing.T, Backend) keepRule {
			return keepRule{objects: Objects{Annotated(Secret("s"), key, value)}, options: anyway, reason: "marked " + key}
		}
	}
	return map[string]func(*testing.T, Backend) keepRule{
		"our keep mark":  marked("kubekeep/keep", "true"),
		"Helm's mark":    marked("helm.sh/resource-policy", "keep"),
		"Flux's mark":    marked("kustomize.toolkit.fluxcd.io/prune", "Disabled"),
		"Argo CD's mark": marked("argocd.argoproj.io/sync-options", "ServerSideApply=true, Prune=false"),
		"a mark that someone adds as a label": func(t *testing.T, b Backend) keepRule {
			return keepRule{objects: Objects{ConfigMap("a")}, reason: "marked kubekeep/keep", between: func() {
				b.Change(t, ConfigMap("a"), func(u *unstructured.Unstructured) {
					u.SetLabels(labels.Merge(u.GetLabels(), labels.Set{"kubekeep/keep": "true"}))
				})
			}}
		},
		"what holds data": func(t *testing.T, b Backend) keepRule {
			return keepRule{
				objects: Objects{Claim("data", corev1.ReadWriteOnce), Namespace(b.Namespace + "-new"), b.MiceCRD(t, "v1"), StatefulSet("db", "Delete")},
				goes:    Objects{StatefulSet("cache", "Retain")}, reason: "would lose data",
			}
		},
		"a password that was set once": func(*testing.T, Backend) keepRule {
			named := func(name string) func(ensure.Object) bool {
				return func(obj ensure.Object) bool { return obj.GetName() == name }
			}
			return keepRule{
				objects: Objects{Secret("initial", "password", "x"), Secret("created", "password", "x")}, goes: Objects{Secret("plain")},
				options: []bundle.Option{bundle.For(named("initial"), ensure.Initial("data.password")), bundle.For(named("created"), ensure.CreateOnly())},
				reason:  "set once",
			}
		},
		"a member that someone's controller has adopted": func(t *testing.T, b Backend) keepRule {
			return keepRule{objects: Objects{ConfigMap("a")}, options: anyway, reason: "this bundle did not set", between: func() {
				controller := Must(t, b.Secrets(), Secret("controller"), ensure.Created).Object
				Must(t, b.ConfigMaps(), ConfigMap("a"), ensure.Updated, ensure.ControlledBy(controller))
			}}
		},
		"the Namespace and the CRD of a marked member": func(t *testing.T, b Backend) keepRule {
			elsewhere := b.Namespace + "-other"
			return keepRule{options: anyway, reason: "still has objects in it", objects: Objects{
				Namespace(elsewhere), In(elsewhere, Annotated(Secret("s"), "kubekeep/keep", "true")),
				b.MiceCRD(t, "v1"), Annotated(b.Mouse(t, "v1", "m"), "kubekeep/keep", "true"),
			}}
		},
		"a claim that a deleted member owns": func(t *testing.T, b Backend) keepRule {
			direct := Claim("direct", corev1.ReadWriteOnce)
			indirect := Claim("indirect", corev1.ReadWriteOnce)
			return keepRule{objects: Objects{direct, indirect}, goes: Objects{Deployment("owner")}, reason: "would lose data", between: func() {
				Must(t, b.ConfigMaps(), ConfigMap("between"), ensure.Created)
				b.Change(t, direct, OwnedBy(b.Live(t, Deployment("owner"))))
				b.Change(t, ConfigMap("between"), OwnedBy(b.Live(t, Deployment("owner"))))
				b.Change(t, indirect, OwnedBy(b.Live(t, ConfigMap("between"))))
			}, after: func() {
				require.Empty(t, b.Live(t, direct).GetOwnerReferences())
				require.Empty(t, b.Live(t, indirect).GetOwnerReferences())
			}}
		},
		"a custom resource whose StatefulSet owns a claim": func(t *testing.T, b Backend) keepRule {
			mouse := b.Mouse(t, "v1", "db")
			return keepRule{objects: Objects{mouse, b.MiceCRD(t, "v1")}, goes: Objects{b.Mouse(t, "v1", "plain")}, reason: "it owns PersistentVolumeClaim", between: func() {
				set := Must(t, b.Client.AppsV1().StatefulSets(b.Namespace), StatefulSet("db", "Delete"), ensure.Created).Object
				claim := Must(t, b.Client.CoreV1().PersistentVolumeClaims(b.Namespace), Claim("data", corev1.ReadWriteOnce), ensure.Created).Object
				b.Change(t, set, OwnedBy(b.Live(t, mouse)))
				b.Change(t, claim, OwnedBy(b.Live(t, set)))
			}}
		},
		"a member restored without its managedFields": func(t *testing.T, b Backend) keepRule {
			return keepRule{objects: Objects{ConfigMap("a")}, options: anyway, reason: "never wrote it", between: func() { forgetManagers(t, b, ConfigMap("a")) }}
		},
	}
}

func forgetManagers(t *testing.T, b Backend, obj ensure.Object) {
	b.Change(t, obj, func(u *unstructured.Unstructured) { u.SetManagedFields([]metav1.ManagedFieldsEntry{{}}) })
}

// keeps tests what the gate keeps, under every way of deleting.
func keeps() map[string]func(*testing.T, Backend) {
	tests := map[string]func(*testing.T, Backend){
		"a recreate goes through the gate": func(t *testing.T, b Backend) {
			recreate := bundle.For(nil, ensure.RecreateIfImmutable())
			b.Install(t, Objects{Annotated(Job("j", "job:1"), "kubekeep/keep", "true")}, Summary(1, 0, 0, 0))
			report, err := b.TryInstall(t, Objects{Job("j", "job:2")}, recreate, bundle.AllowDataLoss())
			require.ErrorContains(t, err, "not deleted: it is marked kubekeep/keep")
			require.Contains(t, Reasons(report), "j")

			b.Change(t, Job("j", ""), func(u *unstructured.Unstructured) { u.SetAnnotations(nil) })
			b.Install(t, Objects{Job("j", "job:2")}, Summary(0, 1, 0, 0), recreate)
		},
		"a recreated owner does not take a member with it": func(t *testing.T, b Backend) {
			recreate := bundle.For(nil, ensure.RecreateIfImmutable())
			b.Install(t, Objects{Job("j", "job:1"), ConfigMap("result")}, Summary(2, 0, 0, 0))
			b.Change(t, ConfigMap("result"), OwnedBy(b.Live(t, Job("j", ""))))
			b.Install(t, Objects{Job("j", "job:2"), ConfigMap("result")}, Summary(0, 1, 1, 0), recreate)
			require.Empty(t, b.Live(t, ConfigMap("result")).GetOwnerReferences())
		},
		"a mark added after the read is honoured": func(t *testing.T, b Backend) {
			b.Install(t, Objects{Deployment("web"), ConfigMap("a")}, Summary(2, 0, 0, 0))
			report := b.Uninstall(t, After("web", func() {
				b.Change(t, ConfigMap("a"), func(u *unstructured.Unstructured) { Annotated(u, "kubekeep/keep", "true") })
			}))
			require.Contains(t, Reasons(report), "a")
			b.Live(t, ConfigMap("a"))
		},
		"a Delete with no options keeps a claim's password, and a later one takes both": func(t *testing.T, b Backend) {
			objects := Objects{Claim("data", corev1.ReadWriteOnce), Secret("s", "password", "x"), b.MiceCRD(t, "v1"), ConfigMap("a")}
			b.Install(t, objects, Summary(4, 0, 0, 0), bundle.For(bundle.Kind("Secret"), ensure.Initial("data.password")))
			require.Len(t, Reasons(b.Uninstall(t)), 3)
			for _, kept := range objects[:3] {
				b.Live(t, kept)
			}
			ids, err := bundle.List(t.Context(), b.Bundles, b.Namespace)
			require.NoError(t, err)
			require.Empty(t, ids)
			b.TakeWrites()
			require.Len(t, Reasons(b.Uninstall(t)), 3)
			require.Zero(t, b.TakeWrites())
			require.Equal(t, Summary(0, 0, 0, 3), b.Uninstall(t, bundle.AllowDataLoss(), bundle.WaitGone()).Summary())
			b.Gone(t, append(objects, ConfigMap("kubekeep.app"))...)
		},
		"a Secret holds data until someone removes its mark": func(t *testing.T, b Backend) {
			b.Install(t, Objects{Secret("s", "k", "x")}, Summary(1, 0, 0, 0), bundle.For(nil, ensure.Initial("data.k")))
			b.Install(t, Objects{Secret("s", "k", "x")}, Summary(0, 0, 1, 0))
			require.Contains(t, Reasons(b.Uninstall(t)), "s")
			b.Change(t, Secret("s"), func(u *unstructured.Unstructured) { u.SetAnnotations(nil) })
			require.Equal(t, Summary(0, 0, 0, 1), b.Uninstall(t).Summary())
		},
		"a given claim does not go with the pruned owner of its owner": func(t *testing.T, b Backend) {
			claim := Claim("data", corev1.ReadWriteOnce)
			b.Install(t, Objects{claim, ConfigMap("owner")}, Summary(2, 0, 0, 0))
			between := Must(t, b.Secrets(), Secret("between"), ensure.Created).Object
			b.Change(t, between, OwnedBy(b.Live(t, ConfigMap("owner"))))
			b.Change(t, claim, OwnedBy(b.Live(t, between)))
			b.Install(t, Objects{claim}, Summary(0, 0, 1, 1), bundle.Prune())
			require.Empty(t, b.Live(t, claim).GetOwnerReferences())
		},
		"a restored claim that a member owns is no child": func(t *testing.T, b Backend) {
			claim := Claim("data", corev1.ReadWriteOnce)
			b.Install(t, Objects{claim, ConfigMap("owner")}, Summary(2, 0, 0, 0))
			b.Change(t, claim, OwnedBy(b.Live(t, ConfigMap("owner"))))
			forgetManagers(t, b, claim)
			require.Contains(t, Reasons(b.Uninstall(t)), "data")
			require.Empty(t, b.Live(t, claim).GetOwnerReferences())
		},
		"leave to recreate a claim is no leave to clean it up": func(t *testing.T, b Backend) {
			claim := Claim("data", corev1.ReadWriteOnce)
			deleters()["cleanup"](t, b, Objects{claim}, func() {}, bundle.For(nil, ensure.RecreateIfImmutable(), ensure.AllowDataLoss()))
			b.Live(t, claim)
		},
		"a new install finds the ClusterRole of one whose namespace was lost": func(t *testing.T, b Backend) {
			b.Install(t, Objects{ClusterRole(b.Namespace)}, Summary(1, 0, 0, 0))
			require.NoError(t, ensure.Delete(t.Context(), b.ConfigMaps(), "kubekeep.app"))
			b.Install(t, Objects{ConfigMap("a")}, Summary(1, 0, 0, 1), bundle.Prune())
		},
		"Adopt takes in a restored member, but never a child": func(t *testing.T, b Backend) {
			b.Install(t, Objects{ConfigMap("a"), ConfigMap("restored")}, Summary(2, 0, 0, 0))
			forgetManagers(t, b, ConfigMap("restored"))
			owner := Read(t, b.ConfigMaps(), "a")
			child := ConfigMap("child")
			child.Labels = owner.Labels
			Must(t, b.ConfigMaps(), child, ensure.Created, ensure.ControlledBy(owner))
			report := b.Install(t, Objects{ConfigMap("a")}, Summary(0, 0, 1, 1), bundle.Prune(), bundle.Adopt())
			require.Len(t, report.Changes, 2)
			b.Live(t, child)
		},
		"a pruned owner does not take a given member with it": func(t *testing.T, b Backend) {
			b.Install(t, Objects{ConfigMap("a"), ConfigMap("owner")}, Summary(2, 0, 0, 0))
			b.Change(t, ConfigMap("a"), OwnedBy(b.Live(t, ConfigMap("owner"))))
			named := ConfigMap("a")
			named.OwnerReferences = b.Live(t, named).GetOwnerReferences()
			report := b.Install(t, Objects{named}, Summary(0, 1, 0, 0), bundle.Prune(), bundle.DryRun())
			require.Contains(t, Reasons(report)["owner"], "names it as its owner")
			b.Install(t, Objects{ConfigMap("a")}, Summary(0, 0, 1, 1), bundle.Prune())
			require.Empty(t, b.Live(t, named).GetOwnerReferences())
		},
		"members are found after the parent is lost": func(t *testing.T, b Backend) {
			objects := Objects{ConfigMap("a"), ClusterRole(b.Namespace), Secret("s"), b.MiceCRD(t, "v1"), b.Mouse(t, "v1", "m")}
			b.Install(t, objects, Summary(5, 0, 0, 0))
			require.NoError(t, ensure.Delete(t.Context(), b.ConfigMaps(), "kubekeep.app"))
			b.Install(t, objects[:2], Summary(0, 0, 2, 2), bundle.Prune())
			require.NoError(t, ensure.Delete(t.Context(), b.ConfigMaps(), "kubekeep.app"))
			require.Equal(t, Summary(0, 0, 0, 2), b.Uninstall(t).Summary())
			b.Gone(t, objects[:3]...)
		},
	}
	for way, deleter := range deleters() {
		for name, newRule := range keepRules() {
			tests[way+" keeps "+name] = func(t *testing.T, b Backend) {
				rule := newRule(t, b)
				if rule.between == nil {
					rule.between = func() {}
				}
				goes := append(rule.goes, ConfigMap("ordinary"))
				report := deleter(t, b, slices.Concat(rule.objects, goes), rule.between, rule.options...)
				for _, obj := range rule.objects {
					b.Live(t, obj)
				}
				b.Gone(t, goes...)
				if way != "cleanup" {
					require.Contains(t, Reasons(report)[rule.objects[0].GetName()], rule.reason)
					require.Len(t, Reasons(report), len(rule.objects))
				}
				if rule.after != nil {
					rule.after()
				}
			}
		}
		tests[way+" takes data with AllowDataLoss"] = func(t *testing.T, b Backend) {
			objects := Objects{StatefulSet("db", "Delete"), Secret("s", "k", "v")}
			deleter(t, b, objects, func() {}, bundle.AllowDataLoss(), bundle.For(bundle.Kind("Secret"), ensure.Initial("data.k")))
			b.Gone(t, objects...)
		}
	}
	return tests
}
