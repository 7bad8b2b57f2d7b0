package contract

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
	registrationv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/kubekeep/kubekeep/ensure"
	"github.com/kubekeep/kubekeep/ensure/bundle"
	"github.com/kubekeep/kubekeep/ensure/manifest"
)

// Objects lets a test mix types.
type Objects = []ensure.Object

// ID returns the test's bundle.
func (b Backend) ID() bundle.ID { return bundle.ID{Namespace: b.Namespace, Name: "app"} }

// Install ensures the test's bundle and requires the report's summary.
func (b Backend) Install(t testing.TB, objects Objects, summary string, opts ...bundle.Option) bundle.Report {
	t.Helper()
	report, _, err := bundle.Ensure(t.Context(), b.Bundles, b.ID(), objects, opts...)
	require.NoError(t, err)
	require.Equal(t, summary, report.Summary(), "%s", report)
	return report
}

// Members returns the kinds and names of the bundle's live members.
func (b Backend) Members(t testing.TB) (names []string) {
	t.Helper()
	members, err := bundle.Get(t.Context(), b.Bundles, b.ID())
	require.NoError(t, err)
	for _, m := range members {
		names = append(names, m.GetKind()+" "+m.GetName())
	}
	return names
}

// Summary is the text of Report.Summary.
func Summary(created, updated, unchanged, deleted int) string {
	return fmt.Sprintf("%d created, %d updated, %d unchanged, %d deleted", created, updated, unchanged, deleted)
}

// Parse returns the one object in text.
func Parse(t testing.TB, text string) *unstructured.Unstructured {
	t.Helper()
	objects, err := manifest.Parse("test.yaml", []byte(text))
	require.NoError(t, err)
	require.Len(t, objects, 1)
	return objects[0]
}

// Namespace returns one of that name.
func Namespace(name string) *corev1.Namespace {
	return &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name}}
}

// In puts obj in a namespace.
func In[T ensure.Object](namespace string, obj T) T {
	obj.SetNamespace(namespace)
	return obj
}

// MiceCRD defines the kind Mouse, whose plural cannot be guessed, in a group of
// the test's own.
func (b Backend) MiceCRD(t testing.TB, served ...string) *unstructured.Unstructured {
	versions := ""
	for i, name := range served {
		versions += fmt.Sprintf("{name: %s, served: true, storage: %t, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}},", name, i == 0)
	}
	return Parse(t, fmt.Sprintf(`{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: mice.%s.example.com},
		spec: {group: %[1]s.example.com, scope: Namespaced, names: {kind: Mouse, plural: mice}, versions: [%s]}}`, b.Namespace, versions))
}

// Mouse returns a custom resource of [Backend.MiceCRD].
func (b Backend) Mouse(t testing.TB, version, name string) *unstructured.Unstructured {
	return Parse(t, fmt.Sprintf("{apiVersion: %s.example.com/%s, kind: Mouse, metadata: {name: %s}, spec: {tail: 1}}", b.Namespace, version, name))
}

// Mice returns the client of [Backend.Mouse].
func (b Backend) Mice() ensure.Client[*unstructured.Unstructured] {
	return ensure.Dynamic(b.Dynamic.Resource(schema.GroupVersionResource{Group: b.Namespace + ".example.com", Version: "v1", Resource: "mice"}).Namespace(b.Namespace))
}

// Rules returns the admission rule for creating these resources.
func Rules(group string, resources ...string) []registrationv1.RuleWithOperations {
	return []registrationv1.RuleWithOperations{{
		Operations: []registrationv1.OperationType{registrationv1.Create},
		Rule:       registrationv1.Rule{APIGroups: []string{group}, APIVersions: []string{"*"}, Resources: resources},
	}}
}
