package e2e_test

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/yaml"
	"k8s.io/client-go/dynamic"

	"github.com/kubekeep/kubekeep/ensure"
	"github.com/kubekeep/kubekeep/internal/test/contract"
	"github.com/kubekeep/kubekeep/internal/tree"
)

// subject is one object on the real server, given as YAML, whose writes are counted.
type subject struct {
	t *testing.T
	contract.Backend
	client ensure.Client[*unstructured.Unstructured]
	seen   *traffic
	name   string
}

func newSubject(t *testing.T) *subject { return &subject{t: t, Backend: newBackend(t)} }

// parse puts the test's namespace in place of NS.
func (s *subject) parse(text string) *unstructured.Unstructured {
	obj := contract.Parse(s.t, strings.ReplaceAll(text, "NS", s.Namespace))
	config, seen := recorded()
	s.client = ensure.Dynamic(resourceFor(s.t, dynamic.NewForConfigOrDie(config), obj, s.Namespace))
	s.seen = seen
	s.name = obj.GetName()
	return obj
}

func (s *subject) try(text string, opts ...ensure.Option) (ensure.Result[*unstructured.Unstructured], error) {
	obj := s.parse(text)
	result, _, err := ensure.Ensure(s.t.Context(), s.client, contract.Owner, obj, opts...)
	return result, err
}

// ensure requires the action, of a dry run too, and that the next call writes nothing.
func (s *subject) ensure(text string, want ensure.Action, opts ...ensure.Option) ensure.Result[*unstructured.Unstructured] {
	s.t.Helper()
	obj := s.parse(text)
	preview := contract.Must(s.t, s.client, obj, want, append(opts, ensure.DryRun())...)
	_, writes := s.seen.take()
	require.Empty(s.t, writes, "a dry run wrote")
	result := contract.Must(s.t, s.client, obj, want, opts...)
	if want == ensure.Updated {
		require.Equal(s.t, result.Changed, preview.Changed)
	}
	s.quiet(text, opts...)
	return result
}

func (s *subject) quiet(text string, opts ...ensure.Option) {
	s.t.Helper()
	obj := s.parse(text)
	contract.Must(s.t, s.client, obj, ensure.Unchanged, opts...)
	_, writes := s.seen.take()
	require.Empty(s.t, writes)
}

// edit is someone else's JSON patch, written as YAML.
func (s *subject) edit(operations string, subresources ...string) {
	s.t.Helper()
	patch, err := yaml.ToJSON([]byte("- " + strings.ReplaceAll(operations, "; ", "\n- ")))
	require.NoError(s.t, err)
	_, err = s.client.Patch(s.t.Context(), s.name, types.JSONPatchType, patch, metav1.PatchOptions{FieldManager: "someone-else"}, subresources...)
	require.NoError(s.t, err)
}

func (s *subject) live() *unstructured.Unstructured { return contract.Read(s.t, s.client, s.name) }

// value returns the JSON of a live field, or "" if there is none.
func (s *subject) value(field string) string {
	content := s.live().Object
	path, found := tree.Resolve(content, field)
	if !found {
		return ""
	}
	value, _ := path.Get(content)
	data, err := json.Marshal(value)
	require.NoError(s.t, err)
	return string(data)
}

// define installs the kind Thing in the group NS.example.com, with these versions.
func (s *subject) define(versions string) {
	s.t.Helper()
	_, err := s.try(`{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: things.NS.example.com},
		spec: {group: NS.example.com, scope: Namespaced, names: {kind: Thing, plural: things}, versions: [`+versions+`]}}`, ensure.WaitReady())
	require.NoError(s.t, err)
}

func thingVersion(name string, storage bool, properties string) string {
	return fmt.Sprintf("{name: %s, served: true, storage: %t, schema: {openAPIV3Schema: {type: object, properties: {%s}}}}", name, storage, properties)
}

func (s *subject) defineSpec(spec string) {
	s.define(thingVersion("v1", true, "spec: {type: object, "+spec+"}"))
}

func thing(fields string) string {
	return "{apiVersion: NS.example.com/v1, kind: Thing, metadata: {name: a}, " + fields + "}"
}

// workload returns a Deployment, StatefulSet or DaemonSet with more in its spec, its
// pod spec and its one container.
func workload(kind, spec, pod, container string) string {
	if !strings.Contains(container, "image:") {
		container = "image: 'a:1', " + container
	}
	return fmt.Sprintf(`{apiVersion: apps/v1, kind: %s, metadata: {name: a}, spec: {selector: {matchLabels: {app: a}},
		template: {metadata: {labels: {app: a}}, spec: {containers: [{name: a, %s}], %s}}, %s}}`, kind, container, pod, spec)
}

func deployment(pod, container string) string { return workload("Deployment", "", pod, container) }

func service(spec string) string {
	return "{apiVersion: v1, kind: Service, metadata: {name: a}, spec: {" + spec + "}}"
}

func job(spec, image string) string {
	return "{apiVersion: batch/v1, kind: Job, metadata: {name: a, labels: {k: v}}, spec: {template: {spec: {restartPolicy: Never, containers: [{name: a, image: '" + image + "'}]}}, " + spec + "}}"
}

const (
	podSpec        = "spec.template.spec."
	firstContainer = podSpec + "containers[0]."
	containerPath  = "/spec/template/spec/containers/0"
)
