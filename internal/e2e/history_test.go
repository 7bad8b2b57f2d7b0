package e2e_test

import (
	"cmp"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubekeep/kubekeep/ensure"
	"github.com/kubekeep/kubekeep/ensure/bundle"
	"github.com/kubekeep/kubekeep/internal/test/contract"
)

// Each case ensures a body, lets someone edit the object, and ensures another body.
func TestAnObjectWithAHistoryEndsAsAFreshOneWould(t *testing.T) {
	policy := func(spec string) string {
		return "{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {name: a}, spec: {podSelector: {}, " + spec + "}}"
	}
	const (
		fromField = "env: [{name: A, valueFrom: {fieldRef: {fieldPath: metadata.name}}}]"
		http80    = "ports: [{name: http, port: 80}]"
	)
	for name, test := range map[string]struct{ first, edit, second, field, want, changed string }{
		"a dropped serviceAccountName": {
			first: deployment("serviceAccountName: app", ""), second: deployment("", ""), field: podSpec + "serviceAccountName",
		},
		"a blank serviceAccountName": {
			first: deployment("serviceAccountName: app", ""), second: deployment("serviceAccountName: ''", ""), field: podSpec + "serviceAccount",
		},
		"a changed serviceAccount alias": {
			first: deployment("serviceAccount: one", ""), second: deployment("serviceAccount: two", ""), field: podSpec + "serviceAccountName", want: `"two"`,
		},
		"someone else's serviceAccountName": {
			first: deployment("", ""), edit: "{op: add, path: /spec/template/spec/serviceAccountName, value: theirs}",
			second: deployment("", "image: 'a:2'"), field: podSpec + "serviceAccountName", want: `"theirs"`,
		},
		"an image that is no longer latest": {
			first: deployment("", "image: a"), second: deployment("", ""), field: firstContainer + "imagePullPolicy", want: `"IfNotPresent"`,
		},
		"someone else's pull policy": {
			first: deployment("", ""), edit: "{op: add, path: " + containerPath + "/imagePullPolicy, value: Never}",
			second: deployment("", "image: a"), field: firstContainer + "imagePullPolicy", want: `"Never"`,
		},
		"new egress rules": {
			first: policy(""), second: policy("egress: [{}]"), field: "spec.policyTypes", want: `["Ingress","Egress"]`,
		},
		"a dropped ipFamilyPolicy": {
			first: service("ipFamilyPolicy: PreferDualStack, " + http80), second: service(http80), field: "spec.ipFamilyPolicy", want: `"SingleStack"`,
		},
		"a headless Service that becomes an ExternalName": {
			first: service("clusterIP: None"), second: service("type: ExternalName, externalName: example.com"), field: "spec.internalTrafficPolicy",
		},
		"a headless Service that gains a selector": {
			first: service("clusterIP: None"), second: service("clusterIP: None, selector: {a: b}"), field: "spec.ipFamilies", want: `["IPv4"]`,
		},
		"a zero that someone changed": {
			first: deployment("hostNetwork: false", ""), edit: "{op: add, path: /spec/template/spec/hostNetwork, value: true}", field: podSpec + "hostNetwork",
		},
		"an empty value that someone changed": {
			first: deployment("", "env: [{name: A, value: ''}]"), edit: "{op: add, path: " + containerPath + "/env/0/value, value: x}", field: firstContainer + "env", want: `[{"name":"A"}]`,
		},
		"someone's value beside our valueFrom": {
			first: deployment("", ""), edit: "{op: add, path: " + containerPath + "/env, value: [{name: A, value: x}, {name: B, value: stays}]}",
			second: deployment("", fromField), field: firstContainer + "env[name=B].value", want: `"stays"`, changed: podSpec + "containers[name=a].env[name=A].value",
		},
		"someone's port with our name": {
			first: service(http80), edit: "{op: replace, path: /spec/ports/0/port, value: 81}; {op: add, path: /spec/ports/-, value: {name: theirs, port: 90}}",
			field: "spec.ports", want: `[{"name":"theirs","port":90,"protocol":"TCP","targetPort":90},{"name":"http","port":80,"protocol":"TCP","targetPort":80}]`,
		},
		"someone's volume source": {
			first: deployment("volumes: [{name: v, emptyDir: {}}]", ""), edit: "{op: replace, path: /spec/template/spec/volumes/0, value: {name: v, secret: {secretName: s}}}",
			field: podSpec + "volumes", want: `[{"emptyDir":{},"name":"v"}]`,
		},
		"someone's probe handler": {
			first: deployment("", "livenessProbe: {tcpSocket: {port: 80}}"), edit: "{op: replace, path: " + containerPath + "/livenessProbe, value: {httpGet: {port: 80}, periodSeconds: 7}}",
			field: firstContainer + "livenessProbe.periodSeconds", want: "7",
		},
		"someone's limit below our request": {
			first: deployment("", ""), edit: "{op: add, path: " + containerPath + "/resources, value: {limits: {cpu: '1', memory: 1Gi}}}",
			second: deployment("", "resources: {requests: {cpu: 2}}"), field: firstContainer + "resources.limits", want: `{"memory":"1Gi"}`,
		},
		"someone's mount of a dropped volume": {
			first: deployment("volumes: [{name: v, emptyDir: {}}]", ""), edit: "{op: add, path: " + containerPath + "/volumeMounts, value: [{name: v, mountPath: /v}]}",
			second: deployment("", ""), field: firstContainer + "volumeMounts",
		},
		"someone's rollingUpdate beside our Recreate": {
			first: deployment("", ""), edit: "{op: replace, path: /spec/strategy/rollingUpdate/maxSurge, value: 3}",
			second: workload("Deployment", "strategy: {type: Recreate}", "", ""), field: "spec.strategy", want: `{"type":"Recreate"}`,
		},
		"an emptied struct": {
			first: deployment("", "securityContext: {runAsUser: 1}"), second: deployment("", "securityContext: {}"), field: firstContainer + "securityContext", want: "{}",
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := newSubject(t)
			s.ensure(test.first, ensure.Created)
			if test.edit != "" {
				s.edit(test.edit)
			}
			result := s.ensure(cmp.Or(test.second, test.first), ensure.Updated)
			require.Equal(t, test.want, s.value(test.field))
			if test.changed != "" {
				require.Contains(t, result.Changed, test.changed)
			}
		})
	}
}

func TestABodyThatIsInvalidInItselfRemovesNoLeftover(t *testing.T) {
	s := newSubject(t)
	s.ensure(deployment("", ""), ensure.Created)
	s.edit("{op: add, path: " + containerPath + "/env, value: [{name: A, value: x}]}")
	before := s.live()
	_, err := s.try(deployment("dnsPolicy: Wrong", "env: [{name: A, valueFrom: {fieldRef: {fieldPath: metadata.name}}}]"))
	require.ErrorContains(t, err, "dnsPolicy")
	require.Equal(t, before, s.live())
}

// A plain apply may get past such a body, by storing null in place of the struct.
func TestAStructThatMayNotBeEmptyIsRefusedAsOnACreate(t *testing.T) {
	s := newSubject(t)
	emptied := deployment("", "env: [{name: A, valueFrom: {}}]")
	obj := s.parse(emptied)
	_, err := s.client.Create(t.Context(), obj, metav1.CreateOptions{})
	require.ErrorContains(t, err, "env[0].valueFrom")
	s.ensure(deployment("", "env: [{name: A, valueFrom: {secretKeyRef: {name: s, key: k}}}]"), ensure.Created)
	before := s.live()
	_, err = s.try(emptied)
	require.ErrorContains(t, err, "env[0].valueFrom")
	require.Equal(t, before, s.live())
}

func TestAServiceThatIsNoLongerHeadless(t *testing.T) {
	s := newSubject(t)
	s.ensure(service("clusterIP: None, ports: [{port: 80}]"), ensure.Created)
	_, err := s.try(service("ports: [{port: 80}]"))
	require.ErrorContains(t, err, "spec.clusterIP: Invalid value: \"\": field is immutable")
	s.ensure(service("ports: [{port: 80}]"), ensure.Recreated, ensure.RecreateIfImmutable())
	require.NotEqual(t, `"None"`, s.value("spec.clusterIP"))
}

func TestWhatTheClusterFillsInNeedsNoWrite(t *testing.T) {
	hook := func(caBundle string) string {
		return `{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingWebhookConfiguration, metadata: {name: NS}, webhooks: [{name: a.example.com,
			sideEffects: None, admissionReviewVersions: [v1], clientConfig: {url: '` + deadURL + `', caBundle: ` + caBundle + `}}]}`
	}
	const inject = "{op: add, path: /webhooks/0/clientConfig/caBundle, value: Y2E=}"
	for name, test := range map[string]struct{ body, edit string }{
		"a bound claim": {
			"{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: a}, spec: {volumeName: '', accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}",
			"{op: add, path: /spec/volumeName, value: v}",
		},
		"a Service":              {body: service("type: '', ports: [{port: 80, protocol: '', targetPort: 0}]")},
		"a NodePort":             {body: service("type: NodePort, externalTrafficPolicy: '', ports: [{port: 80, nodePort: 0}]")},
		"a Secret":               {body: "{apiVersion: v1, kind: Secret, metadata: {name: a}, type: ''}"},
		"a blank caBundle":       {hook("''"), inject},
		"a placeholder caBundle": {hook("Cg=="), inject},
		"a pod template": {body: workload("Deployment", "strategy: {type: ''}", "dnsPolicy: '', restartPolicy: ''",
			"imagePullPolicy: '', ports: [{containerPort: 80, protocol: ''}], readinessProbe: {periodSeconds: 0, httpGet: {port: 80, path: '', scheme: ''}}")},
		"a claim template with a kind": {body: workload("StatefulSet", `podManagementPolicy: '', volumeClaimTemplates: [{apiVersion: v1, kind: PersistentVolumeClaim,
			metadata: {name: d}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}]`, "", "")},
		"empty policy lists": {body: "{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {name: a}, spec: {podSelector: {}, egress: [], policyTypes: []}}"},
		"an autoscaler": {body: `{apiVersion: autoscaling/v2, kind: HorizontalPodAutoscaler, metadata: {name: a},
			spec: {maxReplicas: 2, metrics: [], scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: a}}}`},
	} {
		t.Run(name, func(t *testing.T) {
			s := newSubject(t)
			s.ensure(test.body, ensure.Created)
			if test.edit != "" {
				s.edit(test.edit)
			}
			s.quiet(test.body)

			// A bundle reads protobuf, in which the object may look different.
			b := newSubject(t)
			objects := contract.Objects{b.parse(test.body)}
			b.Install(t, objects, contract.Summary(1, 0, 0, 0))
			b.Bundles = connect(t, plane.Through(func(r *http.Request, next http.RoundTripper) (*http.Response, error) {
				assert.Equal(t, http.MethodGet, r.Method)
				return next.RoundTrip(r)
			}))
			b.Install(t, objects, contract.Summary(0, 0, 1, 0))
		})
	}
}

func TestACloudsExpressionInANamespaceSelectorStays(t *testing.T) {
	hook := func(timeout int, selector string) string {
		return fmt.Sprintf(`{apiVersion: admissionregistration.k8s.io/v1, kind: MutatingWebhookConfiguration, metadata: {name: NS}, webhooks: [{name: a.example.com,
			sideEffects: None, admissionReviewVersions: [v1], clientConfig: {url: '%s'}, timeoutSeconds: %d, namespaceSelector: %s}]}`, deadURL, timeout, selector)
	}
	const (
		field  = "webhooks[0].namespaceSelector"
		path   = "/webhooks/0/namespaceSelector/matchExpressions"
		clouds = `{"key":"control-plane","operator":"DoesNotExist"}`
		ours   = "{matchExpressions: [{key: name, operator: NotIn, values: [kube-system]}]}"
	)
	for first, add := range map[string]string{"{}": "{op: add, path: " + path + ", value: [" + clouds + "]}", ours: "{op: add, path: " + path + "/0, value: " + clouds + "}"} {
		s := newSubject(t)
		s.ensure(hook(1, first), ensure.Created)
		s.edit(add)
		s.quiet(hook(1, first))
		require.Equal(t, []string{"webhooks[name=a.example.com].timeoutSeconds"}, s.ensure(hook(2, first), ensure.Updated).Changed)
		s.ensure(hook(2, ours), map[bool]ensure.Action{true: ensure.Unchanged, false: ensure.Updated}[first == ours])
		s.ensure(hook(2, "{matchLabels: {a: b}}"), ensure.Updated)
		require.Equal(t, `{"matchExpressions":[`+clouds+`],"matchLabels":{"a":"b"}}`, s.value(field), "ours goes")

		s.edit("{op: add, path: " + path + "/-, value: {key: k, operator: Exists}}")
		s.ensure(hook(2, "{matchLabels: {a: b}}"), ensure.Updated)
		require.Equal(t, "["+clouds+"]", s.value(field+".matchExpressions"), "any other is drift")
	}
}

func TestAJobExportedByKubectlIsCreated(t *testing.T) {
	s := newSubject(t)
	exported, err := s.ensure(job("", "a:1"), ensure.Created).Object.MarshalJSON()
	require.NoError(t, err)
	other := newSubject(t)
	other.ensure(strings.ReplaceAll(string(exported), s.Namespace, other.Namespace), ensure.Created)
}

func TestAKindInTwoVersionsSettles(t *testing.T) {
	b := newBackend(t)
	var objects contract.Objects
	for _, version := range []string{"v1", "v2"} {
		objects = append(objects, contract.Parse(t, fmt.Sprintf(`{apiVersion: autoscaling/%s, kind: HorizontalPodAutoscaler, metadata: {name: %[1]s},
			spec: {maxReplicas: 3, scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: a}}}`, version)))
	}
	b.Replica().Install(t, objects, contract.Summary(2, 0, 0, 0))
	b.Install(t, objects, contract.Summary(0, 0, 2, 0), bundle.Prune())
	require.Zero(t, b.TakeWrites())
}
