package bundle_test

import (
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/kubekeep/kubekeep/ensure"
	"github.com/kubekeep/kubekeep/ensure/bundle"
	"github.com/kubekeep/kubekeep/ensure/ensuretest"
	"github.com/kubekeep/kubekeep/internal/test/contract"
)

// reading mounts a ConfigMap, and takes a Secret into the environment.
func reading(d *appsv1.Deployment, configMap, secret string) *appsv1.Deployment {
	pod := &d.Spec.Template.Spec
	pod.Volumes[0].VolumeSource = corev1.VolumeSource{ConfigMap: &corev1.ConfigMapVolumeSource{Name: configMap}}
	pod.Containers[0].EnvFrom = []corev1.EnvFromSource{{SecretRef: &corev1.SecretEnvSource{Name: secret}}}
	return d
}

func configured(setting, password, unread string) contract.Objects {
	return contract.Objects{
		reading(contract.Deployment("web"), "a", "s"), contract.Deployment("bystander"),
		contract.ConfigMap("a", "k", setting), contract.Secret("s", "k", password), contract.ConfigMap("unread", "k", unread),
	}
}

func (r *rig) digest() string {
	return contract.Read(r.t, r.Deployments(), "web").Spec.Template.Annotations["kubekeep/config"]
}

func TestRestartOnChange(t *testing.T) {
	restart := bundle.RestartOnChange()
	initial := bundle.For(bundle.Kind("Secret"), ensure.Initial("data.k"))
	for name, test := range map[string]func(*testing.T, *rig){
		"only what the Pods read restarts them": func(t *testing.T, r *rig) {
			r.install(configured("1", "1", "1"), contract.Summary(5, 0, 0, 0), restart)
			first := r.digest()
			require.NotEmpty(t, first)
			r.install(configured("1", "1", "2"), contract.Summary(0, 1, 4, 0), restart)
			r.Replica().Install(t, configured("1", "1", "2"), contract.Summary(0, 0, 5, 0), restart)
			r.install(configured("2", "1", "2"), contract.Summary(0, 2, 3, 0), restart)
			r.install(configured("2", "2", "2"), contract.Summary(0, 2, 3, 0), restart)
			r.install(configured("1", "1", "2"), contract.Summary(0, 3, 2, 0), restart)
			require.Equal(t, first, r.digest())
			require.Empty(t, contract.Read(t, r.Deployments(), "bystander").Spec.Template.Annotations)
		},
		"a repair restarts nothing": func(t *testing.T, r *rig) {
			r.install(configured("1", "1", "1"), contract.Summary(5, 0, 0, 0), restart)
			r.Change(t, contract.ConfigMap("a"), setData("drift"))
			r.install(configured("1", "1", "1"), contract.Summary(0, 1, 4, 0), restart)
			r.remove(contract.ConfigMap("a"))
			r.install(configured("1", "1", "1"), contract.Summary(1, 0, 4, 0), restart)
		},
		"an Initial value counts as it is live": func(t *testing.T, r *rig) {
			r.install(configured("1", "random", "1"), contract.Summary(5, 0, 0, 0), restart, initial)
			r.install(configured("1", "another", "1"), contract.Summary(0, 0, 5, 0), restart, initial)
			before := r.digest()
			r.Change(t, contract.Secret("s"), setData("cm90YXRlZA=="))
			r.install(configured("1", "another", "1"), contract.Summary(0, 1, 4, 0), restart, initial)
			require.NotEqual(t, before, r.digest())
		},
		"it can be turned on and off": func(t *testing.T, r *rig) {
			r.install(configured("1", "1", "1"), contract.Summary(5, 0, 0, 0))
			r.install(configured("1", "1", "1"), contract.Summary(0, 0, 5, 0))
			r.install(configured("1", "1", "1"), contract.Summary(0, 1, 4, 0), restart, bundle.DryRun())
			r.install(configured("1", "1", "1"), contract.Summary(0, 1, 4, 0), restart)
			r.install(configured("1", "1", "1"), contract.Summary(0, 0, 5, 0), restart)
			require.Empty(t, r.digest(), "nothing has changed, so nothing restarts")
			r.install(configured("2", "1", "1"), contract.Summary(0, 2, 3, 0), restart)
			require.NotEmpty(t, r.digest())
			r.install(configured("1", "1", "1"), contract.Summary(0, 2, 3, 0), restart)
			require.NotEmpty(t, r.digest())
			r.install(configured("1", "1", "1"), contract.Summary(0, 1, 4, 0))
			require.Empty(t, r.digest())
		},
		"it restarts the Pods if it comes with a change": func(t *testing.T, r *rig) {
			r.install(configured("1", "1", "1"), contract.Summary(5, 0, 0, 0))
			r.install(configured("1", "2", "1"), contract.Summary(0, 2, 3, 0), restart)
			require.NotEmpty(t, r.digest())
		},
		"a dry run shows the restart": func(t *testing.T, r *rig) {
			r.install(configured("1", "1", "1"), contract.Summary(5, 0, 0, 0), restart, bundle.DryRun())
			r.install(configured("1", "1", "1"), contract.Summary(5, 0, 0, 0), restart)
			r.TakeWrites()
			r.install(configured("1", "1", "1"), contract.Summary(0, 0, 5, 0), restart, bundle.DryRun())
			r.install(configured("1", "2", "1"), contract.Summary(0, 2, 3, 0), restart, bundle.DryRun())
			require.Zero(t, r.TakeWrites())
		},
		"a previewed change restarts nothing": func(t *testing.T, r *rig) {
			r.install(configured("1", "1", "1"), contract.Summary(5, 0, 0, 0), restart)
			before := r.digest()
			_, err := r.TryInstall(t, configured("2", "1", "1"), restart, bundle.For(bundle.Kind("ConfigMap"), ensure.DryRun()))
			require.NoError(t, err)
			require.Equal(t, before, r.digest())
		},
		"a rollback puts the digest back": func(t *testing.T, r *rig) {
			r.install(configured("1", "1", "1"), contract.Summary(5, 0, 0, 0), restart)
			_, err := r.TryInstall(t, configured("2", "2", "1"), restart, bundle.RollbackOnError(), contract.FailingWait())
			require.ErrorIs(t, err, assert.AnError)
			r.install(configured("1", "1", "1"), contract.Summary(0, 0, 5, 0), restart)
		},
		"equal Secrets give different digests": func(t *testing.T, r *rig) {
			guesser := newRig(t)
			for _, each := range []*rig{r, guesser} {
				each.install(configured("1", "1", "1"), contract.Summary(5, 0, 0, 0), restart)
			}
			require.NotEqual(t, r.digest(), guesser.digest())
		},
		"someone else's key restarts the Pods": func(t *testing.T, r *rig) {
			r.install(configured("1", "1", "1"), contract.Summary(5, 0, 0, 0), restart)
			r.install(configured("1", "1", "1"), contract.Summary(0, 0, 5, 0), restart)
			r.Change(t, contract.ConfigMap("a"), func(u *unstructured.Unstructured) { u.Object["data"].(map[string]any)["theirs"] = "x" })
			r.install(configured("1", "1", "1"), contract.Summary(0, 1, 4, 0), restart)
		},
	} {
		inBubble(t, name+"/watched", func(t *testing.T) { test(t, newRig(t)) })
		inBubble(t, name+"/plain", func(t *testing.T) {
			r := newRig(t)
			r.Backend = r.Replica()
			test(t, r)
		})
	}
}

func TestANewInitialValueOnEachCallCostsNoRequest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		opts := []bundle.Option{bundle.RestartOnChange(), bundle.For(bundle.Kind("Secret"), ensure.Initial("data.k"))}
		r.install(configured("1", "random", "1"), contract.Summary(5, 0, 0, 0), opts...)
		r.requireIdle(configured("1", "another", "1"), opts...)
	})
}

func TestRestartOnChangeFollowsEachReferenceOfEachWorkload(t *testing.T) {
	const container = "containers: [{name: a, image: a}], "
	for _, kind := range []string{"Deployment", "StatefulSet", "DaemonSet"} {
		for _, pod := range []string{
			container + "volumes: [{name: v, configMap: {name: a}}]",
			container + "volumes: [{name: v, secret: {secretName: s}}]",
			container + "volumes: [{name: v, projected: {sources: [{configMap: {name: a}}]}}]",
			container + "volumes: [{name: v, projected: {sources: [{secret: {name: s}}]}}]",
			container + "volumes: [{name: v, csi: {driver: d, nodePublishSecretRef: {name: s}}}]",
			container + "initContainers: [{name: i, image: a, envFrom: [{configMapRef: {name: a}}]}]",
			"containers: [{name: a, image: a, env: [{name: A, valueFrom: {configMapKeyRef: {name: a, key: k}}}]}]",
			"containers: [{name: a, image: a, env: [{name: A, valueFrom: {secretKeyRef: {name: s, key: k}}}]}]",
		} {
			workload := contract.Parse(t, "{apiVersion: apps/v1, kind: "+kind+`, metadata: {name: web},
				spec: {selector: {matchLabels: {a: b}}, template: {metadata: {labels: {a: b}}, spec: {`+pod+"}}}}")
			cluster := backend(ensuretest.New()).Bundles
			updates := func(value string) int {
				objects := contract.Objects{workload, contract.ConfigMap("a", "k", value), contract.Secret("s", "k", value)}
				report, _, err := bundle.Ensure(t.Context(), cluster, bundle.ID{Namespace: "default", Name: "app"}, objects, bundle.RestartOnChange())
				require.NoError(t, err)
				return report.Count(ensure.Updated)
			}
			require.Zero(t, updates("1"))
			require.Equal(t, 3, updates("2"), "%s with %s", kind, pod)
		}
	}
}
