package contract

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	apilabels "k8s.io/apimachinery/pkg/labels"

	"github.com/kubekeep/kubekeep/ensure"
	"github.com/kubekeep/kubekeep/labels"
)

// Meaning tests what Ensure leaves in the cluster, and at what cost.
func Meaning() map[string]func(*testing.T, Backend) {
	return map[string]func(*testing.T, Backend){
		"a create and an update take one read and one write": func(t *testing.T, b Backend) {
			c := b.ConfigMaps()
			Must(t, c, ConfigMap("a", "k", "1"), ensure.Created)
			require.Equal(t, [2]int32{1, 1}, [2]int32{c.Reads.Load(), c.Writes.Load()})
			Must(t, c, ConfigMap("a", "k", "2"), ensure.Updated)
			require.Equal(t, [2]int32{2, 2}, [2]int32{c.Reads.Load(), c.Writes.Load()})
		},
		"a Deployment without its defaults needs no second write": func(t *testing.T, b Backend) {
			Must(t, b.Deployments(), Deployment("web"), ensure.Created)
			Quiet(t, b.Deployments(), Deployment("web"))
		},
		"a renamed stringData key is gone, and a Secret has no hash": func(t *testing.T, b Backend) {
			c := b.Secrets()
			Must(t, c, Secret("s", "old", "hunter2", "empty", ""), ensure.Created)
			Quiet(t, c, Secret("s", "old", "hunter2", "empty", ""))
			result := Must(t, c, Secret("s", "new", "hunter2"), ensure.Updated)
			require.Equal(t, map[string][]byte{"new": []byte("hunter2")}, result.Object.Data)
			require.Empty(t, result.Object.Annotations)
			Must(t, c, Secret("s", "new", "hunter3"), ensure.Updated)
			require.Empty(t, Must(t, c, Secret("s"), ensure.Updated).Object.Data)
			Quiet(t, c, Secret("s"))
		},
		"a sidecar of another manager is kept without a write": func(t *testing.T, b Backend) {
			c := b.Deployments()
			Must(t, c, Deployment("web"), ensure.Created)
			Edit(t, c, "web", func(d *appsv1.Deployment) {
				d.Spec.Template.Spec.Containers = slices.Insert(d.Spec.Template.Spec.Containers, 0, corev1.Container{Name: "mesh", Image: "mesh:1"})
			})
			require.Len(t, Quiet(t, c, Deployment("web")).Spec.Template.Spec.Containers, 2)
			next := Deployment("web")
			next.Spec.Template.Spec.Containers[0].Image = "app:2"
			result := Must(t, c, next, ensure.Updated)
			require.Equal(t, []string{"spec.template.spec.containers[name=app].image"}, result.Changed)
			require.Len(t, result.Object.Spec.Template.Spec.Containers, 2)
		},
		"reordered env is repaired": func(t *testing.T, b Backend) {
			c := b.Deployments()
			Must(t, c, Deployment("web"), ensure.Created)
			Edit(t, c, "web", func(d *appsv1.Deployment) { slices.Reverse(d.Spec.Template.Spec.Containers[0].Env) })
			result := Must(t, c, Deployment("web"), ensure.Updated)
			require.Equal(t, "A", result.Object.Spec.Template.Spec.Containers[0].Env[0].Name)
			require.Equal(t, []string{"spec.template.spec.containers[name=app].env"}, result.Changed)
		},
		"a key added or dropped inside an RBAC rule": func(t *testing.T, b Backend) {
			c := spyOn(b, b.Client.RbacV1().Roles(b.Namespace))
			role := &rbacv1.Role{Name: "r", Rules: []rbacv1.PolicyRule{{APIGroups: []string{""}, Resources: []string{"pods"}, Verbs: []string{"get"}}}}
			Must(t, c, role, ensure.Created)
			Edit(t, c, "r", func(r *rbacv1.Role) { r.Rules[0].ResourceNames = []string{"x"} })
			require.Equal(t, role.Rules, Must(t, c, role, ensure.Updated).Object.Rules)
			narrow := role.DeepCopy()
			narrow.Rules[0].ResourceNames = []string{"x"}
			Must(t, c, narrow, ensure.Updated)
			require.Equal(t, role.Rules, Must(t, c, role, ensure.Updated).Object.Rules)
		},
		"an empty list that someone filled is repaired": func(t *testing.T, b Backend) {
			c := spyOn(b, b.Client.RbacV1().RoleBindings(b.Namespace))
			binding := &rbacv1.RoleBinding{Name: "b", RoleRef: rbacv1.RoleRef{Kind: "Role", Name: "r"}}
			Must(t, c, binding, ensure.Created)
			Quiet(t, c, binding)
			roles := spyOn(b, b.Client.RbacV1().Roles(b.Namespace))
			role := &rbacv1.Role{Name: "r", Rules: []rbacv1.PolicyRule{}}
			Must(t, roles, role, ensure.Created)
			Quiet(t, roles, role)
			Edit(t, roles, "r", func(r *rbacv1.Role) {
				r.Rules = []rbacv1.PolicyRule{{APIGroups: []string{""}, Resources: []string{"secrets"}, Verbs: []string{"get"}}}
			})
			require.Empty(t, Must(t, roles, role, ensure.Updated).Object.Rules)
		},
		"a 900 KiB ConfigMap has no copy in an annotation": func(t *testing.T, b Backend) {
			c := b.ConfigMaps()
			big := ConfigMap("big", "k", strings.Repeat("<x>\n", 900<<8))
			require.Less(t, len(fmt.Sprint(Must(t, c, big, ensure.Created).Object.Annotations)), 100)
			Quiet(t, c, big)
		},
		"text that YAML would mangle is stored as given": func(t *testing.T, b Backend) {
			c := b.ConfigMaps()
			odd := ConfigMap("odd", "k", "a\u0085b\x7f\x00\u2028\ufeff\uffff😀\\/\t ")
			require.Equal(t, odd.Data, Must(t, c, odd, ensure.Created).Object.Data)
			Quiet(t, c, odd)
		},
		"any owner that the server accepts works, side by side": func(t *testing.T, b Backend) {
			c := b.ConfigMaps()
			owners := []string{"example.com/op", strings.Repeat("o", 100), strings.Repeat("o", 101), "ops & co?=#"}
			for round := range 2 {
				for i, owner := range owners {
					result, _, err := Ensure(t.Context(), c, owner, ConfigMap("shared", fmt.Sprint("k", i), "v"))
					require.NoError(t, err)
					require.Equal(t, round == 1, result.Action == ensure.Unchanged)
				}
			}
			require.EqualValues(t, len(owners), c.Writes.Load())
			require.Len(t, Read(t, c, "shared").Data, len(owners))
		},
		"a live object can be the desired one": func(t *testing.T, b Backend) {
			c := b.ConfigMaps()
			live := Must(t, c, ConfigMap("a", "k", "1"), ensure.Created).Object
			Quiet(t, c, live)
			require.NoError(t, Delete(t.Context(), c, "a"))
			Must(t, c, live, ensure.Created)
		},
		"hand-written unstructured values": func(t *testing.T, b Backend) {
			c := spyOn(b, ensure.Dynamic(b.Dynamic.Resource(corev1.SchemeGroupVersion.WithResource("configmaps")).Namespace(b.Namespace)))
			desired := &unstructured.Unstructured{Object: map[string]any{
				"apiVersion": "v1", "kind": "ConfigMap", "data": map[string]string{"k": "v"}, "binaryData": nil,
				"metadata": map[string]any{"name": "a", "finalizers": []string{}, "labels": labels.ForApp("shop")},
			}}
			Must(t, c, desired, ensure.Created)
			Must(t, c, desired, ensure.Unchanged)
			require.Equal(t, "v", Read(t, b.ConfigMaps(), "a").Data["k"])
		},
		"bad input is named before any write": badInput,
		"DeleteAll refuses a selector that selects everything": func(t *testing.T, b Backend) {
			c := b.Client.CoreV1().ConfigMaps(b.Namespace)
			cm := ConfigMap("a")
			cm.Labels = labels.Set{"app": "x", "tier": "y"}
			Must(t, c, cm, ensure.Created)
			for _, s := range []labels.Selector{nil, apilabels.Everything(), apilabels.Nothing(), apilabels.SelectorFromSet(nil)} {
				_, err := ensure.DeleteAll(t.Context(), c, s)
				require.ErrorContains(t, err, "would select everything")
			}
			count, err := ensure.DeleteAll(t.Context(), c, apilabels.SelectorFromValidatedSet(labels.Set{"app": "x,tier=y"}))
			require.NoError(t, err)
			require.Zero(t, count)
			Read(t, c, "a")
		},
	}
}

func badInput(t *testing.T, b Backend) {
	c := b.ConfigMaps()
	with := func(change func(*corev1.ConfigMap)) *corev1.ConfigMap {
		cm := ConfigMap("a", "k", "v")
		change(cm)
		return cm
	}
	for want, desired := range map[string]*corev1.ConfigMap{
		"ensure ConfigMap: the desired object is nil": nil,
		"has no name":                                 ConfigMap(""),
		`only the generateName "a-"`:                  {ObjectMeta: metav1.ObjectMeta{GenerateName: "a-"}},
		"may not contain '/'":                         ConfigMap("../secrets/a"),
		`namespace "other" differs from the client's`: with(func(cm *corev1.ConfigMap) { cm.Namespace = "other" }),
		"/a: data.k: text is not valid UTF-8":         ConfigMap("a", "k", "\xff"),
		"metadata.labels: Invalid value":              with(func(cm *corev1.ConfigMap) { cm.Labels = labels.Set{"k": "a b"} }),
		"bytes of JSON; the limit is":                 ConfigMap("a", "k", strings.Repeat("x", 3<<20)),
	} {
		_, cleanup, err := Ensure(t.Context(), c, Owner, desired)
		require.ErrorContains(t, err, want)
		require.NoError(t, cleanup())
	}
	for want, owner := range map[string]string{"the owner is empty": "", "owner: Too long": strings.Repeat("o", 129), "invalid character": "a\nb", "not valid UTF-8": "a\xffb"} {
		_, _, err := Ensure(t.Context(), c, owner, ConfigMap("a"))
		require.ErrorContains(t, err, want)
	}
	for want, option := range map[string]ensure.Option{
		`path "data.pasword" names no field`: ensure.Initial("data.pasword"),
		"must name one label or annotation":  ensure.Initial("metadata"),
		"the parent is nil":                  ensure.ControlledBy((*corev1.ConfigMap)(nil)),
		"has no UID":                         ensure.ControlledBy(ConfigMap("parent")),
		"ReadyWhen takes a *v1.Secret":       ensure.ReadyWhen(func(*corev1.Secret) (bool, error) { return true, nil }),
	} {
		_, _, err := Ensure(t.Context(), c, Owner, ConfigMap("a", "password", "x"), option)
		require.ErrorContains(t, err, want)
	}
	require.ErrorContains(t, Delete(t.Context(), c, "a", ensure.IfUID("")), "empty UID")
	require.Zero(t, c.Writes.Load())

	const noNamespace = "the client has no namespace"
	_, _, err := Ensure(t.Context(), b.Client.CoreV1().ConfigMaps(""), Owner, ConfigMap("a"))
	require.ErrorContains(t, err, noNamespace)
	require.ErrorContains(t, Delete(t.Context(), b.Client.CoreV1().ConfigMaps(""), "a"), noNamespace)

	type wrapper struct {
		ensure.Client[*corev1.ConfigMap]
	}
	cached, _ := staleCache(b, Watch(b.Client.CoreV1().ConfigMaps("")))
	for _, wrapped := range []wrapper{{b.Client.CoreV1().ConfigMaps("")}, {cached}} {
		require.ErrorContains(t, Delete(t.Context(), wrapped, "a"), noNamespace)
	}
	require.NoError(t, Delete(t.Context(), wrapper{c}, "absent"))

	resource := b.Dynamic.Resource(corev1.SchemeGroupVersion.WithResource("configmaps"))
	_, _, err = Ensure(t.Context(), ensure.Typed[*corev1.ConfigMap](resource, nil), Owner, ConfigMap("a"))
	require.ErrorContains(t, err, noNamespace)
	require.ErrorContains(t, Delete(t.Context(), ensure.Dynamic(resource), "a"), noNamespace)
	scoped := ensure.Typed[*corev1.ConfigMap](resource.Namespace(b.Namespace), nil)
	for range 2 { // absent, then present
		_, _, err = Ensure(t.Context(), scoped, Owner, with(func(cm *corev1.ConfigMap) { cm.Namespace = "other" }))
		require.ErrorContains(t, err, "namespace")
		_, _, err = Ensure(t.Context(), scoped, Owner, ConfigMap("a"))
		require.NoError(t, err)
	}

	loop := map[string]any{}
	loop["loop"] = loop
	for want, data := range map[string]any{"data.k: is a number but must be a string": map[string]any{"k": 1234567}, "nested more than": loop} {
		_, _, err = Ensure(t.Context(), ensure.Dynamic(resource.Namespace(b.Namespace)), Owner, &unstructured.Unstructured{Object: map[string]any{
			"apiVersion": "v1", "kind": "ConfigMap", "metadata": map[string]any{"name": "b"}, "data": data,
		}})
		require.ErrorContains(t, err, want)
	}
}
