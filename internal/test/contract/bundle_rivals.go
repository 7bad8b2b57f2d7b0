package contract

import (
	"context"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/kubekeep/kubekeep/ensure"
	"github.com/kubekeep/kubekeep/ensure/bundle"
)

// waitingFor starts a call that waits until its ConfigMap "gate" has the key "open",
// and returns once the wait has begun.
func waitingFor(t *testing.T, b Backend, objects Objects, ready error, opts ...bundle.Option) (open func() error) {
	waiting := make(chan struct{})
	checks := 0
	isGate := func(obj ensure.Object) bool { return obj.GetName() == "gate" }
	wait := bundle.For(isGate, ensure.ReadyWhen(func(cm *corev1.ConfigMap) (bool, error) {
		checks++
		if checks == 2 { // the first is of the write's reply
			close(waiting)
		}
		if cm.Data["open"] == "" {
			return false, nil
		}
		return true, ready
	}))
	done := Start(t, waiting, func() error {
		_, err := b.TryInstall(t, objects, append(opts, wait)...)
		return err
	})
	return func() error {
		Edit(t, b.ConfigMaps(), "gate", func(cm *corev1.ConfigMap) { cm.Data = map[string]string{"open": "yes"} })
		return <-done
	}
}

// rivals tests calls on one bundle that overlap.
func rivals() map[string]func(*testing.T, Backend) {
	return map[string]func(*testing.T, Backend){
		"a call that waited prunes nothing of its successor's": func(t *testing.T, b Backend) {
			b.Install(t, Objects{ConfigMap("old")}, Summary(1, 0, 0, 0))
			open := waitingFor(t, b, Objects{ConfigMap("gate"), ConfigMap("a", "v", "1")}, nil, bundle.Prune())
			v2 := Objects{ConfigMap("gate"), ConfigMap("a", "v", "2"), ConfigMap("old"), Secret("new")}
			b.Replica().Install(t, v2, Summary(1, 1, 2, 0), bundle.Prune())
			require.ErrorIs(t, open(), bundle.ErrSuperseded)
			b.Install(t, v2, Summary(0, 0, 4, 0))
		},
		"a call that waited rolls back nothing of its successor's": func(t *testing.T, b Backend) {
			open := waitingFor(t, b, Objects{ConfigMap("gate"), ConfigMap("a", "v", "1")}, assert.AnError, bundle.RollbackOnError())
			v2 := Objects{ConfigMap("gate"), ConfigMap("a", "v", "2")}
			b.Install(t, v2, Summary(0, 1, 1, 0))
			err := open()
			require.ErrorIs(t, err, bundle.ErrSuperseded)
			require.ErrorIs(t, err, assert.AnError)
			b.Install(t, v2, Summary(0, 0, 2, 0))
		},
		"a call that only waited does not report its successor's success": func(t *testing.T, b Backend) {
			open := waitingFor(t, b, Objects{ConfigMap("gate")}, nil)
			b.Install(t, Objects{ConfigMap("gate"), Secret("new")}, Summary(1, 0, 1, 0))
			require.ErrorIs(t, open(), bundle.ErrSuperseded)
		},
		"a successor that needs no write supersedes all the same": func(t *testing.T, b Backend) {
			b.Install(t, Objects{Secret("old")}, Summary(1, 0, 0, 0))
			open := waitingFor(t, b, Objects{ConfigMap("gate")}, nil, bundle.Prune())
			b.Replica().Install(t, Objects{ConfigMap("gate"), Secret("old")}, Summary(0, 0, 2, 0), bundle.Prune())
			require.ErrorIs(t, open(), bundle.ErrSuperseded)
			b.Live(t, Secret("old"))
		},
		"a replica of the same version supersedes nobody": func(t *testing.T, b Backend) {
			b.Install(t, Objects{Secret("old")}, Summary(1, 0, 0, 0))
			v1 := Objects{ConfigMap("gate"), ConfigMap("a")}
			open := waitingFor(t, b, v1, nil, bundle.Prune())
			b.Replica().Install(t, v1, Summary(0, 0, 2, 1), bundle.Prune())
			require.NoError(t, open())
		},
		"a cleanup after another call has written deletes nothing": func(t *testing.T, b Backend) {
			_, cleanup, err := bundle.Ensure(t.Context(), b.Bundles, b.ID(), Objects{ConfigMap("a", "v", "1")})
			require.NoError(t, err)
			b.Install(t, Objects{ConfigMap("a", "v", "2")}, Summary(0, 1, 0, 0))
			require.ErrorIs(t, cleanup(), bundle.ErrSuperseded)
			b.Live(t, ConfigMap("a"))
		},
		"a call waits for one that is writing, until its context ends": func(t *testing.T, b Backend) {
			b.Install(t, Objects{Account("first"), ConfigMap("a")}, Summary(2, 0, 0, 0), After("first", func() {
				ctx, cancel := context.WithTimeout(t.Context(), time.Second)
				defer cancel()
				_, err := bundle.Delete(ctx, b.Bundles, b.ID())
				assert.ErrorIs(t, err, bundle.ErrBusy)
				assert.ErrorIs(t, err, context.DeadlineExceeded)
				_, err = b.TryInstall(t, Objects{ConfigMap("b")}, bundle.DryRun())
				assert.NoError(t, err, "a dry run does not wait")
			}))
		},
		"two versions at once leave one of them whole": func(t *testing.T, b Backend) {
			versions := []Objects{
				{ConfigMap("a", "v", "1"), ConfigMap("b", "v", "1"), Secret("one")},
				{ConfigMap("a", "v", "2"), ConfigMap("b", "v", "2"), Account("two")},
			}
			for range 5 {
				var callers sync.WaitGroup
				for _, objects := range versions {
					callers.Go(func() {
						_, err := b.Replica().TryInstall(t, objects, bundle.Prune())
						assert.NoError(t, err)
					})
				}
				callers.Wait()
				winner := versions[0]
				loser := versions[1]
				if Read(t, b.ConfigMaps(), "a").Data["v"] == "2" {
					winner = versions[1]
					loser = versions[0]
				}
				b.Gone(t, loser[2])
				b.Install(t, winner, Summary(0, 0, 3, 0), bundle.Prune())
				b.Uninstall(t)
			}
		},
		"an Ensure during a Delete comes after it": func(t *testing.T, b Backend) {
			objects := Objects{Deployment("web"), ConfigMap("a"), Account("last")}
			b.Install(t, objects, Summary(3, 0, 0, 0))
			var ensuring sync.WaitGroup
			b.Uninstall(t, After("web", func() {
				ensuring.Go(func() {
					report, err := b.TryInstall(t, objects)
					assert.NoError(t, err)
					assert.Equal(t, Summary(3, 0, 0, 0), report.Summary())
				})
			}))
			ensuring.Wait()
			require.Len(t, b.Members(t), 3)
		},
		"a key added between the read and the write survives the rollback": func(t *testing.T, b Backend) {
			b.Install(t, Objects{Account("first"), ConfigMap("a", "k", "1")}, Summary(2, 0, 0, 0))
			_, err := b.TryInstall(t, Objects{Account("first"), ConfigMap("a", "k", "2")}, bundle.RollbackOnError(), FailingWait(), After("first", func() {
				Edit(t, b.ConfigMaps(), "a", func(cm *corev1.ConfigMap) { cm.Data["theirs"] = "x" })
			}))
			require.ErrorIs(t, err, assert.AnError)
			require.Equal(t, map[string]string{"k": "1", "theirs": "x"}, Read(t, b.ConfigMaps(), "a").Data)
		},
		"a member handed over between the read and the write is not taken back": func(t *testing.T, b Backend) {
			b.Install(t, Objects{Account("first"), ConfigMap("a", "k", "1")}, Summary(2, 0, 0, 0))
			_, err := b.TryInstall(t, Objects{Account("first"), ConfigMap("a", "k", "2")}, After("first", func() { handOver(t, b, ConfigMap("a")) }))
			require.ErrorIs(t, err, ensure.ErrNotOwned)
		},
		"a member handed over while Delete waits for a finalizer is kept": func(t *testing.T, b Backend) {
			mouse := b.Mouse(t, "v1", "m")
			mouse.SetFinalizers([]string{"example.com/operator"})
			b.Install(t, Objects{b.MiceCRD(t, "v1"), mouse, ConfigMap("a"), ConfigMap("b")}, Summary(4, 0, 0, 0))
			report := b.Uninstall(t, After("m", func() {
				handOver(t, b, ConfigMap("a"))
				b.Change(t, mouse, func(u *unstructured.Unstructured) { u.SetFinalizers(nil) })
			}))
			require.Equal(t, "it is now a member of another bundle", Reasons(report)["a"])
			b.Live(t, ConfigMap("a"))
			b.Gone(t, ConfigMap("b"))
		},
		"two parents that share an ID spare each other's children": func(t *testing.T, b Backend) {
			one := Must(t, b.ConfigMaps(), ConfigMap("parent"), ensure.Created).Object
			other := Must(t, b.Secrets(), Secret("parent"), ensure.Created).Object
			b.Install(t, Objects{ConfigMap("a"), ConfigMap("old")}, Summary(2, 0, 0, 0), bundle.Prune(), bundle.For(nil, ensure.ControlledBy(one)))
			report := b.Install(t, Objects{ConfigMap("b")}, Summary(1, 0, 0, 0), bundle.Prune(), bundle.For(nil, ensure.ControlledBy(other)))
			require.Equal(t, "its controller is ConfigMap parent, which this call does not name", Reasons(report)["a"])
			b.Install(t, Objects{ConfigMap("a")}, Summary(0, 0, 1, 1), bundle.Prune(), bundle.For(nil, ensure.ControlledBy(one)))
			require.Equal(t, Summary(0, 0, 0, 1), b.Uninstall(t, bundle.For(nil, ensure.ControlledBy(one))).Summary())
			b.Live(t, ConfigMap("b"))
		},
	}
}

// handOver moves a member to another bundle, as the manual says to.
func handOver(t *testing.T, b Backend, obj ensure.Object) {
	b.Change(t, obj, func(u *unstructured.Unstructured) { u.SetLabels(nil) })
	_, _, err := bundle.Ensure(t.Context(), b.Bundles, bundle.ID{Namespace: b.Namespace, Name: "other"}, Objects{obj}, bundle.Adopt())
	require.NoError(t, err)
}
