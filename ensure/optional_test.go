package ensure_test

import (
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime"
	clienttesting "k8s.io/client-go/testing"

	"github.com/kubekeep/kubekeep/ensure"
	"github.com/kubekeep/kubekeep/ensure/ensuretest"
	"github.com/kubekeep/kubekeep/internal/test/contract"
)

func TestAnOptionalObjectIsSkippedUntilItsKindIsServed(t *testing.T) {
	c := ensuretest.New()
	widget := contract.Parse(t, "{apiVersion: example.com/v1, kind: Widget, metadata: {name: w}}")
	gvk := widget.GroupVersionKind()
	widgets := ensure.Dynamic(c.Dynamic.Resource(gvk.GroupVersion().WithResource("widgets")).Namespace("shop"))

	_, _, err := ensure.Ensure(t.Context(), widgets, contract.Owner, widget)
	require.True(t, apierrors.IsNotFound(err), err)
	require.Nil(t, contract.Must(t, widgets, widget, ensure.Skipped, ensure.Optional()).Object)

	c.AddKind(gvk, meta.RESTScopeNamespace)
	contract.Must(t, widgets, widget, ensure.Created, ensure.Optional())
}

func TestOptionalDoesNotHideAMissingNamespace(t *testing.T) {
	c := ensuretest.New()
	c.Client.PrependReactor("patch", "*", func(clienttesting.Action) (bool, runtime.Object, error) {
		return true, nil, apierrors.NewNotFound(corev1.Resource("namespaces"), "shop")
	})
	_, _, err := ensure.Ensure(t.Context(), c.Client.CoreV1().ConfigMaps("shop"), contract.Owner, contract.ConfigMap("a"), ensure.Optional())
	require.ErrorContains(t, err, `namespaces "shop" not found`)
}
