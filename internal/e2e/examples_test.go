package e2e_test

import (
	"errors"
	"os/exec"
	"path/filepath"
	"slices"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	eventsv1 "k8s.io/api/events/v1"
	networkingv1 "k8s.io/api/networking/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/yaml"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kubekeep/kubekeep/internal/test/contract"
)

const repositoryRoot = "../.."

func buildExample(t *testing.T, name string) string {
	t.Helper()
	binary := filepath.Join(t.TempDir(), name)
	run(t, exec.CommandContext(t.Context(), "go", "build", "-C", repositoryRoot, "-o", binary, "./examples/"+name))
	return binary
}

func run(t *testing.T, command *exec.Cmd) string {
	t.Helper()
	out, err := command.CombinedOutput()
	require.NoError(t, err, "%s", out)
	return string(out)
}

// Each example's own test pins its in-memory output.
func TestExamplesPrintTheSameOnARealServer(t *testing.T) {
	for _, name := range []string{"quickstart", "configmaps", "ingressclass", "poststart", "admission"} {
		t.Run(name, func(t *testing.T) {
			binary := buildExample(t, name)
			inMemory := run(t, exec.CommandContext(t.Context(), binary))
			require.Equal(t, inMemory, run(t, exec.CommandContext(t.Context(), binary, "-kubeconfig", plane.Kubeconfig, "-namespace", newNamespace(t))))
		})
	}
}

// startOperatorExample runs it with only the rights of its rbac.yaml, until the test ends.
func startOperatorExample(t *testing.T, b contract.Backend) {
	var role rbacv1.ClusterRole
	require.NoError(t, yaml.UnmarshalStrict([]byte(read(t, repositoryRoot, "examples/operator/rbac.yaml")), &role))
	token := account(t, b, "operator", nil, role.Rules).BearerToken
	config, err := clientcmd.LoadFromFile(plane.Kubeconfig)
	require.NoError(t, err)
	config.AuthInfos[config.Contexts[config.CurrentContext].AuthInfo] = &clientcmdapi.AuthInfo{Token: token}
	kubeconfig := filepath.Join(t.TempDir(), "kubeconfig")
	require.NoError(t, clientcmd.WriteToFile(*config, kubeconfig))

	command := exec.Command(buildExample(t, "operator"), "-kubeconfig", kubeconfig, "-namespace", b.Namespace)
	command.Stdout = t.Output()
	command.Stderr = command.Stdout
	require.NoError(t, command.Start())
	t.Cleanup(func() { require.NoError(t, errors.Join(command.Process.Signal(syscall.SIGTERM), command.Wait())) })
}

func TestTheOperatorExampleKeepsAStoreOnARealServer(t *testing.T) {
	b := newBackend(t)
	ctx := t.Context()
	startOperatorExample(t, b)
	named := metav1.ObjectMeta{Namespace: b.Namespace, Name: "main"}
	store := contract.In(b.Namespace, contract.Parse(t, read(t, repositoryRoot, "examples/operator/sample.yaml")))
	set := &appsv1.StatefulSet{ObjectMeta: named}
	secret := &corev1.Secret{ObjectMeta: named}
	ingress := &networkingv1.Ingress{ObjectMeta: named}
	binding := &rbacv1.ClusterRoleBinding{Name: "store-operator:" + b.Namespace + ":main"}
	get := func(obj client.Object) error { return admin.Get(ctx, client.ObjectKeyFromObject(obj), obj) }
	awaitReason := func(want string) {
		until(t, func() bool {
			require.NoError(t, get(store))
			conditions, _, _ := unstructured.NestedSlice(store.Object, "status", "conditions")
			return len(conditions) == 1 && conditions[0].(map[string]any)["reason"] == want
		})
	}

	eventually(t, func() error { return admin.Create(ctx, store) }) // once it has installed its CRD
	awaitReason("Pending")
	require.NoError(t, errors.Join(get(set), get(secret), get(ingress), get(binding)))
	digest := set.Spec.Template.Annotations["kubekeep/config"]
	password := string(secret.Data["PASSWORD"])

	t.Log("a new setting restarts the Pods, and no host means no Ingress")
	edit := client.RawPatch(types.MergePatchType, []byte(`{"spec": {"settings": {"COLOUR": "blue"}, "host": null}}`))
	require.NoError(t, admin.Patch(ctx, store, edit))
	until(t, func() bool { return apierrors.IsNotFound(get(ingress)) })
	require.NoError(t, get(set))
	require.NotEqual(t, digest, set.Spec.Template.Annotations["kubekeep/config"])

	t.Log("the children's readiness reaches the Store")
	require.NoError(t, b.MarkReady(set))
	awaitReason("Ready")

	t.Log("a cluster-scoped child comes back")
	require.NoError(t, admin.Delete(ctx, binding))
	eventually(t, func() error { return get(binding) })

	t.Log("the Store has Events")
	until(t, func() bool {
		events := &eventsv1.EventList{}
		require.NoError(t, admin.List(ctx, events, client.InNamespace(b.Namespace)))
		return slices.ContainsFunc(events.Items, func(e eventsv1.Event) bool {
			return e.Regarding.Kind == "Store" && e.Reason == "Deleted" && e.Related.Kind == "Ingress"
		})
	})

	t.Log("the binding goes with the Store, and the password stays")
	require.NoError(t, admin.Delete(ctx, store))
	until(t, func() bool { return apierrors.IsNotFound(get(store)) })
	require.True(t, apierrors.IsNotFound(get(binding)))
	require.NoError(t, get(secret))
	require.Equal(t, password, string(secret.Data["PASSWORD"]))
}
