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
		corev1.TLSCertKey:       m.serving.Cert,
		corev1.TLSPrivateKeyKey: m.serving.Key,
		bundleKey:               m.bundle(),
		caKey:                   m.ca.Key,
		nextCAKey:               m.other.Key,
	}
	if m.isRotating() {
		data[stepKey] = []byte(m.stepAt.UTC().Format(time.RFC3339Nano))
	}
	maps.DeleteFunc(data, func(_ string, value []byte) bool { return len(value) == 0 })
	return data
}

func parseMaterial(data map[string][]byte) (material, error) {
	authorities, err := cert.ParseCertsPEM(data[bundleKey])
	if err != nil {
		return material{}, err
	}
	m := material{serving: pki.Pair{Cert: data[corev1.TLSCertKey], Key: data[corev1.TLSPrivateKeyKey]}}
	if m.ca, err = parseCA(authorities[0], data[caKey]); err != nil {
		return material{}, err
	}
	if m.ca.Key == nil {
		return material{}, errors.New("the CA has no key")
	}
	if m.parsed, err = m.serving.TLS(); err != nil {
		return material{}, err
	}
	if err := m.parsed.Leaf.CheckSignatureFrom(authorities[0]); err != nil {
		return material{}, err
	}
	if len(authorities) == 1 {
		return m, nil
	}
	if m.other, err = parseCA(authorities[1], data[nextCAKey]); err != nil {
		return material{}, err
	}
	if m.stepAt, err = time.Parse(time.RFC3339Nano, string(data[stepKey])); err != nil {
		return material{}, err
	}
	return m, nil
}

// parseCA checks that the key, if there is one, is the authority's.
func parseCA(authority *x509.Certificate, key []byte) (pki.Pair, error) {
	encoded, err := cert.EncodeCertificates(authority)
	if err != nil {
		return pki.Pair{}, err
	}
	ca := pki.Pair{Cert: encoded, Key: key}
	if key != nil {
		_, err = ca.TLS()
	}
	return ca, err
}

func (m material) isRotating() bool { return m.other.Cert != nil }

func (m material) lacks(host string) bool { return m.parsed.Leaf.VerifyHostname(host) != nil }

// dueAt is when the next step is: with two thirds of the lifetime gone, for the first.
func (m material) dueAt() time.Time {
	if m.isRotating() {
		return m.stepAt
	}
	leaf := m.parsed.Leaf
	lifetime := leaf.NotAfter.Sub(leaf.NotBefore) - pki.Backdate
	return leaf.NotAfter.Add(-lifetime / 3)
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
	hosts = slices.Sorted(slices.Values(hosts))
	m.serving, err = m.ca.Issue(x509.ExtKeyUsageServerAuth, slices.Compact(hosts)...)
	if err != nil {
		return m, err
	}
	m.parsed, err = m.serving.TLS()
	return m, err
}

// rotation is what decides on the next material.
type rotation struct {
	config CertificateConfig
	now    time.Time
	// forced begins a rotation before it is due.
	forced bool
	// published says that the webhook configurations trust the whole bundle.
	published bool
}

// next returns m after at most one step. The zero m is absent or unreadable.
func (r rotation) next(m material) (material, error) {
	usable := m.parsed.Leaf != nil && r.now.Before(m.parsed.Leaf.NotAfter)
	if !usable {
		return r.startOver(m)
	}
	if slices.ContainsFunc(r.config.Hosts, m.lacks) {
		return m.serve(r.config.Hosts)
	}
	due := !r.now.Before(m.dueAt())
	switch {
	case !m.isRotating() && (due || r.forced):
		return r.trustNewCA(m)
	case due && m.other.Key != nil && r.published:
		return r.serveUnderNewCA(m)
	case due && m.other.Key == nil: // distrust the old CA
		m.other = pki.Pair{}
	}
	return m, nil
}

func (r rotation) newCA() (pki.Pair, error) {
	return pki.NewCA("kubekeep webhook CA", r.now.Add(r.config.Lifetime))
}

// startOver waits for nothing, as no call works with m.
func (r rotation) startOver(m material) (material, error) {
	ca, err := r.newCA()
	if err != nil {
		return m, err
	}
	m.ca = ca
	m.other = pki.Pair{}
	return m.serve(r.config.Hosts)
}

func (r rotation) trustNewCA(m material) (material, error) {
	ca, err := r.newCA()
	if err != nil {
		return m, err
	}
	m.other = ca
	m.stepAt = r.now.Add(r.config.Overlap)
	return m, nil
}

func (r rotation) serveUnderNewCA(m material) (material, error) {
	old := pki.Pair{Cert: m.ca.Cert}
	m.ca = m.other
	m.other = old
	m.stepAt = r.now.Add(r.config.Overlap)
	return m.serve(r.config.Hosts)
}
