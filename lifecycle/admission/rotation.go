package admission

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/util/cert"

	"github.com/kubekeep/kubekeep/internal/pki"
)

// The keys of the Secret, besides tls.crt and tls.key.
const (
	// bundleKey holds the CA that signs, then the one that is coming or going.
	bundleKey = "ca.crt"
	caKey     = "ca.key"
	// nextCAKey is there only while the second CA is the coming one.
	nextCAKey = "next-ca.key"
	// stepKey holds when a rotation may take its next step.
	stepKey = "next-step"
)

// material is the content of the Secret. A rotation has three steps, each an
// Overlap after the last: trust a new CA, serve under it, distrust the old one.
type material struct {
	ca, serving pki.Pair
	// other has a Key if it is coming, none if it is going, and is zero between rotations.
	other  pki.Pair
	stepAt time.Time
	// parsed is serving's.
	parsed tls.Certificate
}

func (m material) bundle() []byte { return slices.Concat(m.ca.Cert, m.other.Cert) }

func (m material) data() map[string][]byte {
	data := map[string][]byte{
		corev1.TLSCertKey: m.serving.Cert, corev1.TLSPrivateKeyKey: m.serving.Key,
		bundleKey: m.bundle(), caKey: m.ca.Key, nextCAKey: m.other.Key,
	}
	if m.other.Cert != nil {
		data[stepKey] = []byte(m.stepAt.UTC().Format(time.RFC3339Nano))
	}
	maps.DeleteFunc(data, func(_ string, value []byte) bool { return len(value) == 0 })
	return data
}

func parseMaterial(data map[string][]byte) (m material, err error) {
	authorities, err := cert.ParseCertsPEM(data[bundleKey])
	if err != nil {
		return m, err
	}
	m.serving, m.ca.Key = pki.Pair{Cert: data[corev1.TLSCertKey], Key: data[corev1.TLSPrivateKeyKey]}, data[caKey]
	var errs [6]error
	m.ca.Cert, errs[0] = cert.EncodeCertificates(authorities[0])
	_, errs[1] = m.ca.TLS()
	if m.parsed, errs[2] = m.serving.TLS(); errs[2] == nil {
		errs[2] = m.parsed.Leaf.CheckSignatureFrom(authorities[0])
	}
	if len(authorities) > 1 {
		m.other.Cert, errs[3] = cert.EncodeCertificates(authorities[1])
		m.stepAt, errs[4] = time.Parse(time.RFC3339Nano, string(data[stepKey]))
		if m.other.Key = data[nextCAKey]; m.other.Key != nil {
			_, errs[5] = m.other.TLS()
		}
	}
	return m, errors.Join(errs[:]...)
}

// dueAt is when the next step is: with two thirds of the lifetime gone, for the first.
func (m material) dueAt() time.Time {
	if m.other.Cert != nil {
		return m.stepAt
	}
	leaf := m.parsed.Leaf
	return leaf.NotAfter.Add(-(leaf.NotAfter.Sub(leaf.NotBefore) - pki.Backdate) / 3)
}

// serve issues a serving certificate under the signing CA. It keeps the hosts of
// the last one, which replicas of another release may still need.
func (m material) serve(hosts []string) (_ material, err error) {
	if leaf := m.parsed.Leaf; leaf != nil {
		hosts = slices.Concat(hosts, leaf.DNSNames)
		for _, ip := range leaf.IPAddresses {
			hosts = append(hosts, ip.String())
		}
	}
	if m.serving, err = m.ca.Issue(x509.ExtKeyUsageServerAuth, slices.Compact(slices.Sorted(slices.Values(hosts)))...); err == nil {
		m.parsed, err = m.serving.TLS()
	}
	return m, err
}

// rotation is what decides on the next material.
type rotation struct {
	CertificateConfig
	now time.Time
	// forced begins a rotation before it is due.
	forced bool
	// published says that the webhook configurations trust the whole bundle.
	published bool
}

// next returns m after at most one step. The zero m is absent or unreadable.
func (r rotation) next(m material) (_ material, err error) {
	newCA := func() (pki.Pair, error) { return pki.NewCA("kubekeep webhook CA", r.now.Add(r.Lifetime)) }
	if m.parsed.Leaf == nil || !r.now.Before(m.parsed.Leaf.NotAfter) { // nothing works, so nothing is waited for
		m.other = pki.Pair{}
		if m.ca, err = newCA(); err != nil {
			return m, err
		}
		return m.serve(r.Hosts)
	}
	switch due := !r.now.Before(m.dueAt()); {
	case slices.ContainsFunc(r.Hosts, func(host string) bool { return m.parsed.Leaf.VerifyHostname(host) != nil }):
		return m.serve(r.Hosts)
	case m.other.Cert == nil && (due || r.forced):
		m.other, err = newCA()
		m.stepAt = r.now.Add(r.Overlap)
	case due && m.other.Key != nil && r.published:
		m.ca, m.other, m.stepAt = m.other, pki.Pair{Cert: m.ca.Cert}, r.now.Add(r.Overlap)
		return m.serve(r.Hosts)
	case due && m.other.Key == nil:
		m.other = pki.Pair{}
	}
	return m, err
}
