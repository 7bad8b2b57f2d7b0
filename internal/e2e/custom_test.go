package e2e_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes/scheme"

	"github.com/kubekeep/kubekeep/ensure"
	"github.com/kubekeep/kubekeep/internal/test/contract"
)

func TestAnEmbeddedObjectsNullTimestampCausesNoWrite(t *testing.T) {
	s := newSubject(t)
	s.defineSpec("properties: {inner: {type: object, x-kubernetes-embedded-resource: true, x-kubernetes-preserve-unknown-fields: true}}")
	s.ensure(thing("spec: {inner: {apiVersion: v1, kind: ConfigMap, metadata: {name: a, creationTimestamp: null}}}"), ensure.Created)
	require.EqualValues(t, 1, s.live().GetGeneration())
}

func TestAnEmptiedMapOrListIsStoredEmpty(t *testing.T) {
	s := newSubject(t)
	s.defineSpec(`properties: {auto: {type: object, properties: {heal: {type: boolean}}}, size: {type: integer, maximum: 5},
		loose: {type: object, nullable: true, x-kubernetes-preserve-unknown-fields: true}, tags: {type: array, items: {type: string}, x-kubernetes-list-type: set}}`)
	s.ensure(thing("spec: {auto: {heal: true}, loose: {a: b}, tags: [a]}"), ensure.Created)
	before := s.live()
	_, err := s.try(thing("spec: {auto: {}, size: 9}"))
	require.ErrorContains(t, err, "spec.size")
	require.Equal(t, before, s.live())
	s.ensure(thing("spec: {auto: {}, loose: {}, tags: []}"), ensure.Updated)
	require.Equal(t, `{"auto":{},"loose":{},"tags":[]}`, s.value("spec"))
}

func TestANullIsTakenAsAPlainCreateTakesIt(t *testing.T) {
	s := newSubject(t)
	s.defineSpec(`properties: {config: {type: object}, mode: {type: string, default: auto}, note: {type: string, nullable: true},
		steps: {type: array, items: {type: object, properties: {run: {type: string}}}}}`)
	nulls := thing("spec: {config: null, mode: null, note: null, steps: [{run: null}]}")
	_, err := s.try(nulls, ensure.CreateOnly())
	require.NoError(t, err)
	plain := s.value("spec")
	require.NoError(t, ensure.Delete(t.Context(), s.client, "a"))

	s.ensure(nulls, ensure.Created)
	require.Equal(t, plain, s.value("spec"))
	s.edit("{op: remove, path: /spec/note}")
	s.ensure(nulls, ensure.Updated)
	s.ensure(thing("spec: {config: {}, mode: manual}"), ensure.Updated)
	s.ensure(nulls, ensure.Updated)
	require.Equal(t, plain, s.value("spec"))
}

func TestALeftoverInACustomResource(t *testing.T) {
	s := newSubject(t)
	s.defineSpec(`properties: {parts: {type: array, maxItems: 5, x-kubernetes-list-type: map, x-kubernetes-list-map-keys: [name], items: {type: object, required: [name],
		x-kubernetes-validations: [{rule: 'has(self.a) != has(self.b)'}], properties: {name: {type: string}, a: {type: integer}, b: {type: integer}, c: {type: integer}}}}}`)
	body := thing("spec: {parts: [{name: ours, a: 1}]}")
	s.ensure(body, ensure.Created)
	s.edit("{op: replace, path: /spec/parts, value: [{name: ours, b: 2, c: 3}, {name: theirs, b: 4}]}")
	s.ensure(body, ensure.Updated)
	require.Equal(t, `[{"a":1,"c":3,"name":"ours"},{"b":4,"name":"theirs"}]`, s.value("spec.parts"))
}

func TestAResourceLastWrittenInARemovedVersionCanBeUpdated(t *testing.T) {
	s := newSubject(t)
	const spec = "spec: {type: object, x-kubernetes-preserve-unknown-fields: true}"
	s.define(thingVersion("v1", true, spec) + ", " + thingVersion("v1alpha1", false, spec))
	s.ensure(strings.Replace(thing("spec: {a: 1, old: 1}"), "/v1", "/v1alpha1", 1), ensure.Created)
	s.edit("{op: add, path: /spec/theirs, value: 1}")
	s.define(thingVersion("v1", true, spec))
	until(t, func() bool {
		_, err := s.Client.Discovery().ServerResourcesForGroupVersion(s.Namespace + ".example.com/v1alpha1")
		return err != nil
	})
	s.ensure(thing("spec: {a: 2}"), ensure.Updated)
	require.Equal(t, `{"a":2,"theirs":1}`, s.value("spec"))
}

func TestAStatusIsStoredUnlessItHasASubresource(t *testing.T) {
	const status = "status: {type: object, x-kubernetes-preserve-unknown-fields: true}"
	s := newSubject(t)
	s.define(thingVersion("v1", true, status))
	s.ensure(thing(""), ensure.Created)
	require.Equal(t, []string{"status.phase"}, s.ensure(thing("status: {phase: Up}"), ensure.Updated).Changed)
	s.edit("{op: remove, path: /status}")
	s.ensure(thing("status: {phase: Up}"), ensure.Updated)
	require.Equal(t, `{"phase":"Up"}`, s.value("status"))

	s = newSubject(t)
	s.define(strings.Replace(thingVersion("v1", true, status), "{", "{subresources: {status: {}}, ", 1))
	s.ensure(thing("status: {phase: Up}"), ensure.Created)
	s.edit("{op: add, path: /status, value: {phase: Down}}", "status")
	s.quiet(thing("status: {phase: Up}"))
}

// newerKind stands for a cluster-scoped kind that a later client-go adds to a built-in group.
type newerKind struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
}

func (k *newerKind) DeepCopyObject() runtime.Object { return &newerKind{k.TypeMeta, *k.DeepCopy()} }

func init() {
	scheme.Scheme.AddKnownTypeWithName(schema.FromAPIVersionAndKind("internal.apiserver.k8s.io/v9", "Newer"), &newerKind{})
}

func TestAClusterScopedKindOfANewerClientGo(t *testing.T) {
	s := newSubject(t)
	s.ensure(`{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: newers.internal.apiserver.k8s.io, annotations: {api-approved.kubernetes.io: unapproved}},
		spec: {group: internal.apiserver.k8s.io, scope: Cluster, names: {kind: Newer, plural: newers}, versions: [`+thingVersion("v9", true, "")+`]}}`, ensure.Created, ensure.WaitReady())
	eventually(t, func() error {
		_, err := s.Client.Discovery().ServerResourcesForGroupVersion("internal.apiserver.k8s.io/v9")
		return err
	})
	newer := &newerKind{Name: "a"}
	c := contract.Watch(ensure.Typed[*newerKind](s.Dynamic.Resource(schema.GroupVersionResource{Group: "internal.apiserver.k8s.io", Version: "v9", Resource: "newers"}), nil))
	contract.Must(t, c, newer, ensure.Created)
	require.NoError(t, ensure.Delete(t.Context(), c, "a"))
	s.Install(t, contract.Objects{newer}, contract.Summary(1, 0, 0, 0))
	require.Equal(t, []string{"Newer a"}, s.Members(t))
}

func TestAMapIsEmptiedInOneChange(t *testing.T) {
	s := newSubject(t)
	s.defineSpec(`x-kubernetes-validations: [{rule: "self.mode != 'strict' || size(self.rules) > 0"}], properties: {mode: {type: string},
		rules: {type: object, additionalProperties: {type: string}}, auto: {type: object, properties: {level: {type: integer, default: 1}}},
		source: {type: object, x-kubernetes-map-type: atomic, maxProperties: 1, additionalProperties: {type: string}}}`)
	s.ensure(thing("spec: {mode: strict, rules: {a: b}, auto: {level: 5}, source: {git: x}}"), ensure.Created)
	s.ensure(thing("spec: {mode: lax, rules: {}, auto: {}, source: {oci: x}}"), ensure.Updated)
	require.Equal(t, `{"auto":{"level":1},"mode":"lax","rules":{},"source":{"oci":"x"}}`, s.value("spec"))
	require.EqualValues(t, 2, s.live().GetGeneration())
	s.ensure(thing("spec: {mode: lax}"), ensure.Updated)
	require.Equal(t, `{"mode":"lax"}`, s.value("spec"))
}

func TestAnIgnoredStatusSettlesAfterCreateOnlyOrALeftover(t *testing.T) {
	s := newSubject(t)
	s.define(strings.Replace(thingVersion("v1", true, `status: {type: object, properties: {phase: {type: string}}},
		spec: {type: object, x-kubernetes-validations: [{rule: '!(has(self.a) && has(self.b))'}], properties: {a: {type: integer}, b: {type: integer}}}`),
		"{", "{subresources: {status: {}}, ", 1))
	_, err := s.try(thing("spec: {}, status: {unknown: x}"), ensure.CreateOnly())
	require.NoError(t, err)
	s.edit("{op: add, path: /spec/a, value: 1}")
	s.ensure(thing("spec: {b: 1}, status: {phase: Up}"), ensure.Updated)
}

func TestANullTimestampThatIsStoredStays(t *testing.T) {
	s := newSubject(t)
	s.defineSpec("x-kubernetes-preserve-unknown-fields: true")
	body := thing("spec: {template: {metadata: {creationTimestamp: null, labels: {a: b}}}}")
	data, err := s.parse(body).MarshalJSON()
	require.NoError(t, err)
	_, err = s.client.Patch(t.Context(), s.name, types.ApplyPatchType, data, metav1.PatchOptions{FieldManager: contract.Owner})
	require.NoError(t, err)
	s.ensure(body, ensure.Updated)
	require.EqualValues(t, 1, s.live().GetGeneration())
}
