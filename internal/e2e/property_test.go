package e2e_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"net/http/httptest"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/util/cert"
	"sigs.k8s.io/controller-runtime/pkg/webhook"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"github.com/kubekeep/kubekeep/ensure"
	"github.com/kubekeep/kubekeep/internal/object"
	"github.com/kubekeep/kubekeep/internal/remote"
	"github.com/kubekeep/kubekeep/internal/test/contract"
	"github.com/kubekeep/kubekeep/internal/tree"
)

var propertySubjects = map[string]string{
	"Gadget": gadget,
	"Deployment": `
apiVersion: apps/v1
kind: Deployment
metadata: {name: a, labels: {a: b, c: d}, annotations: {e: f}}
spec:
  replicas: 2
  selector: {matchLabels: {app: a}}
  template:
    metadata: {labels: {app: a}}
    spec:
      nodeSelector: {disk: ssd}
      hostPID: false
      tolerations: [{key: a, operator: Exists}, {key: b, value: c}]
      volumes: [{name: v, emptyDir: {}}, {name: w, configMap: {name: c, items: [{key: k, path: p}]}}]
      containers:
      - name: a
        image: a:1
        args: [one, two]
        command: []
        env: [{name: A, value: a}, {name: B, value: ""}, {name: C, valueFrom: {secretKeyRef: {name: s, key: k}}}]
        ports: [{containerPort: 53}, {containerPort: 53, protocol: UDP}, {containerPort: 80}]
        resources: {requests: {cpu: 0.5}}
        volumeMounts: [{name: v, mountPath: /v, readOnly: false}]
      - {name: b, image: b:1, resources: {}}
`,
	"Service":       "{apiVersion: v1, kind: Service, metadata: {name: a}, spec: {selector: {a: b, c: d}, ports: [{name: a, port: 80}, {name: b, port: 81, targetPort: web}]}}",
	"Secret":        "{apiVersion: v1, kind: Secret, metadata: {name: a, labels: {a: b}, finalizers: [a.example.com/x, b.example.com/y]}, data: {a: YWFh, b: YmJi, c: ''}}",
	"Role":          "{apiVersion: rbac.authorization.k8s.io/v1, kind: Role, metadata: {name: a}, rules: [{apiGroups: [a], resources: [b, c], verbs: [get], resourceNames: [d]}, {apiGroups: [e], resources: [f], verbs: [list]}]}",
	"NetworkPolicy": "{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {name: a}, spec: {podSelector: {}, egress: [], ingress: [{from: [{podSelector: {matchLabels: {a: b}}}], ports: [{port: 80}]}]}}",
}

// mutate makes one random edit, deletion, addition or reordering in obj.
func mutate(random *rand.Rand, obj *unstructured.Unstructured) {
	var edits []func()
	var visit func(v any, set func(any))
	visit = func(v any, set func(any)) {
		word := fmt.Sprintf("w%03d", random.IntN(4))
		switch v := v.(type) {
		case map[string]any:
			edits = append(edits, func() { v[word] = word }, func() { v["matchLabels"] = map[string]any{word: word} })
			for _, key := range slices.Sorted(maps.Keys(v)) {
				edits = append(edits, func() { delete(v, key) })
				visit(v[key], func(value any) { v[key] = value })
			}
		case []any:
			edits = append(edits, func() { set(append(v, word)) }, func() { slices.Reverse(v) }, func() { set([]any{}) })
			for i := range v {
				edits = append(edits, func() { set(slices.Delete(v, i, i+1)) }, func() {
					twin := tree.Clone(v[i])
					if item := tree.Map(twin); item["name"] != nil && random.IntN(4) > 0 {
						item["name"] = word
					}
					set(slices.Insert(v, random.IntN(len(v)+1), twin))
				})
				visit(v[i], func(value any) { v[i] = value })
			}
		case string:
			edits = append(edits, func() { set(word) }, func() { set("") })
		case int64:
			edits = append(edits, func() { set(v + 1) }, func() { set(int64(0)) })
		case bool:
			edits = append(edits, func() { set(!v) })
		}
	}
	metadata := tree.Map(obj.Object["metadata"])
	for _, parent := range []map[string]any{obj.Object, metadata} {
		for _, key := range []string{"spec", "data", "rules", "labels", "annotations", "finalizers"} {
			if parent[key] != nil {
				visit(parent[key], func(value any) { parent[key] = value })
			}
		}
	}
	if len(edits) > 0 {
		edits[random.IntN(len(edits))]()
	}
}

// hasInvalidEmptyStruct reports whether a create refuses obj for a struct that may not be
// empty. That is no valid body, though an apply gets past it by storing null there.
func hasInvalidEmptyStruct(t *testing.T, server dynamic.ResourceInterface, obj *unstructured.Unstructured) bool {
	_, err := server.Create(t.Context(), obj, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
	return slices.ContainsFunc(remote.Causes(err), func(cause metav1.StatusCause) bool {
		path, found := tree.Resolve(obj.Object, cause.Field)
		value, _ := path.Get(obj.Object)
		return found && tree.Equal(value, map[string]any{})
	})
}

func content(t *testing.T, obj *unstructured.Unstructured) map[string]any {
	observed, err := tree.Observed(obj)
	require.NoError(t, err)
	object.StripBookkeeping(observed)
	return observed
}

func TestUnchangedIsNeverWrong(t *testing.T) {
	installGadgets(t)
	for name, text := range propertySubjects {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			config, seen := recorded()
			original := contract.Parse(t, text)
			namespace := newNamespace(t)
			c := ensure.Dynamic(resourceFor(t, dynamic.NewForConfigOrDie(config), original, namespace))
			server := resourceFor(t, dynamic.NewForConfigOrDie(plane.Config), original, namespace)
			random := rand.New(rand.NewPCG(7, uint64(len(text))))
			var desired, live *unstructured.Unstructured
			quiet := 0
			repaired := 0
			for round := range 300 {
				if round%15 == 0 {
					desired = original.DeepCopy()
					desired.SetName(fmt.Sprint("a", round))
					live = contract.Must(t, c, desired, ensure.Created).Object
				}
				next := desired.DeepCopy()
				if random.IntN(4) == 0 {
					mutate(random, next)
					if hasInvalidEmptyStruct(t, server, next) {
						continue
					}
				} else {
					edited := live.DeepCopy()
					mutate(random, edited)
					if stored, err := server.Update(t.Context(), edited, metav1.UpdateOptions{FieldManager: "someone-else"}); err == nil {
						live = stored
					}
				}
				// The oracle is the server's own answer to a plain apply.
				want, refusal := server.Apply(t.Context(), next.GetName(), next, metav1.ApplyOptions{
					FieldManager: contract.Owner, Force: true, DryRun: []string{metav1.DryRunAll},
				})
				if refusal != nil {
					continue
				}
				seen.take()
				result, _, err := ensure.Ensure(t.Context(), c, contract.Owner, next)
				require.NoError(t, err, "round %d", round)
				for _, change := range tree.Diff(content(t, want), content(t, result.Object)) {
					// Unlike a plain apply, Ensure has a pull policy follow its image.
					container, isPolicy := strings.CutSuffix(change.Path.String(), ".imagePullPolicy")
					require.True(t, isPolicy && slices.Contains(result.Changed, container+".image"), "round %d: %v", round, change)
				}
				if result.Action == ensure.Unchanged {
					require.Empty(t, tree.Diff(content(t, live), content(t, want)), "round %d", round)
				} else {
					repaired++
				}
				if _, writes := seen.take(); len(writes) == 0 {
					quiet++
				}
				desired = next
				live = result.Object
			}
			require.Greater(t, quiet, 10)
			require.Greater(t, repaired, 10)
		})
	}
}

// A webhook's edit belongs to no manager, so only the values can reveal it.
func TestANodeSelectorKeyAddedByAWebhookIsRepaired(t *testing.T) {
	b := newBackend(t)
	var injecting atomic.Bool
	server := httptest.NewTLSServer(&admission.Webhook{Handler: admission.HandlerFunc(func(_ context.Context, r admission.Request) admission.Response {
		var d appsv1.Deployment
		if json.Unmarshal(r.Object.Raw, &d) != nil || !injecting.Load() {
			return admission.Allowed("")
		}
		return admission.Patched("", webhook.JSONPatchOp{Operation: "add", Path: "/spec/template/spec/nodeSelector/injected", Value: "x"})
	})})
	defer server.Close()
	ca, err := cert.EncodeCertificates(server.Certificate())
	require.NoError(t, err)
	hooks := &admissionv1.MutatingWebhookConfiguration{Name: b.Namespace, Webhooks: []admissionv1.MutatingWebhook{{
		Name: "a.example.com", SideEffects: new(admissionv1.SideEffectClassNone), AdmissionReviewVersions: []string{"v1"},
		ClientConfig:      admissionv1.WebhookClientConfig{URL: &server.URL, CABundle: ca},
		NamespaceSelector: &metav1.LabelSelector{MatchLabels: map[string]string{"kubernetes.io/metadata.name": b.Namespace}},
		Rules: []admissionv1.RuleWithOperations{{
			Operations:  []admissionv1.OperationType{admissionv1.Update},
			APIGroups:   []string{"apps"},
			APIVersions: []string{"v1"},
			Resources:   []string{"deployments"},
		}},
	}}}
	_, unregister, err := ensure.Ensure(t.Context(), b.Client.AdmissionregistrationV1().MutatingWebhookConfigurations(), "test", hooks)
	require.NoError(t, err)
	defer func() { require.NoError(t, unregister()) }()

	d := contract.Deployment("web")
	d.Spec.Template.Spec.NodeSelector = map[string]string{"disk": "ssd"}
	contract.Must(t, b.Deployments(), d, ensure.Created)
	injecting.Store(true)
	eventually(t, func() error {
		if len(contract.Edit(t, b.Deployments(), "web", func(*appsv1.Deployment) {}).Spec.Template.Spec.NodeSelector) == 1 {
			return errors.New("the webhook is not yet called")
		}
		return nil
	})
	injecting.Store(false)
	require.Equal(t, d.Spec.Template.Spec.NodeSelector, contract.Must(t, b.Deployments(), d, ensure.Updated).Object.Spec.Template.Spec.NodeSelector)
}
