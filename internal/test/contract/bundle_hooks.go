package contract

import (
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/kubekeep/kubekeep/ensure"
	"github.com/kubekeep/kubekeep/ensure/bundle"
)

// chart has one hook Job, whose image is the version, and one other member.
func chart(events, version string) Objects {
	return Objects{ConfigMap("app", "v", version), Hook(events, Job("hook", "job:"+version))}
}

func hookPod(name string) *corev1.Pod {
	return &corev1.Pod{Name: name, Spec: Job("", "job:1").Spec.Template.Spec}
}

// hooks tests Helm's hook annotations.
func hooks() map[string]func(*testing.T, Backend) {
	return map[string]func(*testing.T, Backend){
		"hooks go by phase and weight, around the waves": func(t *testing.T, b Backend) {
			const pre, post = "pre-install,pre-upgrade", "post-install, post-upgrade"
			objects := Objects{
				Weighted("1", Hook(post, Account("g"))), Weighted("-99", Hook(post, Job("f", "job:1"))), Account("e"), ConfigMap("d"),
				Weighted("10", Hook(pre, Account("c"))), Weighted("9", Hook(pre, ConfigMap("b"))), Weighted("-1", Hook(pre, Job("a", "job:1"))),
			}
			b.release(t, objects, steps{"created a", "created b", "created c", "created d", "created e", "created f", "created g"}, InWaves("e", "a"))
			var done steps
			b.Uninstall(t, done.noting())
			require.Equal(t, steps{"deleted g", "deleted f", "deleted e", "deleted d", "deleted c", "deleted b", "deleted a"}, done)
		},
		"hooks for a delete, a rollback or a test are never written": func(t *testing.T, b Backend) {
			objects := Objects{
				Hook("pre-delete", Job("scale-to-zero", "job:1")), Hook("test", hookPod("test")), Hook("pre-rollback,post-delete", ConfigMap("app")),
				Hook("test-success", b.Mouse(t, "v1", "unserved")), ConfigMap("app"),
			}
			b.release(t, objects, steps{"created app"}, bundle.Prune(), bundle.WaitReady())
			b.Gone(t, objects[:2]...)
			report := b.requireNoWrite(t, objects, bundle.Prune())
			for _, change := range report.Changes[:4] {
				require.Equal(t, bundle.Skipped, change.Action)
				require.Equal(t, "it is a delete, rollback or test hook", change.Reason)
			}
			require.Equal(t, metav1.ConditionTrue, report.Condition("Ready", 1).Status)
			require.Equal(t, Summary(0, 0, 0, 1), b.Uninstall(t).Summary())
		},
		"hooks with a bad event or weight are refused before the first write": func(t *testing.T, b Backend) {
			for want, bad := range map[string]ensure.Object{
				`unknown event "pre-instal"`: Hook("pre-instal", Secret("s")),
				"no whole number":            Weighted("1.5", Hook("pre-install", Secret("s"))),
			} {
				_, err := b.TryInstall(t, Objects{ConfigMap("a"), bad})
				require.ErrorContains(t, err, want)
				require.Zero(t, b.TakeWrites())
			}
		},
		"a hook for installs runs on the first only, and again after a Delete": func(t *testing.T, b Backend) {
			b.release(t, append(chart("pre-install", "1"), Claim("data", corev1.ReadWriteOnce)), steps{"created hook", "created app", "created data"})
			b.release(t, chart("pre-install", "2"), steps{"updated app"}, bundle.Prune())
			b.Expire(t, "hook")
			report := b.requireNoWrite(t, chart("pre-install", "2"), bundle.Prune(), bundle.WaitReady())
			require.Equal(t, bundle.Skipped, report.Changes[1].Action)
			require.Equal(t, metav1.ConditionTrue, report.Condition("Ready", 1).Status)

			b.Uninstall(t) // it keeps the claim, and so the parent
			b.release(t, chart("pre-install", "2"), steps{"created hook", "created app"})
		},
		"a hook for installs runs once the rest of a failed install is done": func(t *testing.T, b Backend) {
			objects := func(version string) Objects {
				return append(chart("pre-install", version), Weighted("-1", Hook("pre-install", ExpiringJob("early", "job:1"))), Hook("post-install", Job("seed", "job:1")))
			}
			done, err := b.try(t, objects("1"), "hook")
			require.ErrorIs(t, err, ensure.ErrFailed)
			require.Equal(t, steps{"created early", "created hook"}, done)
			b.Expire(t, "early")
			b.release(t, objects("2"), steps{"recreated hook", "created app", "created seed"})
		},
		"a hook for installs runs again after a rollback": func(t *testing.T, b Backend) {
			_, err := b.try(t, chart("post-install", "1"), "hook", bundle.RollbackOnError(), bundle.WaitReady())
			require.ErrorIs(t, err, ensure.ErrFailed)
			b.release(t, chart("post-install", "1"), steps{"created app", "created hook"})
		},
		"a hook for installs runs again after the rollback of an install's retry": func(t *testing.T, b Backend) {
			objects := append(chart("post-install", "1"), Hook("pre-install", Job("first", "job:1")))
			_, err := b.try(t, objects, "first")
			require.ErrorIs(t, err, ensure.ErrFailed)
			b.Expire(t, "first")
			failLast := bundle.For(func(obj ensure.Object) bool { return obj.GetName() == "hook" },
				ensure.ReadyWhen(func(*unstructured.Unstructured) (bool, error) { return false, ensure.ErrFailed }))
			_, err = b.try(t, objects, "", failLast, bundle.RollbackOnError())
			require.ErrorIs(t, err, ensure.ErrFailed)
			b.release(t, objects, steps{"created first", "created app", "created hook"})
		},
		"a hook for installs that failed unseen runs with its fix": func(t *testing.T, b Backend) {
			_, err := b.try(t, chart("post-install", "1"), "hook")
			require.NoError(t, err, "the last wave is not awaited")
			b.release(t, chart("post-install", "2"), steps{"updated app", "recreated hook"})
			b.release(t, chart("post-install", "3"), steps{"updated app"})
		},
		"a hook for upgrades runs when its body has changed": func(t *testing.T, b Backend) {
			objects := func(version string) Objects {
				return append(chart("pre-upgrade", version), Hook("pre-upgrade", Account("runner")))
			}
			b.release(t, objects("1"), steps{"created app"}, bundle.Prune())
			b.release(t, append(objects("1"), Secret("more")), steps{"created more"}, bundle.Prune())
			b.release(t, objects("2"), steps{"created runner", "created hook", "updated app", "deleted more"}, bundle.Prune())
			b.release(t, objects("3"), steps{"recreated hook", "updated app"}, bundle.Prune())
			b.Expire(t, "hook")
			b.requireNoWrite(t, objects("3"), bundle.Prune())
		},
		"a hook that has failed holds up the upgrade until it is deleted, and then runs again": func(t *testing.T, b Backend) {
			b.release(t, chart("pre-upgrade", "1"), steps{"created app"})
			for _, want := range []steps{{"created hook"}, nil} {
				done, err := b.try(t, chart("pre-upgrade", "2"), "hook")
				require.ErrorIs(t, err, ensure.ErrFailed)
				require.Equal(t, want, done)
			}
			b.Expire(t, "hook")
			b.release(t, chart("pre-upgrade", "2"), steps{"created hook", "updated app"})
		},
		"a hook that is deleted unfinished runs again": func(t *testing.T, b Backend) {
			b.release(t, chart("pre-upgrade", "1"), steps{"created app"})
			b.giveUpOn(t, chart("pre-upgrade", "2"))
			b.Expire(t, "hook")
			b.release(t, chart("pre-upgrade", "2"), steps{"created hook", "updated app"})
		},
		"hook Jobs of one weight run in turn, by name": func(t *testing.T, b Backend) {
			const pre = "pre-install,pre-upgrade"
			objects := Objects{ConfigMap("app"), Hook(pre, Job("b", "job:1")), Hook(pre, Job("a", "job:1")), Hook(pre, Account("c"))}
			done, err := b.try(t, objects, "a")
			require.ErrorIs(t, err, ensure.ErrFailed)
			require.Equal(t, steps{"created c", "created a"}, done)
			b.Expire(t, "a")
			b.release(t, objects, steps{"created a", "created b", "created app"})
		},
		"a hook for installs runs though the first call adopts someone's Secret": func(t *testing.T, b Backend) {
			Must(t, b.Secrets(), Secret("licence"), ensure.Created)
			objects := Objects{Secret("licence"), Deployment("web"), Hook("pre-install", Job("setup", "job:1"))}
			b.release(t, objects, steps{"created setup", "updated licence", "created web"}, bundle.Adopt())
		},
		"a hook for upgrades that a Delete left is not put off to the call after the install": func(t *testing.T, b Backend) {
			objects := func(version string) Objects {
				secret := Annotated(Secret("s", "v", version), "helm.sh/resource-policy", "keep")
				return Objects{ConfigMap("app"), Hook("pre-upgrade", secret)}
			}
			b.release(t, objects("1")[:1], steps{"created app"})
			b.release(t, objects("1"), steps{"created s"})
			b.Uninstall(t)
			_, err := b.TryInstall(t, objects("2"))
			require.NoError(t, err)
			b.requireNoWrite(t, objects("2"))
		},
		"a hook for upgrades runs in the release that adds it": func(t *testing.T, b Backend) {
			b.release(t, Objects{ConfigMap("app")}, steps{"created app"})
			b.release(t, chart("post-upgrade", "2"), steps{"updated app", "created hook"})
		},
		"a hook Job is replaced for any change to its body": func(t *testing.T, b Backend) {
			const both = "pre-install,pre-upgrade"
			b.release(t, chart(both, "1"), steps{"created hook", "created app"})
			b.release(t, chart(both, "2"), steps{"recreated hook", "updated app"})
			relabelled := chart(both, "2")
			relabelled[1].SetLabels(map[string]string{"release": "3"})
			require.Equal(t, ensure.Recreated, b.requireNoWrite(t, relabelled, bundle.DryRun()).Changes[1].Action)
			b.release(t, relabelled, steps{"recreated hook"})
		},
		"a hook Pod is awaited to its end": func(t *testing.T, b Backend) {
			objects := Objects{Weighted("-1", Hook("pre-install", Account("default"))), Hook("pre-install", hookPod("pod")), ConfigMap("app")}
			endAs := func(phase corev1.PodPhase) bundle.Option {
				return After("pod", func() {
					pods := b.Client.CoreV1().Pods(b.Namespace)
					live := Read(t, pods, "pod")
					live.Status.Phase = phase
					_, err := pods.UpdateStatus(t.Context(), live, metav1.UpdateOptions{})
					require.NoError(t, err)
				})
			}
			_, err := b.TryInstall(t, objects, endAs(corev1.PodFailed))
			require.ErrorIs(t, err, ensure.ErrFailed)
			b.Gone(t, ConfigMap("app"))
			objects[1].SetLabels(map[string]string{"try": "2"})
			b.Install(t, objects, Summary(1, 1, 1, 0), endAs(corev1.PodSucceeded))
		},
		"hooks do not run when the bundle adopts what is installed": func(t *testing.T, b Backend) {
			objects := func(version string) Objects {
				return append(chart("pre-upgrade", version), Hook("pre-install", Job("setup", "job:1")))
			}
			Must(t, b.ConfigMaps(), ConfigMap("app", "v", "1"), ensure.Created)
			Must(t, b.Client.BatchV1().Jobs(b.Namespace), Hook("pre-upgrade", Job("hook", "job:1")), ensure.Created)
			b.FailJob(t, "hook")
			b.release(t, objects("1"), steps{"updated app"}, bundle.Adopt())
			b.release(t, objects("2"), steps{"recreated hook", "updated app"})
		},
		"a hook that is not run leaves someone else's object alone": func(t *testing.T, b Backend) {
			theirs := Must(t, b.Secrets(), Secret("s", "k", "v"), ensure.Created).Object
			web := Deployment("web")
			web.Spec.Template.Spec.Volumes[0].VolumeSource = corev1.VolumeSource{Secret: &corev1.SecretVolumeSource{SecretName: "s"}}
			b.release(t, Objects{web, Hook("pre-upgrade", Secret("s"))}, steps{"created web"}, bundle.RestartOnChange(),
				bundle.For(nil, ensure.ReadyWhen(func(*unstructured.Unstructured) (bool, error) { return true, nil })))
			require.Equal(t, theirs.ResourceVersion, b.Live(t, Secret("s")).GetResourceVersion())
		},
	}
}
