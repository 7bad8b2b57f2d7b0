package contract

import (
	"cmp"
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	registrationv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/util/retry"

	"github.com/kubekeep/kubekeep/ensure"
	"github.com/kubekeep/kubekeep/ensure/bundle"
	"github.com/kubekeep/kubekeep/ensure/manifest"
	"github.com/kubekeep/kubekeep/internal/kinds"
	"github.com/kubekeep/kubekeep/internal/mirror"
	"github.com/kubekeep/kubekeep/internal/object"
	"github.com/kubekeep/kubekeep/labels"
)

// Objects lets a test mix types.
type Objects = []ensure.Object

// Bundles returns every suite of package bundle.
func Bundles() []map[string]func(*testing.T, Backend) {
	return []map[string]func(*testing.T, Backend){
		installs(), removals(), rivals(), keeps(), refusals(), waves(), lateKinds(), hooks(), runs(), predecessors(), namesakes(), adoptions(), moves(),
	}
}

// ID returns the test's bundle.
func (b Backend) ID() bundle.ID { return bundle.ID{Namespace: b.Namespace, Name: "app"} }

// Install ensures the test's bundle and requires the report's summary.
func (b Backend) Install(t testing.TB, objects Objects, summary string, opts ...bundle.Option) bundle.Report {
	t.Helper()
	report, err := b.TryInstall(t, objects, opts...)
	require.NoError(t, err)
	require.Equal(t, summary, report.Summary(), "%s", report)
	return report
}

// Replica returns the backend of a second process.
func (b Backend) Replica() Backend {
	b.Bundles = b.NewBundles()
	return b
}

// Uninstall deletes the test's bundle and requires success.
func (b Backend) Uninstall(t testing.TB, opts ...bundle.Option) bundle.Report {
	t.Helper()
	report, err := b.tryUninstall(t, opts...)
	require.NoError(t, err)
	return report
}

func (b Backend) tryUninstall(t testing.TB, opts ...bundle.Option) (bundle.Report, error) {
	if b.Children != nil {
		return b.Children(t.Context(), nil, opts...)
	}
	return bundle.Delete(t.Context(), b.Bundles, b.ID(), opts...)
}

// TryInstall ensures the test's bundle.
func (b Backend) TryInstall(t testing.TB, objects Objects, opts ...bundle.Option) (report bundle.Report, err error) {
	if b.Children != nil {
		return b.Children(t.Context(), objects, opts...)
	}
	install := func() { report, _, err = bundle.Ensure(t.Context(), b.Bundles, b.ID(), objects, opts...) }
	if b.aroundInstall != nil && mirror.Of(b.Bundles) != nil {
		b.aroundInstall(t, b, objects, install)
	} else {
		install()
	}
	return report, err
}

// Resource returns a client for obj's kind, in the test's namespace if it needs one.
func (b Backend) Resource(t testing.TB, obj ensure.Object) ensure.Client[*unstructured.Unstructured] {
	t.Helper()
	gvk, err := object.KindOf(obj)
	require.NoError(t, err)
	if gvk.Kind == "Mouse" {
		return b.Mice()
	}
	namespace := cmp.Or(obj.GetNamespace(), b.Namespace)
	if kinds.ClusterScoped(gvk.GroupKind()) {
		namespace = ""
	}
	return ensure.Dynamic(b.Dynamic.Resource(kinds.Guess(gvk, nil).Resource).Namespace(namespace))
}

// Live returns obj as it is in the cluster, where it must be and not be terminating.
func (b Backend) Live(t testing.TB, obj ensure.Object) *unstructured.Unstructured {
	t.Helper()
	live := Read(t, b.Resource(t, obj), obj.GetName())
	require.Nil(t, live.GetDeletionTimestamp(), "%s is terminating", obj.GetName())
	return live
}

// Gone requires that none of the objects is in the cluster.
func (b Backend) Gone(t testing.TB, objects ...ensure.Object) {
	t.Helper()
	for _, obj := range objects {
		Absent(t, b.Resource(t, obj), obj.GetName())
	}
}

// Change edits obj in the cluster as someone else, again if a controller gets in first.
func (b Backend) Change(t testing.TB, obj ensure.Object, change func(*unstructured.Unstructured)) {
	t.Helper()
	c := b.Resource(t, obj)
	require.NoError(t, retry.RetryOnConflict(retry.DefaultRetry, func() error {
		live := Read(t, c, obj.GetName())
		change(live)
		_, err := c.Update(t.Context(), live, metav1.UpdateOptions{FieldManager: "someone-else"})
		return err
	}))
}

// After is a Progress option that calls step once, when an object of this name is reported.
func After(name string, step func()) bundle.Option {
	done := false
	return bundle.Progress(func(c bundle.Change) {
		if c.Name == name && !done {
			done = true
			step()
		}
	})
}

// FailingWait is an option that fails a call once everything is written.
func FailingWait() bundle.Option {
	return bundle.For(nil, ensure.ReadyWhen(func(*unstructured.Unstructured) (bool, error) { return false, assert.AnError }))
}

// Reasons returns why each object was kept, by name.
func Reasons(report bundle.Report) map[string]string {
	reasons := map[string]string{}
	for _, change := range report.Changes {
		if change.Action == bundle.Kept {
			reasons[change.Name] = change.Reason
		}
	}
	return reasons
}

// Account returns a ServiceAccount, which is written in an early stage.
func Account(name string) *corev1.ServiceAccount {
	return &corev1.ServiceAccount{Name: name}
}

// ClusterRole returns one with no rules.
func ClusterRole(name string) *rbacv1.ClusterRole {
	return &rbacv1.ClusterRole{Name: name}
}

// StatefulSet returns one whose claims go with it or stay.
func StatefulSet(name string, whenDeleted appsv1.PersistentVolumeClaimRetentionPolicyType) *appsv1.StatefulSet {
	d := Deployment(name)
	return &appsv1.StatefulSet{ObjectMeta: d.ObjectMeta, Spec: appsv1.StatefulSetSpec{
		Selector: d.Spec.Selector, Template: d.Spec.Template,
		PersistentVolumeClaimRetentionPolicy: &appsv1.StatefulSetPersistentVolumeClaimRetentionPolicy{WhenDeleted: whenDeleted},
	}}
}

// Annotated adds an annotation to obj.
func Annotated[T ensure.Object](obj T, key, value string) T {
	obj.SetAnnotations(labels.Merge(obj.GetAnnotations(), labels.Set{key: value}))
	return obj
}

// OwnedBy is an edit that gives an object one owner.
func OwnedBy(owner *unstructured.Unstructured) func(*unstructured.Unstructured) {
	return func(u *unstructured.Unstructured) {
		u.SetOwnerReferences([]metav1.OwnerReference{{APIVersion: owner.GetAPIVersion(), Kind: owner.GetKind(), Name: owner.GetName(), UID: owner.GetUID()}})
	}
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
	return &corev1.Namespace{Name: name}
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
		Operations:  []registrationv1.OperationType{registrationv1.Create},
		APIGroups:   []string{group},
		APIVersions: []string{"*"},
		Resources:   resources,
	}}
}
