package ensure_test

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	dynamicfake "k8s.io/client-go/dynamic/fake"
	"k8s.io/client-go/kubernetes/fake"
	"k8s.io/client-go/kubernetes/scheme"
	clienttesting "k8s.io/client-go/testing"

	"github.com/kubekeep/kubekeep/ensure"
	"github.com/kubekeep/kubekeep/ensure/ensuretest"
	"github.com/kubekeep/kubekeep/internal/test/contract"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestContractOnEnsuretest(t *testing.T) {
	contract.Run(t, func(*testing.T) contract.Backend {
		c := ensuretest.New()
		return contract.Backend{Client: c.Client, Dynamic: c.Dynamic, Namespace: "shop", MarkReady: c.MarkReady}
	}, contract.Meaning(), contract.Options(), contract.Races(), contract.Waits(), contract.TakeOvers())
}

func clientsets() map[string]func(...runtime.Object) *fake.Clientset {
	return map[string]func(...runtime.Object) *fake.Clientset{
		"NewClientset":       fake.NewClientset,
		"NewSimpleClientset": fake.NewSimpleClientset,
		"ensuretest":         func(objects ...runtime.Object) *fake.Clientset { return ensuretest.New(objects...).Client },
	}
}

func TestBasicContractOnFakes(t *testing.T) {
	for name, clientset := range clientsets() {
		t.Run(name, func(t *testing.T) {
			contract.Basic(t, func(*testing.T) ensure.ListClient[*corev1.ConfigMap, *corev1.ConfigMapList] {
				return clientset().CoreV1().ConfigMaps("shop")
			})
		})
	}
	for name, upgrade := range map[string]bool{"dynamic": false, "dynamic with Install": true} {
		t.Run(name, func(t *testing.T) {
			contract.Basic(t, func(*testing.T) ensure.ListClient[*corev1.ConfigMap, *unstructured.UnstructuredList] {
				client := dynamicfake.NewSimpleDynamicClient(scheme.Scheme)
				if upgrade {
					ensuretest.Install(client, nil)
				}
				return ensure.Typed[*corev1.ConfigMap](client.Resource(corev1.SchemeGroupVersion.WithResource("configmaps")).Namespace("shop"), nil)
			})
		})
	}
}

func TestFakesUpdateWhatTheyWereSeededWith(t *testing.T) {
	for name, clientset := range clientsets() {
		for _, meta := range []metav1.ObjectMeta{{Name: "a", Namespace: "shop"}, {Name: "a", Namespace: "shop", UID: "u", ResourceVersion: "7"}} {
			t.Run(name, func(t *testing.T) {
				c := clientset(&corev1.ConfigMap{ObjectMeta: meta, Data: map[string]string{"k": "old", "theirs": "x"}}).CoreV1().ConfigMaps("shop")
				contract.Must(t, c, contract.ConfigMap("a", "k", "new"), ensure.Updated)
				require.Equal(t, map[string]string{"k": "new", "theirs": "x"}, contract.Read(t, c, "a").Data)
				contract.Must(t, c, contract.ConfigMap("a", "k", "new"), ensure.Unchanged)
			})
		}
	}
}

func TestFakesPassOnAnInjectedError(t *testing.T) {
	boom := errors.New("boom")
	for name, clientset := range clientsets() {
		t.Run(name, func(t *testing.T) {
			client := clientset()
			c := client.AppsV1().Deployments("shop")
			contract.Must(t, c, contract.Deployment("web"), ensure.Created)
			contract.Must(t, c, contract.Deployment("web"), ensure.Unchanged)
			client.PrependReactor("patch", "*", func(clienttesting.Action) (bool, runtime.Object, error) { return true, nil, boom })
			for _, name := range []string{"web", "new"} {
				desired := contract.Deployment(name)
				desired.Spec.Paused = true
				_, _, err := ensure.Ensure(t.Context(), c, contract.Owner, desired)
				require.ErrorIs(t, err, boom)
			}
		})
	}
}
