package contract

import (
	"testing"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubekeep/kubekeep/ensure"
	"github.com/kubekeep/kubekeep/ensure/bundle"
)

// twoJobs has a Job named "hook" for each of an install, an upgrade and a delete.
func twoJobs(install, version string) Objects {
	return Objects{
		ConfigMap("app", "v", version),
		Hook("post-upgrade", Job("hook", "upgrade:"+version)), Hook(install, Job("hook", "install:"+version)), Hook("pre-delete", Job("hook", "delete:1")),
	}
}

func (b Backend) requireHookImage(t *testing.T, want string) {
	t.Helper()
	require.Equal(t, want, Read(t, b.Client.BatchV1().Jobs(b.Namespace), "hook").Spec.Template.Spec.Containers[0].Image)
}

// namesakes tests hooks that share their kind and name with another object.
func namesakes() map[string]func(*testing.T, Backend) {
	return map[string]func(*testing.T, Backend){
		"namesakes for an install and for an upgrade each run in their own": func(t *testing.T, b Backend) {
			opts := []bundle.Option{bundle.Prune(), bundle.WaitReady()}
			b.release(t, twoJobs("pre-install", "1"), steps{"created hook", "created app"}, opts...)
			b.requireHookImage(t, "install:1")
			b.Expire(t, "hook")
			report := b.requireNoWrite(t, twoJobs("pre-install", "1"), opts...)
			require.Equal(t, metav1.ConditionTrue, report.Condition("Ready", 1).Status)

			b.release(t, twoJobs("pre-install", "2"), steps{"updated app", "created hook"}, opts...)
			b.requireHookImage(t, "upgrade:2")
			b.release(t, twoJobs("pre-install", "3"), steps{"updated app", "recreated hook"}, opts...)
			b.Expire(t, "hook")
			b.requireNoWrite(t, twoJobs("pre-install", "3"), opts...)

			b.Uninstall(t)
			b.release(t, twoJobs("pre-install", "3"), steps{"created hook", "created app"}, opts...)
			b.release(t, twoJobs("pre-install", "4"), steps{"updated app", "recreated hook"}, opts...)
			b.requireHookImage(t, "upgrade:4")
		},
		"namesakes retry the install's Job until that has succeeded": func(t *testing.T, b Backend) {
			_, err := b.try(t, twoJobs("pre-install", "1"), "hook")
			require.ErrorIs(t, err, ensure.ErrFailed)
			b.release(t, twoJobs("pre-install", "2"), steps{"recreated hook", "created app"})
			b.requireHookImage(t, "install:2")
		},
		"namesakes do not hide an install's Job that failed unseen": func(t *testing.T, b Backend) {
			_, err := b.try(t, twoJobs("post-install", "1"), "hook")
			require.NoError(t, err, "the last wave is not awaited")
			_, err = b.TryInstall(t, twoJobs("post-install", "1"), bundle.WaitReady())
			require.ErrorIs(t, err, ensure.ErrFailed)
			b.release(t, twoJobs("post-install", "2"), steps{"updated app", "recreated hook"})
			b.requireHookImage(t, "upgrade:2")
			b.Expire(t, "hook")
			b.requireNoWrite(t, twoJobs("post-install", "2"))
		},
		"namesakes that a Job needs hold the content of its event": func(t *testing.T, b Backend) {
			objects := func(version string) Objects {
				return append(chart("pre-upgrade", version), Hook("pre-install", Secret("s", "for", "install")), Hook("pre-upgrade", Secret("s", "for", "upgrade")))
			}
			b.release(t, objects("1"), steps{"created s", "created app"}, bundle.Prune())
			require.Equal(t, "install", string(Read(t, b.Secrets(), "s").Data["for"]))
			b.release(t, objects("2"), steps{"updated s", "created hook", "updated app"}, bundle.Prune())
			require.Equal(t, "upgrade", string(Read(t, b.Secrets(), "s").Data["for"]))
		},
		"namesakes with the same content are one member, written at its earliest turn": func(t *testing.T, b Backend) {
			objects := Objects{
				Hook("post-upgrade", Account("runner")), Hook("pre-install", Account("runner")),
				Secret("early"), Weighted("1", Hook("pre-install", Secret("early"))),
				Hook("post-install", ConfigMap("app")), ConfigMap("app"),
			}
			b.release(t, objects, steps{"created runner", "created early", "created app"}, bundle.Prune())
			require.NoError(t, ensure.Delete(t.Context(), b.Secrets(), "early"))
			b.release(t, objects, steps{"created early"}, bundle.Prune())
			require.Equal(t, Summary(0, 0, 0, 3), b.Uninstall(t).Summary())
		},
		"namesakes that could mean two things are refused before the first write": func(t *testing.T, b Backend) {
			for want, bad := range map[string]Objects{
				"given twice":                  {Hook("pre-install", Secret("s")), Hook("pre-install", Secret("s"))},
				"both would run in an install": {Hook("pre-install", Job("j", "job:1")), Hook("post-install", Job("j", "job:1"))},
				"an upgrade would write both":  {Hook("pre-upgrade", Secret("s", "k", "v")), In(b.Namespace, Secret("s"))},
				"not valid UTF-8":              {Hook("pre-install", ConfigMap("c")), Hook("pre-upgrade", ConfigMap("c", "k", "\xff"))},
			} {
				_, err := b.TryInstall(t, append(bad, Account("first")))
				require.ErrorContains(t, err, want)
				require.Zero(t, b.TakeWrites())
			}
		},
	}
}
