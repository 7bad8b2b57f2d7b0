package contract

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/kubekeep/kubekeep/ensure"
	"github.com/kubekeep/kubekeep/ensure/bundle"
)

// refusals tests what a bundle refuses before its first write, and what a failure
// does not hold up.
func refusals() map[string]func(*testing.T, Backend) {
	return map[string]func(*testing.T, Backend){
		"options inside For that cannot cover deletes are refused": func(t *testing.T, b Backend) {
			b.Install(t, Objects{ConfigMap("a"), StatefulSet("db", "Delete")}, Summary(2, 0, 0, 0))
			b.TakeWrites()
			for want, option := range map[string]bundle.Option{
				"use bundle.DryRun":        bundle.For(nil, ensure.DryRun()),
				"use bundle.AllowDataLoss": bundle.For(bundle.Kind("StatefulSet"), ensure.AllowDataLoss()),
			} {
				_, err := b.TryInstall(t, Objects{ConfigMap("b")}, bundle.Prune(), option)
				require.ErrorContains(t, err, want)
				_, err = b.tryUninstall(t, option)
				require.ErrorContains(t, err, want)
			}
			b.Install(t, Objects{ConfigMap("a", "k", "v")}, Summary(0, 1, 0, 0), bundle.For(nil, ensure.DryRun()))
			require.Zero(t, b.TakeWrites())
			report := b.Install(t, Objects{ConfigMap("a")}, Summary(0, 0, 1, 0), bundle.Prune(), bundle.For(nil, ensure.RecreateIfImmutable(), ensure.AllowDataLoss()))
			require.Contains(t, Reasons(report), "db", "it allows only a recreate")
		},
		"one non-member among many stops every write": func(t *testing.T, b Backend) {
			Must(t, b.ConfigMaps(), ConfigMap("c17"), ensure.Created)
			objects := Objects{Account("first")}
			for i := range 30 {
				objects = append(objects, ConfigMap(fmt.Sprint("c", i)))
			}
			b.TakeWrites()
			for _, opts := range [][]bundle.Option{nil, {bundle.Prune()}} {
				_, err := b.TryInstall(t, objects, opts...)
				require.ErrorIs(t, err, ensure.ErrNotOwned)
			}
			require.Zero(t, b.TakeWrites())
		},
		"an object that is too large or repeats a key stops every write": func(t *testing.T, b Backend) {
			aliases := Deployment("web")
			aliases.Spec.Template.Spec.HostAliases = []corev1.HostAlias{{IP: "127.0.0.1", Hostnames: []string{"a"}}, {IP: "127.0.0.1", Hostnames: []string{"b"}}}
			escaped := Deployment("web")
			escaped.Spec.Template.Spec.Containers[0].Args = []string{strings.Repeat("\x01", 600_000)}
			existing := Parse(t, "{apiVersion: v1, kind: Service, metadata: {name: existing}, spec: {ports: [{port: 80}]}}")
			b.Install(t, Objects{existing}, Summary(1, 0, 0, 0))
			b.TakeWrites()
			for _, bad := range []struct {
				obj  ensure.Object
				want string
			}{
				{aliases, "duplicate entries for key"},
				{Parse(t, "{apiVersion: v1, kind: Service, metadata: {name: new}, spec: {ports: [{port: 80}, {port: 80, protocol: TCP}]}}"), "duplicate entries for key"},
				{Parse(t, "{apiVersion: v1, kind: Service, metadata: {name: existing}, spec: {ports: [{port: 80}, {port: 80}]}}"), "duplicate entries for key"},
				{escaped, "bytes of JSON; the limit is"},
				{ConfigMap("big", "k", strings.Repeat("x", 1<<20+1)), "Too long"},
				{Secret("big", "k", strings.Repeat("x", 1<<20+1)), "Too long"},
			} {
				_, err := b.TryInstall(t, Objects{Account("first"), bad.obj})
				require.ErrorContains(t, err, bad.want)
			}
			require.Zero(t, b.TakeWrites())
			b.Install(t, Objects{existing, Secret("big", "k", strings.Repeat("x", 1<<20))}, Summary(1, 0, 1, 0))
		},
		"a terminating member holds up no other": func(t *testing.T, b Backend) {
			held := ConfigMap("held")
			held.Finalizers = []string{"example.com/slow"}
			b.Install(t, Objects{held}, Summary(1, 0, 0, 0))
			require.NoError(t, ensure.Delete(t.Context(), b.ConfigMaps(), "held"))
			objects := Objects{held, Secret("s"), Deployment("web")}
			report, err := b.TryInstall(t, objects)
			require.ErrorIs(t, err, ensure.ErrTerminating)
			require.Equal(t, Summary(2, 0, 0, 0)+", 1 failed", report.Summary())
			b.TakeWrites()
			_, err = b.TryInstall(t, objects)
			require.ErrorIs(t, err, ensure.ErrTerminating)
			require.Zero(t, b.TakeWrites())
		},
		"the summary says that every object failed": func(t *testing.T, b Backend) {
			objects := Objects{ConfigMap("a"), ConfigMap("b")}
			for _, obj := range objects {
				obj.SetFinalizers([]string{"not valid"})
			}
			report, err := b.TryInstall(t, objects)
			require.Error(t, err)
			require.Equal(t, Summary(0, 0, 0, 0)+", 2 failed", report.Summary())
		},
	}
}
