package bundle_test

import (
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/kubekeep/kubekeep/ensure"
	"github.com/kubekeep/kubekeep/ensure/bundle"
	"github.com/kubekeep/kubekeep/ensure/ensuretest"
	"github.com/kubekeep/kubekeep/internal/test/contract"
)

// countedText counts how often it is encoded. A fingerprint does not look into a function.
type countedText struct{ count func(int32) int32 }

func (c countedText) MarshalJSON() ([]byte, error) {
	c.count(1)
	return []byte(`"v"`), nil
}

func TestAMemberThatIsGivenAsBeforeGetsABodyOnlyIfItsObjectHasChanged(t *testing.T) {
	b := backend(ensuretest.New())
	var bodies atomic.Int32
	settings := contract.Parse(t, `{apiVersion: v1, kind: ConfigMap, metadata: {name: a}}`)
	settings.Object["data"] = map[string]any{"k": countedText{bodies.Add}}
	objects := contract.Objects{settings}

	b.Install(t, objects, contract.Summary(1, 0, 0, 0))
	b.Install(t, objects, contract.Summary(0, 0, 1, 0))
	require.EqualValues(t, 1, bodies.Load())

	b.Change(t, contract.ConfigMap("a"), setData("edited"))
	b.Install(t, objects, contract.Summary(0, 1, 0, 0))
	require.EqualValues(t, 2, bodies.Load())
}

func TestAUsedClusterNoticesWhatIsGivenDifferently(t *testing.T) {
	b := backend(ensuretest.New())
	settings := contract.Parse(t, `{apiVersion: v1, kind: ConfigMap, metadata: {name: a}, data: {k: v}}`)
	objects := contract.Objects{settings}
	b.Install(t, objects, contract.Summary(1, 0, 0, 0))

	require.NoError(t, unstructured.SetNestedField(settings.Object, "changed in place", "data", "k"))
	b.Install(t, objects, contract.Summary(0, 1, 0, 0))

	_, _, err := bundle.Ensure(t.Context(), b.Bundles, b.ID(), objects, bundle.For(nil, ensure.ReadyWhen[*unstructured.Unstructured](nil)))
	require.ErrorContains(t, err, "ReadyWhen")
}
