package e2e_test

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/discovery/cached/memory"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/restmapper"
	"k8s.io/client-go/util/flowcontrol"

	"github.com/kubekeep/kubekeep/ensure"
	"github.com/kubekeep/kubekeep/ensure/bundle"
	"github.com/kubekeep/kubekeep/internal/kinds"
	"github.com/kubekeep/kubekeep/internal/test/contract"
)

func TestBundleContract(t *testing.T) {
	t.Run("Connect", func(t *testing.T) { contract.Run(t, newBackend, contract.Bundles()...) })
	t.Run("NewCluster", func(t *testing.T) {
		contract.Run(t, func(t *testing.T) contract.Backend {
			b := newBackend(t)
			config, seen := recorded()
			mapper := restmapper.NewDeferredDiscoveryRESTMapper(memory.NewMemCacheClient(discovery.NewDiscoveryClientForConfigOrDie(config)))
			b.Bundles = bundle.NewCluster(dynamic.NewForConfigOrDie(config), mapper)
			b.TakeWrites = func() int { _, writes := seen.take(); return len(writes) }
			return b
		}, contract.Bundles()...)
	})
}

// Connect relies on this to skip discovery.
func TestBuiltInKindsAreServedAsGuessed(t *testing.T) {
	_, lists, err := discovery.NewDiscoveryClientForConfigOrDie(plane.Config).ServerGroupsAndResources()
	require.NoError(t, err)
	checked := 0
	for _, list := range lists {
		for _, r := range list.APIResources {
			if gvk := schema.FromAPIVersionAndKind(list.GroupVersion, r.Kind); kinds.BuiltIn(gvk) && !strings.Contains(r.Name, "/") {
				require.Equal(t, r.Name, kinds.Guess(gvk, nil).Resource.Resource)
				require.Equal(t, !r.Namespaced, kinds.ClusterScoped(gvk.GroupKind()), gvk)
				checked++
			}
		}
	}
	require.Greater(t, checked, 40)
}

func TestBundleRequestCounts(t *testing.T) {
	b := newBackend(t)
	var objects contract.Objects
	for i := range 20 {
		objects = append(objects, contract.ConfigMap(fmt.Sprint("c", i), "k", "v"), contract.Deployment(fmt.Sprint("d", i)))
	}
	config, seen := recorded()
	count := func(summary string, fresh bool) [2]int {
		if fresh {
			b.Bundles = connect(t, config)
		}
		b.Install(t, objects, summary, bundle.Prune())
		reads, writes := seen.take()
		return [2]int{len(reads), len(writes)}
	}
	require.Equal(t, [2]int{46, 42}, count(contract.Summary(40, 0, 0, 0), true))
	require.Equal(t, [2]int{3, 0}, count(contract.Summary(0, 0, 40, 0), false))
	require.Equal(t, [2]int{4, 0}, count(contract.Summary(0, 0, 40, 0), true))
	objects[0] = contract.ConfigMap("c0", "k", "new")
	require.Equal(t, [2]int{3, 3}, count(contract.Summary(0, 1, 39, 0), false))
}

func TestAFailClosedWebhookIsWrittenLastAndDeletedFirst(t *testing.T) {
	b := newBackend(t)
	hook := contract.Parse(t, fmt.Sprintf(`
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata: {name: %[1]s}
webhooks:
- name: a.example.com
  clientConfig: {url: "https://127.0.0.1:1"}
  sideEffects: None
  admissionReviewVersions: [v1]
  namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: %[1]s}}
  rules: [{operations: [CREATE], apiGroups: ["", apps], apiVersions: [v1], resources: [configmaps, deployments]}]
`, b.Namespace))
	var order []string
	progress := bundle.Progress(func(c bundle.Change) { order = append(order, c.GVK.Kind) })
	b.Install(t, contract.Objects{hook, contract.Deployment("web"), contract.ConfigMap("a")}, contract.Summary(3, 0, 0, 0), progress)
	_, err := bundle.Delete(t.Context(), b.Bundles, b.ID(), progress)
	require.NoError(t, err)
	require.Equal(t, []string{"ConfigMap", "Deployment", hook.GetKind(), hook.GetKind(), "Deployment", "ConfigMap"}, order)
}

func TestAnAggregatedRoleIsDeletedBeforeItsParts(t *testing.T) {
	needControllers(t)
	b := newBackend(t)
	role := func(name, rest string) ensure.Object {
		return contract.Parse(t, fmt.Sprintf("{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: %s-%s, labels: {%[1]s: %[2]s}}, %s}", b.Namespace, name, rest))
	}
	whole := role("whole", "aggregationRule: {clusterRoleSelectors: [{matchLabels: {"+b.Namespace+": part}}]}")
	b.Install(t, contract.Objects{role("part", "rules: [{apiGroups: [a], resources: [b], verbs: [get]}]"), whole}, contract.Summary(2, 0, 0, 0))
	until(t, func() bool { return len(contract.Read(t, b.Client.RbacV1().ClusterRoles(), whole.GetName()).Rules) > 0 })
	var order []string
	_, err := bundle.Delete(t.Context(), b.Bundles, b.ID(), bundle.Concurrency(1), bundle.Progress(func(c bundle.Change) { order = append(order, c.Name) }))
	require.NoError(t, err)
	require.Equal(t, []string{b.Namespace + "-whole", b.Namespace + "-part"}, order)
}

func TestAnUnrelatedAggregatedAPIThatIsDownHasNoEffect(t *testing.T) {
	installGadgets(t)
	b := newBackend(t)
	down := contract.Parse(t, `{apiVersion: apiregistration.k8s.io/v1, kind: APIService, metadata: {name: v1.down.example.com},
		spec: {group: down.example.com, version: v1, groupPriorityMinimum: 1, versionPriority: 1, service: {namespace: none, name: none}}}`)
	services := ensure.Dynamic(resourceFor(t, b.Dynamic, down, ""))
	contract.Must(t, services, down, ensure.Created)
	broken := func() bool {
		_, _, err := b.Client.Discovery().ServerGroupsAndResources()
		return err != nil
	}
	defer func() {
		require.NoError(t, ensure.Delete(t.Context(), services, down.GetName()))
		until(t, func() bool { return !broken() })
	}()
	until(t, broken)
	b.Install(t, contract.Objects{contract.Parse(t, gadget), contract.ConfigMap("a")}, contract.Summary(2, 0, 0, 0))
	b.Install(t, contract.Objects{contract.ConfigMap("a")}, contract.Summary(0, 0, 1, 1), bundle.Prune())
}

func TestAVersionThatIsNotServedIsRefusedBeforeAnyWrite(t *testing.T) {
	b := newBackend(t)
	old := contract.Parse(t, "{apiVersion: extensions/v1beta1, kind: Ingress, metadata: {name: a}}")
	_, _, err := bundle.Ensure(t.Context(), b.Bundles, b.ID(), contract.Objects{contract.ConfigMap("a"), old})
	require.True(t, meta.IsNoMatchError(err), err)
	require.Zero(t, b.TakeWrites())
}

func TestAMemberIsFoundAfterItsRecordedVersionIsRetired(t *testing.T) {
	b := newBackend(t)
	crd := b.MiceCRD(t, "v1", "v2")
	crds := ensure.Dynamic(resourceFor(t, b.Dynamic, crd, ""))
	contract.Must(t, crds, crd, ensure.Created, ensure.WaitReady())
	resourceFor(t, b.Dynamic, b.Mouse(t, "v2", "m"), b.Namespace)
	b.Install(t, contract.Objects{b.Mouse(t, "v2", "m")}, contract.Summary(1, 0, 0, 0))
	contract.Must(t, crds, b.MiceCRD(t, "v1"), ensure.Updated)
	until(t, func() bool {
		_, err := b.Client.Discovery().ServerResourcesForGroupVersion(b.Namespace + ".example.com/v2")
		return err != nil
	})
	require.Equal(t, []string{"Mouse m"}, b.Members(t))
}

func TestConnectKeepsTheCallersRateLimitOnly(t *testing.T) {
	b := newBackend(t)
	limiter := &countingLimiter{RateLimiter: flowcontrol.NewFakeAlwaysRateLimiter()}
	config := rest.CopyConfig(plane.Config)
	config.RateLimiter = limiter
	b.Bundles = connect(t, config)
	b.Install(t, contract.Objects{contract.ConfigMap("a")}, contract.Summary(1, 0, 0, 0))
	require.EqualValues(t, 9, limiter.waits.Load())
}

type countingLimiter struct {
	flowcontrol.RateLimiter
	waits atomic.Int32
}

func (l *countingLimiter) Wait(context.Context) error {
	l.waits.Add(1)
	return nil
}

func TestTwoProcessesEnsuringOneBundleConverge(t *testing.T) {
	for range 10 {
		b := newBackend(t)
		for _, objects := range []contract.Objects{firstRelease(b), secondRelease(b)} {
			var processes sync.WaitGroup
			for range 2 {
				processes.Go(func() {
					_, _, err := bundle.Ensure(t.Context(), connect(t, plane.Config), b.ID(), objects, bundle.Prune())
					assert.NoError(t, err)
				})
			}
			processes.Wait()
			requireExactly(t, b, objects)
		}
		var processes sync.WaitGroup
		for _, objects := range []contract.Objects{firstRelease(b), secondRelease(b)} {
			processes.Go(func() {
				_, _, err := bundle.Ensure(t.Context(), connect(t, plane.Config), b.ID(), objects, bundle.Prune())
				assert.NoError(t, err)
			})
		}
		processes.Wait()
		_, err := bundle.Delete(t.Context(), b.Bundles, b.ID())
		require.NoError(t, err)
		require.Equal(t, []string{"Namespace " + b.Namespace + "-extra"}, labelled(t, b))
	}
}
