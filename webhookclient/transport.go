package webhookclient

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/http/httptrace"
	"os"
	"slices"
	"sync/atomic"
	"time"

	"k8s.io/client-go/rest"
	clienttransport "k8s.io/client-go/transport"

	"github.com/kubekeep/kubekeep/internal/bounded"
)

const (
	defaultTimeout = 30 * time.Second
	// maxIdle is per destination. client-go keeps 25, so after each burst it
	// closes most connections, and the next burst pays for their handshakes.
	maxIdle = 512
)

// transport holds the connections and TLS sessions made with one set of
// credentials. Both keep the identity of their first handshake, so a new
// certificate needs a new transport.
type transport struct {
	credentials credentials
	// files has the contents of the certificate files that were loaded, by name.
	files   map[string][]byte
	sockets *http.Transport
	// authenticated is sockets behind the wrappers that add credentials.
	authenticated http.RoundTripper
	timeout       time.Duration
	maxResponse   int64
}

func newTransport(to destination, s *settings, resolved credentials) (*transport, error) {
	config := *resolved.config
	files, err := loadCertificates(&config.TLSClientConfig, to.caBundle)
	if err != nil {
		return nil, err
	}
	transportConfig, err := config.TransportConfig()
	if err != nil {
		return nil, err
	}
	tlsConfig, err := clienttransport.TLSConfigFor(transportConfig)
	if err != nil {
		return nil, err
	}
	if !transportConfig.HasCertCallback() { // a resumed session would not ask a plugin for its new certificate
		tlsConfig.ClientSessionCache = tls.NewLRUClientSessionCache(4)
	}
	tlsConfig.DynamicRecordSizingDisabled = true // a new connection would send a review in 1 KB writes

	timeout := cmp.Or(config.Timeout, defaultTimeout)
	d := dialer{dial: new(net.Dialer).DialContext, timeout: timeout, filter: s.filter, plainHTTP: to.scheme == "http"}
	if transportConfig.DialHolder != nil {
		d.dial = transportConfig.DialHolder.Dial
	}
	sockets := &http.Transport{
		DialContext:            d.dialContext,
		Proxy:                  config.Proxy,
		TLSClientConfig:        tlsConfig,
		TLSHandshakeTimeout:    timeout,
		IdleConnTimeout:        90 * time.Second,
		MaxIdleConns:           maxIdle,
		MaxIdleConnsPerHost:    maxIdle,
		MaxResponseHeaderBytes: 1 << 20,
		DisableCompression:     config.DisableCompression,
		WriteBufferSize:        16 << 10, // a whole TLS record, so that most reviews take one write
	}
	if config.Proxy == nil && !to.isService() && s.filter == nil {
		sockets.Proxy = http.ProxyFromEnvironment
	}
	transportConfig.UserAgent = "" // its wrapper would copy every request for one header
	authenticated, err := clienttransport.HTTPWrappersForConfig(transportConfig, sockets)
	if err != nil {
		return nil, err
	}
	return &transport{
		credentials:   resolved,
		files:         files,
		sockets:       sockets,
		authenticated: authenticated,
		timeout:       timeout,
		maxResponse:   s.maxResponse,
	}, nil
}

// loadCertificates replaces c's file names by their contents, and adds caBundle
// to its CAs. It returns the files to watch. The key is not among them, because
// it changes only with its certificate.
func loadCertificates(c *rest.TLSClientConfig, caBundle string) (map[string][]byte, error) {
	loaded := rest.Config{TLSClientConfig: *c}
	if err := rest.LoadTLSFiles(&loaded); err != nil {
		return nil, err
	}
	files := map[string][]byte{}
	if c.CertFile != "" && len(c.CertData) == 0 {
		files[c.CertFile] = loaded.CertData
	}
	if c.CAFile != "" && len(c.CAData) == 0 {
		files[c.CAFile] = loaded.CAData
	}
	if caBundle != "" {
		loaded.CAData = slices.Concat(loaded.CAData, []byte("\n"+caBundle))
	}
	// A file that is being rewritten must not pass for no certificate at all.
	for name, data := range map[string][]byte{c.CertFile: loaded.CertData, c.KeyFile: loaded.KeyData, c.CAFile: loaded.CAData} {
		if name != "" && len(data) == 0 {
			return nil, fmt.Errorf("%s is empty", name)
		}
	}
	*c = loaded.TLSClientConfig
	c.CertFile = ""
	c.KeyFile = ""
	c.CAFile = ""
	return files, nil
}

// filesChanged compares contents, since two writes can have one modification time.
func (t *transport) filesChanged() bool {
	for name, loaded := range t.files {
		data, err := os.ReadFile(name)
		if err == nil && !bytes.Equal(data, loaded) {
			return true
		}
	}
	return false
}

// reply is a response whose body has been read and closed.
type reply struct {
	response *http.Response
	body     []byte
}

// checkStatus returns an error unless the status is 2xx.
func (r reply) checkStatus() error {
	if r.response.StatusCode/100 == 2 {
		return nil
	}
	excerpt := r.body[:min(len(r.body), 256)]
	return classify(OutcomeStatus, fmt.Errorf("the webhook answered %s: %q", r.response.Status, excerpt))
}

// send returns when ctx ends, at the latest.
func (t *transport) send(ctx context.Context, request *http.Request) (reply, error) {
	config := t.credentials.config
	if config.ExecProvider == nil && config.AuthProvider == nil {
		return t.roundTrip(ctx, request)
	}
	// client-go runs a credential plugin inside RoundTrip, and gives it no context.
	var answer reply
	var err error
	done := make(chan struct{})
	go func() {
		defer close(done)
		defer recoverAsError(&err)
		answer, err = t.roundTrip(ctx, request)
	}()
	select {
	case <-done:
		return answer, err
	case <-ctx.Done():
		return reply{}, ctx.Err()
	}
}

func (t *transport) roundTrip(ctx context.Context, request *http.Request) (reply, error) {
	var reused atomic.Bool
	trace := &httptrace.ClientTrace{GotConn: func(conn httptrace.GotConnInfo) { reused.Store(conn.Reused) }}
	response, err := t.authenticated.RoundTrip(request.WithContext(httptrace.WithClientTrace(ctx, trace)))
	if err != nil {
		// A peer that lost one old connection has probably lost the idle ones too, and
		// each would fail another call. A caller that cancels shows nothing of the kind.
		if reused.Load() && !errors.Is(ctx.Err(), context.Canceled) {
			t.sockets.CloseIdleConnections()
		}
		return reply{}, withDeadline(ctx, err)
	}
	defer func() { _ = response.Body.Close() }() // a reply that was read whole is good

	// After an upgrade, no deadline would hold.
	if response.StatusCode < 200 || response.StatusCode/100 == 3 {
		return reply{}, classify(OutcomeStatus, fmt.Errorf("the webhook answered %s, and redirects and upgrades are refused", response.Status))
	}
	body, err := bounded.ReadAll(response.Body, response.ContentLength, t.maxResponse)
	if err == nil {
		err = ctx.Err() // a webhook that sees us hang up may end its reply early, and cleanly
	}
	if err != nil {
		return reply{}, fmt.Errorf("read the reply: %w", withDeadline(ctx, err))
	}
	return reply{response: response, body: body}, nil
}

// withDeadline adds the reason that net/http leaves out of some cancellations.
func withDeadline(ctx context.Context, err error) error {
	deadline, ok := ctx.Deadline()
	expired := ok && !time.Now().Before(deadline)
	if expired && !errors.Is(err, context.DeadlineExceeded) {
		return fmt.Errorf("%w: %w", context.DeadlineExceeded, err)
	}
	return err
}
