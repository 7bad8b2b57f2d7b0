package e2e_test

import (
	"context"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	autoscalingv1 "k8s.io/api/autoscaling/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kubekeep/kubekeep/ensure"
	"github.com/kubekeep/kubekeep/ensure/bundle"
	"github.com/kubekeep/kubekeep/ensure/manifest"
	"github.com/kubekeep/kubekeep/internal/object"
	"github.com/kubekeep/kubekeep/internal/test/contract"
	"github.com/kubekeep/kubekeep/internal/tree"
)

// moveIn is shown in docs/migrating.md.
func moveIn(ctx context.Context, cluster *bundle.Cluster, id bundle.ID, dir string, more ...bundle.Option) (bundle.Report, error) {
	objects, err := manifest.Load(os.DirFS(dir), "manifest.yaml")
	if err != nil {
		return bundle.Report{}, err
	}
	opts := append([]bundle.Option{bundle.Adopt(), bundle.Prune(), bundle.WaitReady()}, more...)
	report, _, err := bundle.Ensure(ctx, cluster, id, objects, opts...)
	return report, err
}

// shop is the chart in testdata, in a namespace of its own.
type shop struct {
	*subject
	term terminal
}

func newShop(t *testing.T) shop {
	s := newSubject(t)
	s.runPods()
	return shop{s, newTerminal(t, s.Namespace)}
}

const chartValues = `"$release" "$chart" -n "$namespace" --set greeting=welcome`

func (s shop) render(version string) {
	s.term.run("helm template " + chartValues + " --set version=" + version + " > manifest.yaml")
}

func (s shop) objects() contract.Objects {
	return parseAll(s.t, read(s.t, s.term.dir, "manifest.yaml"))
}

// moveIn also requires that a second call, by a new process, writes nothing.
func (s shop) moveIn() bundle.Report {
	s.t.Helper()
	report, err := moveIn(s.t.Context(), s.Bundles, s.ID(), s.term.dir)
	require.NoError(s.t, err)
	config, seen := recorded()
	_, err = moveIn(s.t.Context(), connect(s.t, config), s.ID(), s.term.dir)
	require.NoError(s.t, err)
	_, writes := seen.take()
	require.Empty(s.t, writes)
	return report
}

func (s shop) get(apiVersion, kind, name string) *unstructured.Unstructured {
	return s.Live(s.t, contract.Parse(s.t, "{apiVersion: "+apiVersion+", kind: "+kind+", metadata: {name: "+name+"}}"))
}

// autoscale sets the replicas as a HorizontalPodAutoscaler does, and waits for the Pods.
func (s shop) autoscale() {
	scale := &autoscalingv1.Scale{Name: "web", Spec: autoscalingv1.ScaleSpec{Replicas: 3}}
	_, err := s.Client.AppsV1().Deployments(s.Namespace).UpdateScale(s.t.Context(), "web", scale, metav1.UpdateOptions{FieldManager: "kube-controller-manager"})
	require.NoError(s.t, err)
	s.term.run(`kubectl rollout status -n "$namespace" --timeout=2m deployment/web statefulset/db`)
}

// running returns what must stay the same if no Pod is to restart and no address to change.
// A Deployment's generation is not among it, as that counts annotations too.
func (s shop) running() map[string]any {
	pods, err := s.Client.CoreV1().Pods(s.Namespace).List(s.t.Context(), metav1.ListOptions{LabelSelector: "app"})
	require.NoError(s.t, err)
	require.Len(s.t, pods.Items, 4)
	web := s.get("apps/v1", "Deployment", "web")
	db := s.get("apps/v1", "StatefulSet", "db")
	state := map[string]any{
		"web": web.Object["spec"], "web's revision": web.GetAnnotations()["deployment.kubernetes.io/revision"],
		"db": db.Object["spec"], "db's generation": db.GetGeneration(),
		"service": s.get("v1", "Service", "web").Object["spec"],
	}
	for _, pod := range pods.Items {
		state[pod.Name] = pod.UID
	}
	return state
}

func (s shop) jobs() map[string]types.UID {
	list, err := s.Client.BatchV1().Jobs(s.Namespace).List(s.t.Context(), metav1.ListOptions{})
	require.NoError(s.t, err)
	uids := map[string]types.UID{}
	for _, job := range list.Items {
		uids[job.Name] = job.UID
	}
	return uids
}

// state returns the members without what the cluster allocates, and without the install
// hook, which only a fresh install runs.
func (s shop) state() map[string]any {
	members, err := bundle.Get(s.t.Context(), s.Bundles, s.ID())
	require.NoError(s.t, err)
	state := map[string]any{}
	for _, member := range members {
		content, err := object.Observe(member, false)
		require.NoError(s.t, err)
		for _, field := range []string{
			"metadata.namespace", `metadata.labels["applyset.kubernetes.io/part-of"]`, `metadata.annotations["deployment.kubernetes.io/revision"]`,
			"spec.clusterIP", "spec.clusterIPs", "spec.ports[0].nodePort",
		} {
			if path, found := tree.Resolve(content, field); found {
				path.Remove(content)
			}
		}
		text, err := tree.Encode(content)
		require.NoError(s.t, err)
		state[member.GetKind()+" "+member.GetName()] = s.withoutIdentity(string(text), member)
	}
	delete(state, "Job seed")
	return state
}

// withoutIdentity also drops the digest, which covers the member label.
func (s shop) withoutIdentity(text string, member ensure.Object) *unstructured.Unstructured {
	for key, digest := range member.GetAnnotations() {
		if strings.HasPrefix(key, object.DigestPrefix) {
			text = strings.ReplaceAll(text, digest, "DIGEST")
		}
	}
	text = strings.NewReplacer(s.Namespace, "NS", string(member.GetUID()), "UID").Replace(text)
	obj, err := object.Decode[*unstructured.Unstructured]([]byte(text))
	require.NoError(s.t, err)
	return obj
}

func changedPaths(report bundle.Report) (paths []string) {
	for _, change := range report.Changes {
		if change.Action == ensure.Updated {
			paths = append(paths, change.Changed...)
		}
	}
	return paths
}

func TestMovingIn(t *testing.T) {
	installerPaths(t)
	withWorkloads(t)
	fresh := newShop(t)
	fresh.render("2")
	fresh.moveIn()
	fresh.autoscale()
	want := fresh.state()
	require.Len(t, want, 8)
	require.Len(t, fresh.jobs(), 2, "migrate and seed")

	const withoutHooks = "helm template " + chartValues + ` --no-hooks | kubectl apply -n "$namespace" -f - `
	for name, install := range map[string]string{
		"Helm server-side":    "helm install " + chartValues + " --server-side=true",
		"Helm client-side":    "helm install " + chartValues + " --server-side=false",
		"kubectl server-side": withoutHooks + "--server-side",
		"kubectl client-side": withoutHooks,
	} {
		installed := func(t *testing.T) shop {
			s := newShop(t)
			s.term.run(install)
			s.autoscale()
			return s
		}
		t.Run(name+", as it is and then upgraded", func(t *testing.T) {
			s := installed(t)
			byHelm := strings.HasPrefix(name, "Helm")
			if byHelm {
				s.term.run(documented(t, "helm template"))
			} else {
				s.render("1")
			}
			s.adoptAsItIs()
			if byHelm {
				s.forgetRelease()
			}
			s.upgradeTo(want)
			require.Equal(t, map[string]string{"credentials": "it is marked helm.sh/resource-policy: keep"}, contract.Reasons(s.Uninstall(t)))
			require.NotContains(t, s.jobs(), "scale-to-zero")
		})
		t.Run(name+", and upgraded in the same call", func(t *testing.T) { installed(t).upgradeTo(want) })
	}
}

func (s shop) adoptAsItIs() {
	before := s.running()
	jobs := s.jobs()
	generation := s.get("apps/v1", "Deployment", "web").GetGeneration()
	_, err := s.TryInstall(s.t, s.objects())
	require.ErrorIs(s.t, err, ensure.ErrNotOwned)
	preview, err := moveIn(s.t.Context(), s.Bundles, s.ID(), s.term.dir, bundle.DryRun())
	require.NoError(s.t, err)
	changed := changedPaths(s.moveIn())
	require.Equal(s.t, changed, changedPaths(preview))
	require.NotEmpty(s.t, changed)
	require.Empty(s.t, slices.DeleteFunc(changed, func(path string) bool { return strings.HasPrefix(path, "metadata.") }))
	require.Equal(s.t, before, s.running())
	require.Equal(s.t, generation+1, s.get("apps/v1", "Deployment", "web").GetGeneration(), "one write, of annotations")
	for name, uid := range jobs {
		require.Equal(s.t, uid, s.jobs()[name], "%s ran again", name)
	}
}

func (s shop) forgetRelease() {
	before := s.running()
	members := s.Members(s.t)
	s.term.run(documented(s.t, "owner=helm"))
	out, err := s.term.command(`helm uninstall "$release" -n "$namespace"`).CombinedOutput()
	require.Error(s.t, err)
	require.Contains(s.t, string(out), "not found")
	require.Equal(s.t, members, s.Members(s.t))
	require.Equal(s.t, before, s.running())
}

func (s shop) upgradeTo(want map[string]any) {
	before := s.jobs()
	s.render("2")
	s.moveIn()
	require.Equal(s.t, want, s.state())
	web := contract.Read(s.t, s.Deployments(), "web")
	require.False(s.t, web.Spec.Template.Spec.HostNetwork)
	require.EqualValues(s.t, 3, *web.Spec.Replicas)
	after := s.jobs()
	require.NotEqual(s.t, before["migrate"], after["migrate"])
	require.Equal(s.t, before["seed"], after["seed"], "an install hook ran in an upgrade")
	require.NotContains(s.t, after, "scale-to-zero")
	contract.Absent(s.t, s.Client.CoreV1().Pods(s.Namespace), "smoke-test")
}
