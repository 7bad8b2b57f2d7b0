package contract

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubekeep/kubekeep/ensure"
	"github.com/kubekeep/kubekeep/ensure/bundle"
)

// installs tests bundle.Ensure.
func installs() map[string]func(*testing.T, Backend) {
	return map[string]func(*testing.T, Backend){
		"install, no change, drift and upgrade": func(t *testing.T, b Backend) {
			objects := Objects{Deployment("web"), ConfigMap("app", "k", "1"), Secret("s", "k", "1")}
			b.Install(t, objects, Summary(3, 0, 0, 0))
			require.Equal(t, Objects{Deployment("web"), ConfigMap("app", "k", "1"), Secret("s", "k", "1")}, objects)
			b.TakeWrites()
			for range 2 {
				b.Install(t, objects, Summary(0, 0, 3, 0), bundle.Prune())
			}
			require.Zero(t, b.TakeWrites())

			Edit(t, b.ConfigMaps(), "app", func(cm *corev1.ConfigMap) { cm.Data["k"] = "drift" })
			Edit(t, b.Deployments(), "web", func(d *appsv1.Deployment) { d.Labels = nil })
			b.Install(t, objects, Summary(0, 2, 1, 0))
			objects[2] = Secret("s", "k", "2")
			require.Equal(t, "updated Secret "+b.Namespace+"/s: data.k\n"+Summary(0, 1, 2, 0), b.Install(t, objects, Summary(0, 1, 2, 0)).String())
		},
		"going back to the version before writes it again": func(t *testing.T, b Backend) {
			b.Install(t, Objects{ConfigMap("app", "k", "1")}, Summary(1, 0, 0, 0))
			for _, value := range []string{"2", "1"} {
				b.Install(t, Objects{ConfigMap("app", "k", value)}, Summary(0, 1, 0, 0))
			}
		},
		"Get gives the members, and List the bundle": func(t *testing.T, b Backend) {
			b.Install(t, Objects{Deployment("web"), ConfigMap("app"), Secret("s")}, Summary(3, 0, 0, 0))
			require.Equal(t, []string{"ConfigMap app", "Secret s", "Deployment web"}, b.Members(t))
			ids, err := bundle.List(t.Context(), b.Bundles, b.Namespace)
			require.NoError(t, err)
			require.Equal(t, []bundle.ID{b.ID()}, ids)
		},
		"a custom resource before its CRD, a workload before its Namespace": func(t *testing.T, b Backend) {
			b.Namespace += "-home"
			var order []string
			objects := Objects{b.Mouse(t, "v1", "m"), Deployment("web"), ConfigMap("c"), b.MiceCRD(t, "v1"), Namespace(b.Namespace)}
			b.TakeWrites()
			b.Install(t, objects, Summary(5, 0, 0, 0), bundle.DryRun(), bundle.WaitReady(), bundle.Prune())
			require.Zero(t, b.TakeWrites())
			b.Install(t, objects, Summary(5, 0, 0, 0), bundle.Concurrency(1), bundle.Progress(func(c bundle.Change) { order = append(order, c.GVK.Kind) }))
			require.Equal(t, []string{"Namespace", "CustomResourceDefinition", "ConfigMap", "Deployment", "Mouse"}, order)

			other := bundle.ID{Namespace: b.Namespace, Name: "other"}
			_, _, err := bundle.Ensure(t.Context(), b.Bundles, other, Objects{b.Mouse(t, "v1", "other")})
			require.NoError(t, err, "discovery is refreshed")
		},
		"a dry run shows a diff without a Secret's values": func(t *testing.T, b Backend) {
			b.Install(t, Objects{ConfigMap("c", "file", "a\nb\nc\n", "old", "1"), Secret("s", "k", "hunter1"), ConfigMap("gone")}, Summary(3, 0, 0, 0))
			b.TakeWrites()
			report := b.Install(t, Objects{ConfigMap("c", "file", "a\nB\nc\n"), Secret("s", "k", "hunter2")}, Summary(0, 2, 0, 1), bundle.DryRun(), bundle.Prune())
			require.Zero(t, b.TakeWrites())
			require.Equal(t, `updated ConfigMap c: data.file, data.old
  data.file
    - b
    + B
  data.old
    - "1"
updated Secret s: data.k
  data.k
    - (secret)
    + (secret)
deleted ConfigMap gone
`+Summary(0, 2, 0, 1), strings.ReplaceAll(report.String(), b.Namespace+"/", ""))
		},
		"a non-member needs Adopt, and another bundle's is never taken": func(t *testing.T, b Backend) {
			Must(t, b.ConfigMaps(), ConfigMap("a", "theirs", "x"), ensure.Created)
			report, cleanup, err := bundle.Ensure(t.Context(), b.Bundles, b.ID(), Objects{ConfigMap("a", "k", "v"), Deployment("web")})
			require.ErrorIs(t, err, ensure.ErrNotOwned)
			require.Equal(t, [2]ensure.Action{bundle.Failed, bundle.Skipped}, [2]ensure.Action{report.Changes[0].Action, report.Changes[1].Action})
			require.NoError(t, cleanup())
			require.Len(t, Read(t, b.ConfigMaps(), "a").Data, 1)
			Absent(t, b.ConfigMaps(), "kubekeep.app")

			b.Install(t, Objects{ConfigMap("a", "k", "v")}, Summary(0, 1, 0, 0), bundle.Adopt())
			_, _, err = bundle.Ensure(t.Context(), b.Bundles, bundle.ID{Namespace: b.Namespace, Name: "rival"}, Objects{ConfigMap("a")}, bundle.Adopt())
			require.ErrorIs(t, err, ensure.ErrNotOwned)
			Must(t, b.ConfigMaps(), ConfigMap("kubekeep.taken"), ensure.Created)
			_, _, err = bundle.Ensure(t.Context(), b.Bundles, bundle.ID{Namespace: b.Namespace, Name: "taken"}, Objects{ConfigMap("b")}, bundle.Adopt())
			require.ErrorIs(t, err, ensure.ErrNotOwned)
		},
		"bad input is refused before the first write": func(t *testing.T, b Backend) {
			badLabel := Deployment("web")
			repeated := Deployment("web")
			repeated.Spec.Template.Spec.Containers[0].Env[1].Name = "A"
			badLabel.Labels = map[string]string{"k": "a b"}
			for want, bad := range map[string]ensure.Object{
				"given twice, as objects[0] and objects[1]": In(b.Namespace, ConfigMap("good")),
				"objects[1] is nil":                         (*corev1.Secret)(nil),
				"has no name":                               Secret(""),
				"metadata.name: Invalid value":              Deployment("Web_1"),
				"metadata.labels: Invalid value":            badLabel,
				"invalid namespace":                         In("a/b", Secret("s")),
				"the bundle's parent":                       ConfigMap("kubekeep.app"),
				`no matches for kind "Mouse"`:               b.Mouse(t, "v1", "m"),
				"duplicate entries for key":                 repeated,
				"spec.replica: field not declared":          Parse(t, "{apiVersion: apps/v1, kind: Deployment, metadata: {name: a}, spec: {replica: 1}}"),
			} {
				_, cleanup, err := bundle.Ensure(t.Context(), b.Bundles, b.ID(), Objects{ConfigMap("good"), bad})
				require.ErrorContains(t, err, want)
				require.NoError(t, cleanup())
			}
			_, _, err := bundle.Ensure(t.Context(), b.Bundles, b.ID(), Objects{}, bundle.Prune())
			require.ErrorContains(t, err, "no objects")
			_, _, err = bundle.Ensure(t.Context(), b.Bundles, bundle.ID{Namespace: b.Namespace}, Objects{ConfigMap("good")})
			require.ErrorContains(t, err, "ID.Name")
			require.Zero(t, b.TakeWrites())
		},
		"For gives options to some objects": func(t *testing.T, b Backend) {
			rules := []bundle.Option{bundle.For(bundle.Kind("Secret"), ensure.Initial("data.k")), bundle.For(bundle.Kind("Job"), ensure.RecreateIfImmutable())}
			b.Install(t, Objects{Secret("s", "k", "1"), ConfigMap("c", "k", "1"), Job("j", "job:1")}, Summary(3, 0, 0, 0), rules...)
			b.Install(t, Objects{Secret("s", "k", "2"), ConfigMap("c", "k", "2"), Job("j", "job:2")}, Summary(0, 2, 1, 0), append(rules, bundle.Prune())...)
			require.Equal(t, "1", string(Read(t, b.Secrets(), "s").Data["k"]))
		},
		"WaitReady waits for all, and holds back the prune": func(t *testing.T, b Backend) {
			b.Install(t, Objects{ConfigMap("old")}, Summary(1, 0, 0, 0))
			objects := Objects{Deployment("a"), Deployment("b"), Job("j", "job:1")}
			ctx, cancel := context.WithCancel(t.Context())
			var written []bundle.Change
			_, _, err := bundle.Ensure(ctx, b.Bundles, b.ID(), objects, bundle.WaitReady(), bundle.Prune(), bundle.For(bundle.Kind("Job"),
				ensure.ReadyWhen(func(*batchv1.Job) (bool, error) { cancel(); return true, nil })),
				bundle.Progress(func(c bundle.Change) { written = append(written, c) }))
			require.ErrorIs(t, err, context.Canceled)
			require.ErrorContains(t, err, "/b: wait: not ready")
			require.Len(t, written, 3)
			Read(t, b.ConfigMaps(), "old")

			var marking sync.WaitGroup
			defer marking.Wait()
			b.Install(t, objects, Summary(0, 0, 3, 1), bundle.WaitReady(), bundle.Prune(), bundle.Progress(func(c bundle.Change) {
				if i := slices.IndexFunc(objects, func(obj ensure.Object) bool { return obj.GetName() == c.Name }); i >= 0 {
					marking.Go(func() { assert.NoError(t, b.MarkReady(In(b.Namespace, objects[i].DeepCopyObject().(ensure.Object)))) })
				}
			}))
		},
		"cleanup deletes only what the call created": func(t *testing.T, b Backend) {
			_, first, err := bundle.Ensure(t.Context(), b.Bundles, b.ID(), Objects{ConfigMap("a")})
			require.NoError(t, err)
			ctx, cancel := context.WithCancel(t.Context())
			_, second, err := bundle.Ensure(ctx, b.Bundles, b.ID(), Objects{ConfigMap("a", "k", "v"), Secret("s")})
			require.NoError(t, err)
			cancel()
			require.NoError(t, second())
			require.Equal(t, []string{"ConfigMap a"}, b.Members(t))
			require.ErrorIs(t, first(), bundle.ErrSuperseded)
			b.Uninstall(t)
			require.NoError(t, first(), "a Delete has left it nothing to do")

			_, only, err := bundle.Ensure(t.Context(), b.Bundles, b.ID(), Objects{ConfigMap("a")})
			require.NoError(t, err)
			b.Install(t, Objects{ConfigMap("a")}, Summary(0, 0, 1, 0))
			require.NoError(t, errors.Join(only(), only()))
			Absent(t, b.ConfigMaps(), "kubekeep.app")
			_, err = bundle.Get(t.Context(), b.Bundles, b.ID())
			require.True(t, apierrors.IsNotFound(err), err)
		},
		"rollback after cancellation": rollback,
		"rollback leaves what someone changed since": func(t *testing.T, b Backend) {
			b.Install(t, Objects{ConfigMap("a", "x", "1", "y", "1")}, Summary(1, 0, 0, 0))
			broken := Deployment("web")
			broken.Finalizers = []string{"not valid"}
			report, _, err := bundle.Ensure(t.Context(), b.Bundles, b.ID(), Objects{ConfigMap("a", "x", "2", "y", "2"), broken}, bundle.RollbackOnError(),
				bundle.Progress(func(c bundle.Change) {
					if c.Action == bundle.Failed {
						Edit(t, b.ConfigMaps(), "a", func(cm *corev1.ConfigMap) { cm.Data["y"] = "theirs" })
					}
				}))
			require.ErrorContains(t, err, "someone has since changed [data.y]")
			require.ErrorContains(t, report.Changes[0].Err, "not undone")
			require.Equal(t, map[string]string{"x": "1", "y": "theirs"}, Read(t, b.ConfigMaps(), "a").Data)
		},
		"a verdict that another call replaces does no harm": func(t *testing.T, b Backend) {
			objects := Objects{&corev1.ServiceAccount{Name: "first"}, ConfigMap("c", "k", "v")}
			b.Install(t, objects, Summary(2, 0, 0, 0))
			b.Install(t, objects, Summary(0, 0, 2, 0), bundle.Progress(func(c bundle.Change) {
				if c.Name == "first" {
					Edit(t, b.ConfigMaps(), "c", func(cm *corev1.ConfigMap) { cm.Annotations["theirs"] = "x" })
					b.Install(t, objects, Summary(0, 0, 2, 0))
				}
			}))
		},
		"many namespaces": func(t *testing.T, b Backend) {
			var objects Objects
			for i := range 12 {
				namespace := fmt.Sprint(b.Namespace, "-", i)
				objects = append(objects, Namespace(namespace), In(namespace, ConfigMap("a")))
			}
			b.Install(t, objects, Summary(24, 0, 0, 0))
			b.Install(t, objects[:23], Summary(0, 0, 23, 1), bundle.Prune())
		},
	}
}

func rollback(t *testing.T, b Backend) {
	original := Objects{ConfigMap("changed", "k", "1", "dropped", "1"), ConfigMap("same"), Deployment("web"), Secret("s", "k", "1")}
	b.Install(t, original, Summary(4, 0, 0, 0))
	foreign, err := b.ConfigMaps().Create(t.Context(), ConfigMap("adopted", "k", "theirs"), metav1.CreateOptions{FieldManager: "them"})
	require.NoError(t, err)
	web := Read(t, b.Deployments(), "web")
	parent := Read(t, b.ConfigMaps(), "kubekeep.app")

	next := Deployment("web")
	next.Spec.Template.Spec.Containers[0].Image = "app:2"
	next.Spec.Template.Spec.Containers[0].Env = nil
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	report, cleanup, err := bundle.Ensure(ctx, b.Bundles, b.ID(), Objects{
		ConfigMap("changed", "k", "2", "added", "1"), ConfigMap("same"), ConfigMap("adopted", "k", "ours"), Secret("s", "k", "2"),
		&corev1.ServiceAccount{Name: "new"}, next, Job("unreached", "job:1"),
	}, bundle.RollbackOnError(), bundle.Adopt(), bundle.Prune(), bundle.Concurrency(1), bundle.Progress(func(c bundle.Change) {
		if c.Name == "web" {
			cancel()
		}
	}))
	require.EqualError(t, err, "ensure bundle "+b.ID().String()+": context canceled")
	require.Equal(t, Summary(0, 0, 1, 0), report.Summary())
	require.NoError(t, cleanup())

	Absent(t, b.Client.CoreV1().ServiceAccounts(b.Namespace), "new")
	require.Equal(t, web.Spec, Read(t, b.Deployments(), "web").Spec)
	require.Equal(t, parent.Data, Read(t, b.ConfigMaps(), "kubekeep.app").Data)
	restored := Read(t, b.ConfigMaps(), "adopted")
	restored.ResourceVersion = foreign.ResourceVersion
	require.Equal(t, foreign, restored)
	b.TakeWrites()
	b.Install(t, original, Summary(0, 0, 4, 0), bundle.Prune())
	require.Zero(t, b.TakeWrites())
}
