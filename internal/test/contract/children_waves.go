package contract

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/kubekeep/kubekeep/ensure/bundle"
)

// finishJob completes a Job, and reconciles until the Ready condition is true, as the
// child set's watch may trail.
func (b Backend) finishJob(t *testing.T, name string, objects Objects, opts ...bundle.Option) {
	t.Helper()
	require.NoError(t, b.MarkReady(b.Live(t, Job(name, ""))))
	require.NoError(t, wait.PollUntilContextTimeout(t.Context(), 5*time.Millisecond, time.Minute, true, func(context.Context) (bool, error) {
		report, err := b.TryInstall(t, objects, opts...)
		return report.Condition("Ready", 1).Reason == "Ready", err
	}))
}

// childWaves tests the waves of a child set, which never waits.
func childWaves() map[string]func(*testing.T, Backend) {
	return map[string]func(*testing.T, Backend){
		"a later wave is pending until the earlier is ready, and nothing is pruned meanwhile": func(t *testing.T, b Backend) {
			b.Install(t, Objects{Secret("old")}, Summary(1, 0, 0, 0))
			objects := Objects{ConfigMap("app"), Job("migrate", "job:1"), Hook("test", hookPod("undeclared"))}
			b.Install(t, objects, Summary(1, 0, 0, 0), InWaves("app"))
			report := b.requireNoWrite(t, objects, InWaves("app"))
			pending, err := report.Changes[0].Pending()
			require.NoError(t, err)
			require.Equal(t, "an earlier wave is not ready", pending)
			require.Equal(t, "Pending", report.Condition("Ready", 1).Reason)
			b.Gone(t, ConfigMap("app"))
			b.Live(t, Secret("old"))

			b.finishJob(t, "migrate", objects, InWaves("app"))
			b.Live(t, ConfigMap("app"))
			b.Gone(t, Secret("old"))
		},
		"a hook is pending while its predecessor terminates": func(t *testing.T, b Backend) {
			objects := func(version string) Objects { return chart("pre-install,pre-upgrade", version) }
			b.Install(t, objects("1"), Summary(1, 0, 0, 0))
			b.finishJob(t, "hook", objects("1"))
			b.holdJob(t, "hook", "example.com/hold")
			for range 2 { // the first deletes it, and the second finds it terminating
				report := b.Install(t, objects("2"), Summary(0, 0, 0, 0))
				pending, err := report.Changes[1].Pending()
				require.NoError(t, err)
				require.Contains(t, pending, "example.com/hold")
				require.Equal(t, "Pending", report.Condition("Ready", 1).Reason)
			}
			b.holdJob(t, "hook")
			b.Install(t, objects("2"), Summary(1, 0, 0, 0))
		},
		"a running hook holds back the prune, though the later wave needs no write": func(t *testing.T, b Backend) {
			b.Install(t, Objects{ConfigMap("app"), Secret("old")}, Summary(2, 0, 0, 0))
			objects := Objects{ConfigMap("app"), Hook("pre-install,pre-upgrade", Job("migrate", "job:1"))}
			b.Install(t, objects, Summary(1, 0, 1, 0))
			b.finishJob(t, "migrate", objects)
			b.Gone(t, Secret("old"))
		},
	}
}
