package e2e_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/kubekeep/kubekeep/ensure"
)

// tryAs ensures text for a second owner.
func (s *subject) tryAs(owner, text string) error {
	obj := s.parse(text)
	_, _, err := ensure.Ensure(s.t.Context(), s.client, owner, obj)
	return err
}

func TestAnIncompleteBodyRemovesNothingOfAnotherOwner(t *testing.T) {
	for name, bodies := range map[string][2]string{
		"a port with no name": {service("ports: [{name: http, port: 80}, {name: https, port: 443}]"), service("ports: [{port: 9090}]")},
		"a container's name in a partial body": {deployment("", ""), `{apiVersion: apps/v1, kind: Deployment, metadata: {name: a},
			spec: {template: {spec: {initContainers: [{name: a, image: init}], containers: [{name: side, image: s}]}}}}`},
	} {
		t.Run(name, func(t *testing.T) {
			s := newSubject(t)
			s.ensure(bodies[0], ensure.Created)
			before := s.value("spec")
			err := s.tryAs("second", bodies[1])
			require.True(t, apierrors.IsInvalid(err), err)
			require.Equal(t, before, s.value("spec"))
		})
	}
}

func TestAFieldThatGuardsAChangeIsNoLeftover(t *testing.T) {
	s := newSubject(t)
	s.defineSpec(`x-kubernetes-validations: [{rule: '!has(self.protect) || self.size >= oldSelf.size'}],
		properties: {protect: {type: boolean}, size: {type: integer}}`)
	s.ensure(thing("spec: {size: 5}"), ensure.Created)
	s.edit("{op: add, path: /spec/protect, value: true}")
	_, err := s.try(thing("spec: {size: 1}"))
	require.True(t, apierrors.IsInvalid(err), err)
	require.Equal(t, `{"protect":true,"size":5}`, s.value("spec"))
}

func TestALeftoverInAnotherTopLevelField(t *testing.T) {
	const body = "{apiVersion: v1, kind: ConfigMap, metadata: {name: a}, data: {k: v}}"
	s := newSubject(t)
	s.ensure(body, ensure.Created)
	s.edit("{op: remove, path: /data}; {op: add, path: /binaryData, value: {k: YQ==, other: YQ==}}")
	s.ensure(body, ensure.Updated)
	require.Equal(t, `{"other":"YQ=="}`, s.value("binaryData"))
}

func TestASecondOwnerLeavesAServicesFamiliesAlone(t *testing.T) {
	for _, policy := range []string{"", "ipFamilyPolicy: RequireDualStack"} {
		s := newSubject(t)
		s.ensure(service("clusterIP: None, ports: [{port: 80}], "+policy), ensure.Created)
		before := s.value("spec")
		require.NoError(t, s.tryAs("second", "{apiVersion: v1, kind: Service, metadata: {name: a, annotations: {a: b}}}"))
		require.Equal(t, before, s.value("spec"))
	}
}

func TestAServiceStaysHeadlessWhileAnotherOwnerAsks(t *testing.T) {
	s := newSubject(t)
	s.ensure(service("clusterIP: None, ports: [{port: 80}]"), ensure.Created)
	require.NoError(t, s.tryAs("second", service("clusterIP: None")))
	s.ensure(service("ports: [{port: 80}]"), ensure.Updated, ensure.RecreateIfImmutable())
	require.Equal(t, `"None"`, s.value("spec.clusterIP"))
}

func TestAPodsImageChangesInPlace(t *testing.T) {
	const pod = "{apiVersion: v1, kind: Pod, metadata: {name: a}, spec: {containers: [{name: a, image: 'a:latest'}]}}"
	s := newSubject(t)
	_, err := s.try("{apiVersion: v1, kind: ServiceAccount, metadata: {name: default}}")
	require.NoError(t, err)
	s.ensure(pod, ensure.Created)
	s.ensure(strings.Replace(pod, "latest", "1", 1), ensure.Updated, ensure.RecreateIfImmutable())
}

func TestAnInitialImageKeepsItsPullPolicy(t *testing.T) {
	initial := ensure.Initial(podSpec + "containers[name=a].image")
	s := newSubject(t)
	s.ensure(workload("Deployment", "replicas: 0", "", "image: 'a:latest'"), ensure.Created, initial)
	s.edit("{op: replace, path: " + containerPath + "/image, value: 'a:7'}")
	result := s.ensure(workload("Deployment", "replicas: 2", "", "image: 'a:latest'"), ensure.Updated, initial)
	require.Equal(t, []string{"spec.replicas"}, result.Changed)
}

func TestDriftBesideALockedFieldIsRepaired(t *testing.T) {
	s := newSubject(t)
	s.defineSpec(`x-kubernetes-validations: [{rule: '!has(oldSelf.locked) || self.size == oldSelf.size', message: size is immutable once locked}],
		properties: {locked: {type: boolean}, size: {type: integer}, image: {type: string}}`)
	body := thing("spec: {size: 1, image: good}")
	s.ensure(body, ensure.Created)
	s.edit("{op: replace, path: /spec, value: {size: 2, locked: true, image: bad}}")
	_, err := s.try(body)
	require.NoError(t, err)
	require.Equal(t, `{"image":"good","locked":true,"size":2}`, s.value("spec"))
}

func TestOurPartOfASelectorGoesAfterACloudsEdit(t *testing.T) {
	const (
		cloud    = `{"key":"control-plane","operator":"DoesNotExist"}`
		selector = "webhooks[0].namespaceSelector"
	)
	hook := func(fields string) string {
		return `{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingWebhookConfiguration, metadata: {name: NS},
			webhooks: [{name: a.example.com, clientConfig: {url: '` + deadURL + `'}, sideEffects: None, admissionReviewVersions: [v1], ` + fields + "}]}"
	}
	excluding := func(values string) string {
		return hook("namespaceSelector: {matchLabels: {a: b}, matchExpressions: [{key: name, operator: NotIn, values: [" + values + "]}]}")
	}
	edited := func() *subject {
		s := newSubject(t)
		s.ensure(excluding("x, shop"), ensure.Created)
		s.edit("{op: add, path: /webhooks/0/namespaceSelector/matchExpressions/-, value: " + cloud + "}")
		return s
	}
	s := edited()
	s.ensure(hook(""), ensure.Updated)
	require.Equal(t, `{"matchExpressions":[`+cloud+"]}", s.value(selector))

	s = edited()
	for key, stamp := range s.live().GetAnnotations() { // as format v1 has it, with no notes
		digest, _, _ := strings.Cut(stamp, ".")
		s.edit("{op: replace, path: /metadata/annotations, value: {" + key + ": '" + digest + "'}}")
	}
	s.ensure(excluding("x"), ensure.Updated)
	require.Equal(t, `[{"key":"name","operator":"NotIn","values":["x"]},`+cloud+"]", s.value(selector+".matchExpressions"))
}
