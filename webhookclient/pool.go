package webhookclient

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"os"
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/transport"
	"k8s.io/client-go/util/cert"
)

const (
	defaultTimeout = 30 * time.Second
	// maxIdle is per destination. client-go keeps 25, so after each burst it
	// closes most connections, and the next burst pays for their handshakes.
	maxIdle = 512
)

// pool holds the connections and credentials for one destination.
type pool struct {
	destination
	settings *settings
	sockets  *http.Transport
	// sender is sockets behind the wrappers that add credentials.
	sender    http.RoundTripper
	timeout   time.Duration
	userAgent string
	retired   atomic.Bool
	// users counts the cached hooks; the manager's lock guards it.
	users int
}

func newPool(to destination, s *settings) (*pool, error) {
	config, err := to.credentials(s.credentials)
	if err != nil {
		return nil, err
	}
	wiring, err := config.TransportConfig()
	if err != nil {
		return nil, err
	}
	tlsConfig, err := transport.TLSConfigFor(wiring)
	if err != nil {
		return nil, err
	}
	tlsConfig.ClientSessionCache = tls.NewLRUClientSessionCache(4)
	tlsConfig.DynamicRecordSizingDisabled = true // a new connection would send a review in 1 KB writes
	p := &pool{destination: to, settings: s, timeout: cmp.Or(config.Timeout, defaultTimeout), userAgent: config.UserAgent}
	dial := (&net.Dialer{Timeout: p.timeout}).DialContext
	if wiring.DialHolder != nil {
		dial = func(ctx context.Context, network, address string) (net.Conn, error) {
			ctx, cancel := context.WithTimeout(ctx, p.timeout) // net/http lets a dial outlive its request
			defer cancel()
			return wiring.DialHolder.Dial(ctx, network, address)
		}
	}
	p.sockets = &http.Transport{
		DialContext: p.vetted(dial), TLSClientConfig: tlsConfig, Proxy: config.Proxy,
		TLSHandshakeTimeout: p.timeout, IdleConnTimeout: 90 * time.Second,
		MaxIdleConns: maxIdle, MaxIdleConnsPerHost: maxIdle, MaxResponseHeaderBytes: 1 << 20,
		DisableCompression: config.DisableCompression,
		WriteBufferSize:    16 << 10, // a whole TLS record, so that most reviews take one write
	}
	if config.Proxy == nil && !to.isService() && s.filter == nil {
		p.sockets.Proxy = http.ProxyFromEnvironment
	}
	wiring.UserAgent = "" // its wrapper would copy every request for one header
	p.sender, err = transport.HTTPWrappersForConfig(wiring, p.sockets)
	return p, err
}

// credentials returns a copy of the resolver's config, completed for d.
func (d destination) credentials(resolver AuthenticationInfoResolver) (*rest.Config, error) {
	var given *rest.Config
	var err error
	if d.isService() {
		given, err = resolver.ClientConfigForService(d.service.Name, d.service.Namespace, int(d.service.Port))
	} else {
		given, err = resolver.ClientConfigFor(d.host)
	}
	switch {
	case err != nil:
		return nil, fmt.Errorf("resolve credentials: %w", err)
	case given == nil:
		return nil, errors.New("resolve credentials: the resolver returned no config")
	case given.Transport != nil:
		return nil, errors.New("resolve credentials: a Transport would bypass the CA bundle and the address filter; set Dial or WrapTransport")
	}
	config := *given
	config.UserAgent = cmp.Or(config.UserAgent, "kubekeep-webhookclient")
	config.Host = d.scheme + "://" + d.host
	// HTTP/2 would put every call on one connection, and so on one endpoint.
	config.NextProtos = []string{"http/1.1"}
	if d.isService() && config.ServerName == "" {
		config.ServerName, _, _ = net.SplitHostPort(d.host)
	}
	if d.caBundle == "" {
		return &config, nil
	}
	if _, err := cert.ParseCertsPEM([]byte(d.caBundle)); err != nil {
		return nil, fmt.Errorf("CA bundle: %w", err)
	}
	if len(config.CAData) == 0 && config.CAFile != "" {
		if config.CAData, err = os.ReadFile(config.CAFile); err != nil {
			return nil, err
		}
	}
	config.CAFile, config.CAData = "", slices.Concat(config.CAData, []byte("\n"+d.caBundle))
	return &config, nil
}

type dialFunc = func(ctx context.Context, network, address string) (net.Conn, error)

// vetted resolves a name itself and dials only addresses that it has checked,
// so that a second lookup cannot give another.
func (p *pool) vetted(dial dialFunc) dialFunc {
	if p.settings.filter == nil && p.scheme == "https" {
		return dial
	}
	return func(ctx context.Context, network, address string) (net.Conn, error) {
		host, portText, err := net.SplitHostPort(address)
		if err != nil {
			return nil, err
		}
		port, err := strconv.ParseUint(portText, 10, 16)
		if err != nil {
			return nil, err
		}
		ips, err := net.DefaultResolver.LookupNetIP(ctx, "ip", host)
		for i, ip := range ips {
			candidate := netip.AddrPortFrom(ip.Unmap(), uint16(port))
			if refusal := p.vet(candidate); refusal != nil {
				err = errors.Join(err, classed{fmt.Errorf("address %s is refused: %w", candidate, refusal), OutcomeBlocked})
				continue
			}
			// An address that never answers must leave time for the others.
			attempt, cancel := context.WithTimeout(ctx, p.timeout/time.Duration(len(ips)-i))
			conn, dialErr := dial(attempt, network, candidate.String())
			if cancel(); dialErr == nil {
				return conn, nil
			}
			err = errors.Join(err, dialErr)
		}
		return nil, err
	}
}

func (p *pool) vet(address netip.AddrPort) error {
	if p.scheme == "http" && !address.Addr().IsLoopback() {
		return errPlainHTTP
	}
	if p.settings.filter != nil {
		return p.settings.filter(address)
	}
	return nil
}

func (p *pool) retire() {
	p.retired.Store(true)
	p.sockets.CloseIdleConnections()
}

// callEnded keeps a retired pool from holding the connection of a late call.
func (p *pool) callEnded() {
	if p.retired.Load() {
		p.sockets.CloseIdleConnections()
	}
}
