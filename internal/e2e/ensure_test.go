package e2e_test

import (
	"testing"

	"github.com/stretchr/testify/require"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apiextensions "k8s.io/apiextensions-apiserver/pkg/client/clientset/clientset"
	apiextensionsfake "k8s.io/apiextensions-apiserver/pkg/client/clientset/clientset/fake"
	apiextensionsscheme "k8s.io/apiextensions-apiserver/pkg/client/clientset/clientset/scheme"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"

	"github.com/kubekeep/kubekeep/ensure"
	"github.com/kubekeep/kubekeep/ensure/bundle"
	"github.com/kubekeep/kubekeep/ensure/ensuretest"
	"github.com/kubekeep/kubekeep/internal/object"
	"github.com/kubekeep/kubekeep/internal/test/contract"
)

func TestContract(t *testing.T) {
	contract.Basic(t, func(t *testing.T) ensure.ListClient[*corev1.ConfigMap, *corev1.ConfigMapList] {
		b := newBackend(t)
		return b.Client.CoreV1().ConfigMaps(b.Namespace)
	})
	contract.Run(t, newBackend, contract.Meaning(), contract.Options(), contract.Races(), contract.Waits(), contract.TakeOvers(), contract.Server())
}

// The engine's create rests on this, which Kubernetes does not document.
func TestApplyWithVersionOneCreatesButNeverUpdates(t *testing.T) {
	b := newBackend(t)
	patch := []byte(`{"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "a", "resourceVersion": "1"}}`)
	_, err := b.ConfigMaps().Patch(t.Context(), "a", types.ApplyPatchType, patch, metav1.PatchOptions{FieldManager: "m"})
	require.NoError(t, err)
	_, err = b.ConfigMaps().Patch(t.Context(), "a", types.ApplyPatchType, patch, metav1.PatchOptions{FieldManager: "m"})
	require.True(t, apierrors.IsConflict(err), err)
}

const gadgetCRD = `
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: gadgets.e2e.example.com}
spec:
  group: e2e.example.com
  names: {kind: Gadget, plural: gadgets, shortNames: []}
  scope: Namespaced
  preserveUnknownFields: false
  versions:
  - name: v1
    served: true
    storage: true
    deprecated: false
    subresources: {status: {}}
    schema:
      openAPIV3Schema:
        type: object
        description: ""
        properties:
          status: {type: object, x-kubernetes-preserve-unknown-fields: true}
          spec:
            type: object
            properties:
              size: {type: integer, default: 1, nullable: false}
              ratio: {type: number}
              note: {type: string, nullable: true}
              tags: {type: array, items: {type: string}, x-kubernetes-list-type: set}
              settings: {type: object, additionalProperties: {type: string}}
              selector: {type: object, additionalProperties: {type: string}, x-kubernetes-map-type: atomic}
              free: {type: object, x-kubernetes-preserve-unknown-fields: true}
              steps:
                type: array
                items: {type: object, properties: {run: {type: string}, shell: {type: string, default: sh},
                  at: {type: object, properties: {path: {type: string}, match: {type: string, default: prefix}}}}}
              parts:
                type: array
                x-kubernetes-list-type: map
                x-kubernetes-list-map-keys: [name, side]
                items:
                  type: object
                  required: [name]
                  properties: {name: {type: string}, side: {type: string, default: left}, count: {type: integer}}
`

const gadget = `
apiVersion: e2e.example.com/v1
kind: Gadget
metadata: {name: g, labels: {app: g}}
spec:
  ratio: 2.0
  note: null
  tags: [a, b, c]
  settings: {x: "1", z: "2"}
  selector: {k: v}
  free: {deep: {list: [1, 2.5, {a: b}], empty: {}}}
  steps: [{run: one, at: {path: /}}, {run: two, shell: bash}]
  parts: [{name: arm, count: 1}, {name: arm, side: right}, {name: leg}]
`

func installGadgets(t *testing.T) {
	t.Helper()
	crd := contract.Parse(t, gadgetCRD)
	_, _, err := ensure.Ensure(t.Context(), ensure.Dynamic(resourceFor(t, dynamic.NewForConfigOrDie(plane.Config), crd, "")), "test", crd, ensure.WaitReady())
	require.NoError(t, err)
}

func TestNoSecondWrite(t *testing.T) {
	installGadgets(t)
	const pod = `
    metadata: {labels: {app: a}, annotations: {}, creationTimestamp: null}
    spec:
      hostNetwork: false
      imagePullSecrets: []
      tolerations: []
      nodeSelector: {}
      securityContext: {}
      containers:
      - name: a
        image: a:1
        args: []
        env: [{name: EMPTY, value: ""}]
        ports: [{containerPort: 53}, {containerPort: 53, protocol: UDP}]
        resources: {requests: {cpu: 0.5, memory: 1024Mi}, limits: {cpu: 1.2}}
      - {name: b, image: b:1, resources: {limits: {cpu: 1000m, memory: 1073741824}}}
`
	for name, text := range map[string]string{
		"quantities and zeros": "apiVersion: apps/v1\nkind: Deployment\nmetadata: {name: a}\nspec:\n  selector: {matchLabels: {app: a}}\n  template:" + pod,
		"claim templates": "apiVersion: apps/v1\nkind: StatefulSet\nmetadata: {name: a}\nspec:\n  selector: {matchLabels: {app: a}}\n" +
			"  volumeClaimTemplates: [{metadata: {name: d}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1024Mi}}}}]\n  template:" + pod,
		"no subjects":       "{apiVersion: rbac.authorization.k8s.io/v1, kind: RoleBinding, metadata: {name: a}, subjects: [], roleRef: {kind: Role, name: a}}",
		"a defaulted group": "{apiVersion: rbac.authorization.k8s.io/v1, kind: RoleBinding, metadata: {name: a}, subjects: [{kind: User, name: u}], roleRef: {kind: Role, name: a}}",
		"no targetPort":     "{apiVersion: v1, kind: Service, metadata: {name: a}, spec: {selector: {app: a}, ports: [{port: 80}]}}",
		"an empty selector": "{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {name: a}, spec: {podSelector: {}, ingress: [{}]}}",
		"wrapped base64":    `{apiVersion: v1, kind: Secret, metadata: {name: a}, data: {k: "aGVs\nbG8=\n"}, stringData: {s: t}}`,
		"nothing at all":    "{apiVersion: v1, kind: Secret, metadata: {name: a}}",
		"a stray namespace": "{apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, metadata: {name: e2e, namespace: x}, value: 0, globalDefault: false}",
		"left to default":   "{apiVersion: v1, kind: Service, metadata: {name: a}, spec: {clusterIP: '', sessionAffinity: '', ports: [{port: 80}]}}",
		"completed limits":  "{apiVersion: v1, kind: LimitRange, metadata: {name: a}, spec: {limits: [{type: Container, max: {cpu: 2, memory: 1Gi}, default: {memory: 1Mi}}]}}",
		"a custom resource": gadget,
	} {
		t.Run(name, func(t *testing.T) {
			config, seen := recorded()
			obj := contract.Parse(t, text)
			c := ensure.Dynamic(resourceFor(t, dynamic.NewForConfigOrDie(config), obj, newNamespace(t)))
			contract.Must(t, c, obj, ensure.Created)
			seen.take()
			contract.Must(t, c, obj, ensure.Unchanged)
			reads, writes := seen.take()
			require.Len(t, reads, 1)
			require.Empty(t, writes)
		})
	}
	t.Run("a CRD with zeros", func(t *testing.T) {
		config, seen := recorded()
		crd := contract.Parse(t, gadgetCRD)
		_, _, err := ensure.Ensure(t.Context(), ensure.Dynamic(resourceFor(t, dynamic.NewForConfigOrDie(config), crd, "")), "test", crd)
		require.NoError(t, err)
		_, writes := seen.take()
		require.Empty(t, writes)
	})
}

func TestAMisspeltFieldIsRefused(t *testing.T) {
	installGadgets(t)
	b := newBackend(t)
	for _, text := range []string{
		"{apiVersion: v1, kind: ConfigMap, metadata: {name: a}, tpyo: {k: v}}",
		"{apiVersion: v1, kind: Service, metadata: {name: a}, spec: {ports: [{port: 80, tpyo: 1}]}}",
		"{apiVersion: rbac.authorization.k8s.io/v1, kind: Role, metadata: {name: a}, rules: [{apiGroups: [a], resources: [a], verbs: [get], tpyo: [x]}]}",
		"{apiVersion: e2e.example.com/v1, kind: Gadget, metadata: {name: a}, spec: {tpyo: 1}}",
		"{apiVersion: e2e.example.com/v1, kind: Gadget, metadata: {name: a}, spec: {steps: [{tpyo: 1}]}}",
		"{apiVersion: e2e.example.com/v1, kind: Gadget, metadata: {name: a, tpyo: 1}}",
	} {
		obj := contract.Parse(t, text)
		for _, opts := range [][]ensure.Option{nil, {ensure.CreateOnly()}} {
			_, _, err := ensure.Ensure(t.Context(), ensure.Dynamic(resourceFor(t, b.Dynamic, obj, b.Namespace)), "test", obj, opts...)
			require.ErrorContains(t, err, "tpyo", text)
		}
		_, _, err := bundle.Ensure(t.Context(), b.Bundles, b.ID(), contract.Objects{contract.ConfigMap("good"), obj})
		require.ErrorContains(t, err, "tpyo", text)
		require.Zero(t, b.TakeWrites())
	}
}

func TestGoZeroesThatMeanSomethingAreSent(t *testing.T) {
	b := newBackend(t)
	d := contract.Deployment("web")
	d.Spec.Replicas = new(int32(0))
	live := contract.Must(t, b.Deployments(), d, ensure.Created).Object
	require.Zero(t, *live.Spec.Replicas)
	require.NotNil(t, live.Spec.Template.Spec.Volumes[0].EmptyDir)

	policies := contract.Watch(b.Client.NetworkingV1().NetworkPolicies(b.Namespace))
	allowAll := &networkingv1.NetworkPolicy{Name: "a", Spec: networkingv1.NetworkPolicySpec{
		Ingress: []networkingv1.NetworkPolicyIngressRule{{}},
	}}
	contract.Must(t, policies, allowAll, ensure.Created)
	require.Len(t, contract.Quiet(t, policies, allowAll).Spec.Ingress, 1)
	contract.Edit(t, policies, "a", func(p *networkingv1.NetworkPolicy) { p.Spec.PodSelector.MatchLabels = map[string]string{"k": "v"} })
	require.Empty(t, contract.Must(t, policies, allowAll, ensure.Updated).Object.Spec.PodSelector.MatchLabels)
}

func TestAllocatedServiceValuesStay(t *testing.T) {
	b := newBackend(t)
	c := contract.Watch(b.Client.CoreV1().Services(b.Namespace))
	service := &corev1.Service{Name: "web", Spec: corev1.ServiceSpec{
		Type: corev1.ServiceTypeNodePort, Ports: []corev1.ServicePort{{Port: 80}},
	}}
	first := contract.Must(t, c, service, ensure.Created).Object
	contract.Quiet(t, c, service)
	service.Spec.Selector = map[string]string{"app": "web"}
	second := contract.Must(t, c, service, ensure.Updated).Object
	require.Equal(t, first.Spec.ClusterIP, second.Spec.ClusterIP)
	require.Equal(t, first.Spec.Ports, second.Spec.Ports)
}

func TestAnInjectedCABundleIsKept(t *testing.T) {
	b := newBackend(t)
	c := contract.Watch(b.Client.AdmissionregistrationV1().ValidatingWebhookConfigurations())
	hooks := &admissionv1.ValidatingWebhookConfiguration{Name: b.Namespace, Webhooks: []admissionv1.ValidatingWebhook{{
		Name: "a.example.com", SideEffects: new(admissionv1.SideEffectClassNone), AdmissionReviewVersions: []string{"v1"},
		ClientConfig: admissionv1.WebhookClientConfig{Service: &admissionv1.ServiceReference{Namespace: b.Namespace, Name: "a"}},
	}}}
	contract.Must(t, c, hooks, ensure.Created)
	contract.Edit(t, c, hooks.Name, func(w *admissionv1.ValidatingWebhookConfiguration) {
		w.Webhooks[0].ClientConfig.CABundle = []byte("ca")
	})
	require.Equal(t, "ca", string(contract.Quiet(t, c, hooks).Webhooks[0].ClientConfig.CABundle))
}

func TestAggregatedRulesAreTheControllers(t *testing.T) {
	b := newBackend(t)
	c := contract.Watch(b.Client.RbacV1().ClusterRoles())
	role := &rbacv1.ClusterRole{Name: b.Namespace, Rules: []rbacv1.PolicyRule{}, AggregationRule: &rbacv1.AggregationRule{
		ClusterRoleSelectors: []metav1.LabelSelector{{MatchLabels: map[string]string{"rbac.authorization.k8s.io/aggregate-to-view": "true"}}},
	}}
	needControllers(t)
	contract.Must(t, c, role, ensure.Created, ensure.ReadyWhen(func(r *rbacv1.ClusterRole) (bool, error) { return len(r.Rules) > 0, nil }))
	require.NotEmpty(t, contract.Quiet(t, c, role).Rules)
}

func TestLeavingTheDefaultStrategy(t *testing.T) {
	b := newBackend(t)
	d := contract.Deployment("web")
	first := contract.Must(t, b.Deployments(), d, ensure.Created).Object
	d.Spec.Strategy.Type = appsv1.RecreateDeploymentStrategyType
	contract.Must(t, b.Deployments(), d, ensure.Updated, ensure.DryRun())
	require.Equal(t, first.ResourceVersion, contract.Read(t, b.Deployments(), "web").ResourceVersion)
	require.Equal(t, d.Spec.Strategy, contract.Must(t, b.Deployments(), d, ensure.Updated).Object.Spec.Strategy)
	contract.Quiet(t, b.Deployments(), d)

	sets := b.Client.AppsV1().StatefulSets(b.Namespace)
	set := &appsv1.StatefulSet{ObjectMeta: d.ObjectMeta, Spec: appsv1.StatefulSetSpec{Selector: d.Spec.Selector, Template: d.Spec.Template}}
	contract.Must(t, sets, set, ensure.Created)
	set.Spec.UpdateStrategy.Type = appsv1.OnDeleteStatefulSetStrategyType
	contract.Must(t, sets, set, ensure.Updated)
	set.Spec.ServiceName = "other"
	contract.Must(t, sets, set, ensure.Recreated, ensure.RecreateIfImmutable())
}

func TestRecreateSparesAServiceWithADuplicatePort(t *testing.T) {
	b := newBackend(t)
	c := b.Client.CoreV1().Services(b.Namespace)
	service := &corev1.Service{Name: "web", Spec: corev1.ServiceSpec{Ports: []corev1.ServicePort{{Name: "a", Port: 80}}}}
	uid := contract.Must(t, c, service, ensure.Created).Object.UID
	service.Spec.ClusterIP = corev1.ClusterIPNone
	service.Spec.Ports = append(service.Spec.Ports, corev1.ServicePort{Name: "a", Port: 81})
	_, _, err := ensure.Ensure(t.Context(), c, contract.Owner, service, ensure.RecreateIfImmutable())
	require.ErrorContains(t, err, "Duplicate value")
	require.Equal(t, uid, contract.Read(t, c, "web").UID)
	service.Spec.Ports[1].Name = "b"
	contract.Must(t, c, service, ensure.Recreated, ensure.RecreateIfImmutable())
}

// The apiextensions clientset stands for any that is generated for a CRD.
func TestGeneratedClientsNeedNoScheme(t *testing.T) {
	upgraded := apiextensionsfake.NewClientset()
	ensuretest.Install(upgraded, apiextensionsscheme.Scheme)
	for name, clientset := range map[string]apiextensions.Interface{
		"real": apiextensions.NewForConfigOrDie(plane.Config), "upgraded": upgraded,
		"simple fake": apiextensionsfake.NewSimpleClientset(), "fake": apiextensionsfake.NewClientset(),
	} {
		t.Run(name, func(t *testing.T) {
			c := contract.Watch(clientset.ApiextensionsV1().CustomResourceDefinitions())
			crd, err := object.As[*apiextensionsv1.CustomResourceDefinition](contract.Parse(t, gadgetCRD), apiextensionsv1.SchemeGroupVersion.WithKind(""))
			require.NoError(t, err)
			crd.TypeMeta = metav1.TypeMeta{}
			crd.Name = "gadgets.generated.example.com"
			crd.Spec.Group = "generated.example.com"
			contract.Must(t, c.Client, crd, ensure.Created)
			contract.Must(t, c.Client, crd, ensure.Unchanged)
			crd.Spec.Names.Categories = []string{"all"}
			contract.Must(t, c.Client, crd, ensure.Updated)
			require.NoError(t, ensure.Delete(t.Context(), c.Client, crd.Name, ensure.WaitGone()))
		})
	}
}

func TestDeletePropagation(t *testing.T) {
	needControllers(t)
	b := newBackend(t)
	c := b.ConfigMaps()
	parent := contract.Must(t, c, contract.ConfigMap("parent"), ensure.Created).Object
	contract.Must(t, c, contract.ConfigMap("child"), ensure.Created, ensure.ControlledBy(parent))
	require.NoError(t, ensure.Delete(t.Context(), c, "parent", ensure.Propagation(metav1.DeletePropagationOrphan), ensure.WaitGone()))
	require.Empty(t, contract.Read(t, c, "child").OwnerReferences)
}

func TestUnstructuredCustomResourceWaits(t *testing.T) {
	installGadgets(t)
	b := newBackend(t)
	obj := contract.Parse(t, gadget)
	c := contract.Watch(ensure.Dynamic(resourceFor(t, b.Dynamic, obj, b.Namespace)))
	obj.SetNamespace(b.Namespace)
	done := contract.StartEnsure(t, c, obj, ensure.ReadyWhen(func(u *unstructured.Unstructured) (bool, error) { return u.Object["status"] != nil, nil }))
	require.NoError(t, b.MarkReady(obj))
	require.NoError(t, <-done)
}
