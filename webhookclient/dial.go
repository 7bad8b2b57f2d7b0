package webhookclient

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"strconv"
	"time"
)

// dialer opens connections within a timeout, to allowed addresses only.
type dialer struct {
	dial      func(ctx context.Context, network, address string) (net.Conn, error)
	timeout   time.Duration
	filter    func(netip.AddrPort) error
	plainHTTP bool
}

func (d dialer) dialContext(ctx context.Context, network, address string) (net.Conn, error) {
	if d.filter == nil && !d.plainHTTP {
		return d.dialWithin(ctx, d.timeout, network, address)
	}
	// Dial the very addresses that were checked, since a second lookup could give others.
	candidates, err := lookUp(ctx, address)
	if err != nil {
		return nil, err
	}
	var failures []error
	for i, candidate := range candidates {
		if err := d.check(candidate); err != nil {
			failures = append(failures, classify(OutcomeBlocked, fmt.Errorf("address %s is refused: %w", candidate, err)))
			continue
		}
		// An address that never answers must leave time for the others.
		share := d.timeout / time.Duration(len(candidates)-i)
		conn, err := d.dialWithin(ctx, share, network, candidate.String())
		if err == nil {
			return conn, nil
		}
		failures = append(failures, err)
	}
	return nil, errors.Join(failures...)
}

// dialWithin sets its own timeout, because net/http lets a dial outlive its request.
func (d dialer) dialWithin(ctx context.Context, timeout time.Duration, network, address string) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	return d.dial(ctx, network, address)
}

func (d dialer) check(address netip.AddrPort) error {
	if d.plainHTTP && !address.Addr().IsLoopback() {
		return errPlainHTTP
	}
	if d.filter != nil {
		return d.filter(address)
	}
	return nil
}

func lookUp(ctx context.Context, hostPort string) ([]netip.AddrPort, error) {
	host, portText, err := net.SplitHostPort(hostPort)
	if err != nil {
		return nil, err
	}
	port, err := strconv.ParseUint(portText, 10, 16)
	if err != nil {
		return nil, err
	}
	ips, err := net.DefaultResolver.LookupNetIP(ctx, "ip", host)
	if err != nil {
		return nil, err
	}
	addresses := make([]netip.AddrPort, len(ips))
	for i, ip := range ips {
		addresses[i] = netip.AddrPortFrom(ip.Unmap(), uint16(port))
	}
	return addresses, nil
}
