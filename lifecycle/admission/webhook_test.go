package admission_test

import (
	"bytes"
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	registrationv1 "k8s.io/api/admissionregistration/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	typedregistrationv1 "k8s.io/client-go/kubernetes/typed/admissionregistration/v1"
	clienttesting "k8s.io/client-go/testing"

	"github.com/kubekeep/kubekeep/ensure"
	"github.com/kubekeep/kubekeep/ensure/ensuretest"
	"github.com/kubekeep/kubekeep/internal/test/contract"
	"github.com/kubekeep/kubekeep/lifecycle/admission"
)

type configuration = registrationv1.MutatingWebhookConfiguration

type fixture struct {
	*ensuretest.Cluster
	hooks typedregistrationv1.MutatingWebhookConfigurationInterface
}

func bubble(t *testing.T, test func(*testing.T, fixture)) {
	synctest.Test(t, func(t *testing.T) {
		cluster := ensuretest.New()
		test(t, fixture{cluster, cluster.Client.AdmissionregistrationV1().MutatingWebhookConfigurations()})
	})
}

func (f fixture) config() admission.Config {
	return admission.Config{
		Client: f.Client, Name: "hook", Namespace: "shop", Service: "hook", Mux: &admission.ServeMux{}, Handler: admission.Handle(allow),
		FailurePolicy: registrationv1.Ignore, Rules: contract.Rules("", "configmaps"),
	}
}

func start(t *testing.T, config admission.Config) *admission.Webhook {
	t.Helper()
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel() // it bounds the start only
	w, err := admission.Start(ctx, config)
	require.NoError(t, err)
	stopAtEnd(t, w)
	synctest.Wait()
	return w
}

func mounted(config admission.Config) bool {
	return send(config.Mux.(*admission.ServeMux), "/k8s/admission/hook", "application/json", reviewOf("v1", "{}")).Code == 200
}

func (f fixture) leases(t *testing.T) []coordinationv1.Lease {
	list, err := f.Client.CoordinationV1().Leases("shop").List(t.Context(), metav1.ListOptions{})
	require.NoError(t, err)
	return list.Items
}

func TestAStopUnregistersThenDrainsThenUnmounts(t *testing.T) {
	bubble(t, func(t *testing.T, f fixture) {
		config := f.config()
		w := start(t, config)
		require.NoError(t, w.Health())
		require.Equal(t, "/k8s/admission/hook", *contract.Read(t, f.hooks, "hook").Webhooks[0].ClientConfig.Service.Path)
		w.Kill()
		<-time.After(4 * time.Second)
		contract.Absent(t, f.hooks, "hook")
		require.True(t, mounted(config))
		require.NoError(t, w.Wait())
		require.False(t, mounted(config))
		require.Empty(t, f.leases(t))
	})
}

// Replicas of two releases meet in a rolling update, so these names are fixed.
func TestWhatAReplicaStores(t *testing.T) {
	bubble(t, func(t *testing.T, f fixture) {
		config := f.config()
		config.Probe = true
		start(t, config)
		lease := f.leases(t)[0]
		live := contract.Read(t, f.hooks, "hook")
		require.Equal(t, map[string]string{"admission.kubekeep/replica-of": "mutating.hook"}, lease.Labels)
		require.NotEmpty(t, lease.Annotations["admission.kubekeep/spec"])
		require.Equal(t, lease.Name, live.Annotations["admission.kubekeep/last-joined"])
		require.Contains(t, live.Annotations, "applied.kubekeep/kubekeep-admission")
		require.Equal(t, [2]string{"hook.admission.kubekeep", "hook.probe.admission.kubekeep"}, [2]string{live.Webhooks[0].Name, live.Webhooks[1].Name})
		require.Equal(t, "/k8s/admission/my-app-0e86b84b266ac700", admission.PathFor("My_App"))
	})
}

func TestWhoUnregisters(t *testing.T) {
	for name, test := range map[string]struct {
		policy          registrationv1.FailurePolicyType
		onStop, removed bool
	}{"fail-open": {registrationv1.Ignore, false, true}, "fail-closed": {"", false, false}, "UnregisterOnStop": {"", true, true}} {
		t.Run(name, func(t *testing.T) {
			bubble(t, func(t *testing.T, f fixture) {
				var replicas []*admission.Webhook
				for range 3 {
					config := f.config()
					config.Validating = true
					config.FailurePolicy = test.policy
					config.UnregisterOnStop = test.onStop
					replicas = append(replicas, start(t, config))
				}
				hooks := f.Client.AdmissionregistrationV1().ValidatingWebhookConfigurations()
				uid := contract.Read(t, hooks, "hook").UID
				<-time.After(10 * time.Minute)
				require.NoError(t, stop(replicas[0]))
				require.Equal(t, uid, contract.Read(t, hooks, "hook").UID)
				replicas[1].Kill()
				require.NoError(t, errors.Join(stop(replicas[2]), replicas[1].Wait()))
				_, err := ensure.Get(t.Context(), hooks, "hook")
				require.Equal(t, test.removed, apierrors.IsNotFound(err))
			})
		})
	}
}

func TestAReplicaThatJustFailedToRenewDoesNotUnregister(t *testing.T) {
	bubble(t, func(t *testing.T, f fixture) {
		var outage atomic.Bool
		f.Client.PrependReactor("patch", "leases", func(clienttesting.Action) (bool, runtime.Object, error) {
			return outage.Load(), nil, errors.New("outage")
		})
		w := start(t, f.config())
		outage.Store(true)
		<-time.After(20 * time.Second)
		outage.Store(false)
		require.NoError(t, stop(w))
		contract.Read(t, f.hooks, "hook")
	})
}

// interrupted runs a function just before the configuration is deleted.
type interrupted struct {
	kubernetes.Interface
	typedregistrationv1.AdmissionregistrationV1Interface
	typedregistrationv1.MutatingWebhookConfigurationInterface
	before func()
}

func (i interrupted) AdmissionregistrationV1() typedregistrationv1.AdmissionregistrationV1Interface {
	return i
}

func (i interrupted) MutatingWebhookConfigurations() typedregistrationv1.MutatingWebhookConfigurationInterface {
	return i
}

func (i interrupted) Delete(ctx context.Context, name string, opts metav1.DeleteOptions) error {
	i.before()
	return i.MutatingWebhookConfigurationInterface.Delete(ctx, name, opts)
}

func TestAReplicaThatJoinsAsTheLastLeavesKeepsTheConfiguration(t *testing.T) {
	bubble(t, func(t *testing.T, f fixture) {
		leaving := f.config()
		leaving.Client = interrupted{
			Interface: f.Client, AdmissionregistrationV1Interface: f.Client.AdmissionregistrationV1(), MutatingWebhookConfigurationInterface: f.hooks,
			before: func() { start(t, f.config()) },
		}
		w := start(t, leaving)
		uid := contract.Read(t, f.hooks, "hook").UID
		require.NoError(t, stop(w))
		require.Equal(t, uid, contract.Read(t, f.hooks, "hook").UID)
	})
}

func TestDriftIsRepairedAndOthersAdditionsStay(t *testing.T) {
	bubble(t, func(t *testing.T, f fixture) {
		w := start(t, f.config())
		require.NoError(t, ensure.Delete(t.Context(), f.hooks, "hook"))
		synctest.Wait()
		contract.Edit(t, f.hooks, "hook", func(c *configuration) {
			c.Webhooks[0].Rules = nil
			c.Webhooks[0].ClientConfig.CABundle = []byte("injected")
			c.Webhooks = append(c.Webhooks, registrationv1.MutatingWebhook{Name: "theirs.example.com"})
		})
		synctest.Wait()
		ours := contract.Read(t, f.hooks, "hook").Webhooks[0]
		require.Equal(t, f.config().Rules, ours.Rules)
		require.Equal(t, "injected", string(ours.ClientConfig.CABundle))

		require.NoError(t, stop(w))
		require.Equal(t, []registrationv1.MutatingWebhook{{Name: "theirs.example.com"}}, contract.Read(t, f.hooks, "hook").Webhooks)
	})
}

func TestTheNewestReleaseWinsWithoutAFight(t *testing.T) {
	bubble(t, func(t *testing.T, f fixture) {
		start(t, f.config())
		<-time.After(time.Second)
		next := f.config()
		next.Rules = contract.Rules("", "secrets")
		newer := start(t, next)
		version := contract.Read(t, f.hooks, "hook").ResourceVersion
		<-time.After(5 * time.Minute)
		live := contract.Read(t, f.hooks, "hook")
		require.Equal(t, version, live.ResourceVersion)
		require.Equal(t, next.Rules, live.Webhooks[0].Rules)

		require.NoError(t, stop(newer)) // the rollout is undone
		<-time.After(time.Minute)
		require.Equal(t, f.config().Rules, contract.Read(t, f.hooks, "hook").Webhooks[0].Rules)
	})
}

func TestCrashedReplicasLeaveNoGrowingTrace(t *testing.T) {
	bubble(t, func(t *testing.T, f fixture) {
		w := start(t, f.config())
		own := f.leases(t)[0]
		for range 20 {
			crashed := own.DeepCopy()
			crashed.ObjectMeta = metav1.ObjectMeta{GenerateName: "crashed-", Labels: own.Labels, Annotations: own.Annotations}
			_, err := f.Client.CoordinationV1().Leases("shop").Create(t.Context(), crashed, metav1.CreateOptions{})
			require.NoError(t, err)
		}
		<-time.After(2 * time.Minute)
		require.Len(t, f.leases(t), 1)
		require.NoError(t, stop(w))
		contract.Absent(t, f.hooks, "hook")
	})
}

func TestAFailedStartTakesItsEntryOutOfASharedConfiguration(t *testing.T) {
	bubble(t, func(t *testing.T, f fixture) {
		theirs := &configuration{Name: "hook", Webhooks: []registrationv1.MutatingWebhook{{Name: "theirs.example.com"}}}
		contract.Must(t, f.hooks, theirs, ensure.Created)
		f.Client.PrependReactor("patch", "mutatingwebhookconfigurations", func(a clienttesting.Action) (bool, runtime.Object, error) {
			return bytes.Contains(a.(clienttesting.PatchAction).GetPatch(), []byte("last-joined")), nil, errors.New("boom")
		})
		_, err := admission.Start(t.Context(), f.config())
		require.ErrorContains(t, err, "boom")
		require.Equal(t, theirs.Webhooks, contract.Read(t, f.hooks, "hook").Webhooks)
	})
}

func TestAFailedStartLeavesNothing(t *testing.T) {
	for want, spoil := range map[string]func(fixture, *admission.Config){
		"already has a handler": func(_ fixture, c *admission.Config) {
			c.Probe = true
			require.NoError(t, c.Mux.AddHandler("POST", "/k8s/admission/hook/probe", c.Handler))
		},
		"mutatingwebhookconfigurations is forbidden": func(f fixture, _ *admission.Config) { forbid(f.Cluster, "patch", "mutatingwebhookconfigurations") },
		"leases is forbidden":                        func(f fixture, _ *admission.Config) { forbid(f.Cluster, "list", "leases") },
		"after the create": func(f fixture, _ *admission.Config) {
			f.Client.PrependReactor("patch", "mutatingwebhookconfigurations", func(a clienttesting.Action) (bool, runtime.Object, error) {
				return a.(clienttesting.PatchAction).GetPatchType() != types.ApplyPatchType, nil, errors.New("after the create")
			})
		},
		"Config.Name":    func(_ fixture, c *admission.Config) { c.Name = "Hook" },
		`"ConfigMap"`:    func(_ fixture, c *admission.Config) { c.Rules = contract.Rules("", "ConfigMap") },
		"Config.Rules":   func(_ fixture, c *admission.Config) { c.Rules = nil },
		"exactly one of": func(_ fixture, c *admission.Config) { c.URL = "https://127.0.0.1" },
		"not of the form": func(_ fixture, c *admission.Config) {
			c.Service = ""
			c.URL = "https://127.0.0.1/path"
		},
		"Config.OwnPods": func(_ fixture, c *admission.Config) { c.OwnPods = map[string]string{"a": `") || true`} },
	} {
		bubble(t, func(t *testing.T, f fixture) {
			config := f.config()
			config.FailurePolicy = registrationv1.Fail
			spoil(f, &config)
			_, err := admission.Start(t.Context(), config)
			require.ErrorContains(t, err, want)
			require.False(t, mounted(config))
			contract.Absent(t, f.hooks, "hook")
			for _, write := range f.Writes() {
				if write.Resource == "leases" {
					contract.Absent(t, f.Client.CoordinationV1().Leases("shop"), write.Name)
				}
			}
		})
	}
}
