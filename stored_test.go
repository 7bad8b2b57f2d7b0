package kubekeep_test

import (
	"os"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/yaml"

	"github.com/kubekeep/kubekeep/ensure"
	"github.com/kubekeep/kubekeep/ensure/bundle"
	"github.com/kubekeep/kubekeep/ensure/ensuretest"
	"github.com/kubekeep/kubekeep/internal/test/contract"
	"github.com/kubekeep/kubekeep/labels"
	"github.com/kubekeep/kubekeep/lifecycle/admission"
)

var storefront = bundle.ID{Namespace: "shop", Name: "storefront"}

// program makes the calls that stored the fixture.
func program(t *testing.T, c *ensuretest.Cluster) *admission.Certificates {
	settings := contract.ConfigMap("settings", "k", "v")
	settings.BinaryData = map[string][]byte{"b": {1}}
	settings.Labels = labels.ForApp("My Shop")
	_, _, err := ensure.Ensure(t.Context(), c.Client.CoreV1().ConfigMaps("shop"), "example.com/op", settings, ensure.Initial("data.k"))
	require.NoError(t, err)
	_, _, err = bundle.Ensure(t.Context(), c.Bundles, storefront,
		contract.Objects{contract.Namespace("other"), contract.Deployment("web"), contract.In("other", contract.Secret("s", "k", "v"))}, bundle.Prune())
	require.NoError(t, err)
	certificates, err := admission.StartCertificates(t.Context(), admission.CertificateConfig{Client: c.Client, Namespace: "shop", Secret: "tls", Hosts: []string{"hook.shop.svc"}})
	require.NoError(t, err)
	t.Cleanup(func() { certificates.Kill(); require.NoError(t, certificates.Wait()) })
	require.NoError(t, certificates.Rotate(t.Context()))
	return certificates
}

// The fixture is what format v1 left in a cluster; never regenerate it. Its
// throwaway keys date from the instant at which a bubble's clock starts.
func TestWhatFormatV1StoredStillOpens(t *testing.T) {
	data, err := os.ReadFile("testdata/stored-v1.yaml")
	require.NoError(t, err)
	var stored unstructured.UnstructuredList
	require.NoError(t, yaml.Unmarshal(data, &stored))
	var objects []runtime.Object
	for i := range stored.Items {
		objects = append(objects, &stored.Items[i])
	}
	synctest.Test(t, func(t *testing.T) {
		c := ensuretest.New(objects...)
		bundlePEM := program(t, c).CABundle()
		synctest.Wait()
		require.Empty(t, c.Writes())
		require.Equal(t, contract.Read(t, c.Client.CoreV1().Secrets("shop"), "tls").Data["ca.crt"], bundlePEM)
		report, err := bundle.Delete(t.Context(), c.Bundles, storefront)
		require.NoError(t, err)
		require.Equal(t, [2]int{2, 1}, [2]int{report.Count(bundle.Deleted), report.Count(bundle.Kept)})
	})
}
