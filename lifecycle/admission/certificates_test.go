package admission_test

import (
	"crypto/x509"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	clienttesting "k8s.io/client-go/testing"
	"k8s.io/client-go/util/cert"

	"github.com/kubekeep/kubekeep/ensure"
	"github.com/kubekeep/kubekeep/internal/test/contract"
	"github.com/kubekeep/kubekeep/lifecycle/admission"
)

const host = "hook.shop.svc"

func (f fixture) certificateConfig(hosts ...string) admission.CertificateConfig {
	return admission.CertificateConfig{Client: f.Client, Namespace: "shop", Secret: "tls", Hosts: hosts, Lifetime: time.Hour, Overlap: 2 * time.Minute}
}

func (f fixture) certificates(t *testing.T, hosts ...string) *admission.Certificates {
	t.Helper()
	c, err := admission.StartCertificates(t.Context(), f.certificateConfig(hosts...))
	require.NoError(t, err)
	stopAtEnd(t, c)
	return c
}

// verify checks a served certificate as a caller with this bundle would.
func verify(t *testing.T, c *admission.Certificates, bundle []byte, host string) *x509.Certificate {
	t.Helper()
	served, err := c.TLSConfig().GetCertificate(nil)
	require.NoError(t, err)
	roots, err := cert.NewPoolFromBytes(bundle)
	require.NoError(t, err)
	_, err = served.Leaf.Verify(x509.VerifyOptions{Roots: roots, DNSName: host})
	require.NoError(t, err)
	return served.Leaf
}

func (f fixture) registeredBundle(t *testing.T) []byte {
	return contract.Read(t, f.hooks, "hook").Webhooks[0].ClientConfig.CABundle
}

func (f fixture) replica(t *testing.T) *admission.Certificates {
	config := f.config()
	config.Certificates = f.certificates(t, host)
	start(t, config)
	return config.Certificates
}

func TestRenewalNeverBreaksACallerThatLags(t *testing.T) {
	bubble(t, func(t *testing.T, f fixture) {
		replicas := []*admission.Certificates{f.replica(t), f.replica(t)}
		serials := map[string]bool{}
		lagging := f.registeredBundle(t)
		for range 100 {
			<-time.After(time.Minute)
			synctest.Wait()
			current := f.registeredBundle(t)
			for _, c := range replicas {
				verify(t, c, lagging, host)
				serials[verify(t, c, current, host).SerialNumber.String()] = true
			}
			lagging = current
		}
		require.Len(t, serials, 3)
		authorities, err := cert.ParseCertsPEM(lagging)
		require.NoError(t, err)
		require.Len(t, authorities, 1)
	})
}

func TestANewCAIsNotUsedUntilItIsRegistered(t *testing.T) {
	bubble(t, func(t *testing.T, f fixture) {
		var down atomic.Bool
		f.Client.PrependReactor("patch", "mutatingwebhookconfigurations", func(clienttesting.Action) (bool, runtime.Object, error) {
			return down.Load(), nil, assert.AnError
		})
		c := f.replica(t)
		before := verify(t, c, f.registeredBundle(t), host)
		down.Store(true)
		require.NoError(t, c.Rotate(t.Context()))
		<-time.After(10 * time.Minute)
		require.NoError(t, stop(f.certificates(t, host))) // another replica tries to start
		synctest.Wait()
		require.Equal(t, before, verify(t, c, f.registeredBundle(t), host))
		down.Store(false)
		<-time.After(10 * time.Minute)
		require.NotEqual(t, before, verify(t, c, f.registeredBundle(t), host))
	})
}

func TestALostOrDamagedSecretComesBackWithTheSameCA(t *testing.T) {
	bubble(t, func(t *testing.T, f fixture) {
		f.certificates(t, host)
		secrets := f.Client.CoreV1().Secrets("shop")
		original := contract.Read(t, secrets, "tls").Data
		require.NoError(t, ensure.Delete(t.Context(), secrets, "tls"))
		synctest.Wait()
		contract.Edit(t, secrets, "tls", func(s *corev1.Secret) { s.Data["tls.key"] = []byte("junk") })
		synctest.Wait()
		require.Equal(t, original, contract.Read(t, secrets, "tls").Data)
	})
}

func TestANewHostIsAddedUnderTheSameCA(t *testing.T) {
	bubble(t, func(t *testing.T, f fixture) {
		old := f.certificates(t, host)
		bundle := old.CABundle()
		next := f.certificates(t, "127.0.0.1")
		synctest.Wait()
		verify(t, old, bundle, "127.0.0.1")
		verify(t, next, bundle, host)
	})
}

func TestExpiredMaterialIsReplacedAtStart(t *testing.T) {
	bubble(t, func(t *testing.T, f fixture) {
		require.NoError(t, stop(f.certificates(t, host)))
		<-time.After(2 * time.Hour)
		c := f.certificates(t, host)
		verify(t, c, c.CABundle(), host)
	})
}

func TestSomeoneElsesSecretIsLeftAlone(t *testing.T) {
	bubble(t, func(t *testing.T, f fixture) {
		contract.Must(t, f.Client.CoreV1().Secrets("shop"), contract.Secret("tls", "tls.crt", "theirs"), ensure.Created)
		_, err := admission.StartCertificates(t.Context(), f.certificateConfig(host))
		require.ErrorIs(t, err, ensure.ErrNotOwned)
		_, err = admission.StartCertificates(t.Context(), f.certificateConfig("https://a"))
		require.ErrorContains(t, err, "CertificateConfig.Hosts")
	})
}
