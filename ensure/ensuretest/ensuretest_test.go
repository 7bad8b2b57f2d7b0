package ensuretest_test

import (
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/kubernetes/fake"

	"github.com/kubekeep/kubekeep/ensure"
	"github.com/kubekeep/kubekeep/ensure/ensuretest"
	"github.com/kubekeep/kubekeep/internal/test/contract"
)

func TestItAnswersAsAServerDoes(t *testing.T) {
	contract.Run(t, func(*testing.T) contract.Backend {
		return contract.Backend{Client: ensuretest.New().Client, Namespace: "shop"}
	}, contract.Server())
}

func TestInstallKeepsWhatTheFakeHolds(t *testing.T) {
	client := fake.NewClientset(contract.In("shop", contract.ConfigMap("before")))
	ensuretest.Install(client, nil)
	require.NoError(t, client.Tracker().Add(contract.In("shop", contract.ConfigMap("after"))))
	require.NotEmpty(t, contract.Read(t, client.CoreV1().ConfigMaps("shop"), "before").UID)
	list, err := client.CoreV1().ConfigMaps("").List(t.Context(), metav1.ListOptions{})
	require.NoError(t, err)
	require.Len(t, list.Items, 2)
}

func TestAKindIsServedOnceItIsAdded(t *testing.T) {
	c := ensuretest.New()
	gvk := schema.GroupVersionKind{Group: "example.com", Version: "v1", Kind: "Widget"}
	_, err := c.Mapper.RESTMapping(gvk.GroupKind())
	require.True(t, meta.IsNoMatchError(err))
	c.AddKind(gvk, meta.RESTScopeRoot)
	mapping, err := c.Mapper.RESTMapping(gvk.GroupKind())
	require.NoError(t, err)
	widget := contract.Parse(t, "{apiVersion: example.com/v1, kind: Widget, metadata: {name: a}}")
	contract.Must(t, ensure.Dynamic(c.Dynamic.Resource(mapping.Resource)), widget, ensure.Created)
}
