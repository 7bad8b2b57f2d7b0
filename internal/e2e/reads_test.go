package e2e_test

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kubekeep/kubekeep/ensure"
	"github.com/kubekeep/kubekeep/ensure/bundle"
	"github.com/kubekeep/kubekeep/internal/kinds"
	"github.com/kubekeep/kubekeep/internal/object"
	"github.com/kubekeep/kubekeep/internal/remote"
	"github.com/kubekeep/kubekeep/internal/resource"
	"github.com/kubekeep/kubekeep/internal/test/contract"
	"github.com/kubekeep/kubekeep/internal/tree"
)

type countedBody struct {
	io.ReadCloser
	bytes *atomic.Int64
}

func (b countedBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	b.bytes.Add(int64(n))
	return n, err
}

func countingBytes(t *testing.T) (contract.Backend, *atomic.Int64) {
	b := newBackend(t)
	received := &atomic.Int64{}
	b.Bundles = connect(t, plane.Through(func(r *http.Request, next http.RoundTripper) (*http.Response, error) {
		response, err := next.RoundTrip(r)
		if err == nil {
			response.Body = countedBody{response.Body, received}
		}
		return response, err
	}))
	return b, received
}

func TestAKindInManyNamespacesIsListedAsMetadata(t *testing.T) {
	b, received := countingBytes(t)
	var objects contract.Objects
	for range 8 {
		objects = append(objects, contract.In(newNamespace(t), contract.ConfigMap("a", "k", strings.Repeat("x", 50_000))))
	}
	b.Install(t, objects, contract.Summary(8, 0, 0, 0))
	received.Store(0)
	b.Install(t, objects, contract.Summary(0, 0, 8, 0))
	require.Less(t, received.Load(), int64(50_000))
}

func TestALargeMemberIsReadWholeOnlyAfterAChange(t *testing.T) {
	b, received := countingBytes(t)
	text := strings.Repeat("x", 200_000)
	objects := contract.Objects{contract.ConfigMap("a", "k", text)}
	b.Install(t, objects, contract.Summary(1, 0, 0, 0))
	received.Store(0)
	b.Install(t, objects, contract.Summary(0, 0, 1, 0))
	require.Less(t, received.Load(), int64(len(text)/10))

	contract.Edit(t, b.ConfigMaps(), "a", func(cm *corev1.ConfigMap) { cm.Data["k"] = "drift" })
	b.Install(t, objects, contract.Summary(0, 1, 0, 0))
	require.NoError(t, ensure.Delete(t.Context(), b.ConfigMaps(), "a"))
	b.Install(t, objects, contract.Summary(1, 0, 0, 0))
}

func TestANamespaceIsNeverReadAsMetadata(t *testing.T) {
	api, err := resource.Connect(plane.Config)
	require.NoError(t, err)
	at := resource.Place{GroupVersionKind: kinds.Namespace.WithVersion("v1"), Plural: "namespaces"}
	live, err := api.Client(at, resource.Metadata).Get(t.Context(), newNamespace(t))
	require.NoError(t, err)
	state, _ := remote.Gone(live.GetUID())(live)
	require.Equal(t, "still exists, held by the finalizers kubernetes", state)
}

func TestACRDThatIsNeverEstablishedFailsEveryCall(t *testing.T) {
	b := newBackend(t)
	first := b.MiceCRD(t, "v1")
	clashing := b.MiceCRD(t, "v1")
	contract.Must(t, ensure.Dynamic(resourceFor(t, b.Dynamic, first, "")), first, ensure.Created, ensure.WaitReady())
	clashing.SetName("mouses." + b.Namespace + ".example.com")
	require.NoError(t, unstructured.SetNestedField(clashing.Object, "mouses", "spec", "names", "plural"))
	for range 5 {
		_, _, err := bundle.Ensure(t.Context(), b.Bundles, b.ID(), contract.Objects{clashing})
		require.ErrorContains(t, err, "already in use")
	}
}

func TestAChangedCRDIsUpdatedBehindAListingOfMetadata(t *testing.T) {
	b := newBackend(t)
	b.Install(t, contract.Objects{b.MiceCRD(t, "v1")}, contract.Summary(1, 0, 0, 0))
	b.Install(t, contract.Objects{b.MiceCRD(t, "v1")}, contract.Summary(0, 0, 1, 0))
	b.Install(t, contract.Objects{b.MiceCRD(t, "v1", "v2"), b.Mouse(t, "v2", "m")}, contract.Summary(1, 1, 0, 0))
}

func TestABundleWatchesACustomResource(t *testing.T) {
	b := newBackend(t)
	var gets atomic.Int32
	b.Bundles = connect(t, plane.Through(func(r *http.Request, next http.RoundTripper) (*http.Response, error) {
		if r.Method == http.MethodGet && strings.HasSuffix(r.URL.Path, "/mice/m") {
			gets.Add(1)
		}
		return next.RoundTrip(r)
	}))
	objects := contract.Objects{b.MiceCRD(t, "v1"), b.Mouse(t, "v1", "m")}
	b.Install(t, objects, contract.Summary(2, 0, 0, 0))
	gets.Store(0)
	const steps = 10
	b.Install(t, objects, contract.Summary(0, 0, 2, 0), bundle.For(bundle.Kind("Mouse"), ensure.ReadyWhen(func(m *unstructured.Unstructured) (bool, error) {
		step, _, err := unstructured.NestedInt64(m.Object, "step")
		if err == nil && step < steps {
			_, err = b.Mice().Patch(t.Context(), "m", types.MergePatchType, fmt.Appendf(nil, `{"step": %d}`, step+1), metav1.PatchOptions{})
		}
		return step == steps, err
	})))
	require.Less(t, gets.Load(), int32(steps/2), "it polled")
}

func TestADryRunAcceptsAPodWhoseAccountAndClassAreNew(t *testing.T) {
	b := newBackend(t)
	b.Install(t, contract.Objects{
		contract.Parse(t, "{apiVersion: v1, kind: ServiceAccount, metadata: {name: a}}"),
		contract.Parse(t, "{apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, metadata: {name: "+b.Namespace+"}, value: 1}"),
		contract.Parse(t, "{apiVersion: v1, kind: Pod, metadata: {name: a}, spec: {serviceAccountName: a, priorityClassName: "+b.Namespace+", containers: [{name: a, image: a}]}}"),
	}, contract.Summary(3, 0, 0, 0), bundle.DryRun())
	require.Zero(t, b.TakeWrites())
}

// Package tree reads these unions itself, rather than through their marshalers.
func TestATypedCRDConvertsAsItsJSONDoes(t *testing.T) {
	manifest := contract.Parse(t, `{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: a},
		spec: {group: a, scope: Cluster, names: {kind: A, plural: a}, versions: [{name: v1, served: true, storage: false, schema: {openAPIV3Schema: {properties: {
			list: {items: {items: {type: number, maximum: 1, minimum: 0.5, default: 1, enum: [1, 0.5]}}},
			tuple: {items: [{type: string}, {}], additionalItems: false},
			map: {additionalProperties: {additionalProperties: true, required: [a]}},
			empty: {items: {}, additionalProperties: {}}}}}}]}}`)
	typed, err := object.As[*apiextensionsv1.CustomResourceDefinition](manifest, manifest.GroupVersionKind())
	require.NoError(t, err)
	content, err := tree.Desired(typed, true)
	require.NoError(t, err)
	require.Equal(t, manifest.Object, content)
}
