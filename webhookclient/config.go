package webhookclient

import (
	"cmp"
	"errors"
	"fmt"
	"hash/maphash"
	"net"
	"net/netip"
	"net/url"
	"strconv"
	"strings"

	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/utils/ptr"
)

// ClientConfig says where a webhook is. It needs a URL or a Service; if it has
// both, the Service counts.
type ClientConfig struct {
	// Name appears in errors and events. Configs that differ only in it share a client.
	Name string
	// URL is https, or http to a loopback address, with no user, query or fragment.
	URL string
	// CABundle holds PEM certificates to trust, besides those of the
	// AuthenticationInfoResolver. With neither, the system's are trusted.
	CABundle []byte
	Service  *ClientConfigService
}

// ClientConfigService names a webhook's Service.
type ClientConfigService struct {
	Name      string
	Namespace string
	Path      string
	// Port is the Service's; zero means 443.
	Port int32
}

// ConfigFor converts the clientConfig of a webhook configuration.
func ConfigFor(name string, from admissionregistrationv1.WebhookClientConfig) ClientConfig {
	config := ClientConfig{Name: name, URL: ptr.Deref(from.URL, ""), CABundle: from.CABundle}
	if s := from.Service; s != nil {
		config.Service = &ClientConfigService{Name: s.Name, Namespace: s.Namespace, Path: ptr.Deref(s.Path, ""), Port: ptr.Deref(s.Port, httpsPort)}
	}
	return config
}

const httpsPort = 443

// identity is what tells one cached client from another, but for the CA bundle.
type identity struct {
	url     string
	service ClientConfigService
}

func (c *ClientConfig) identity() identity {
	if c.Service == nil {
		return identity{url: c.URL}
	}
	id := identity{service: *c.Service}
	id.service.Port = cmp.Or(id.service.Port, httpsPort)
	return id
}

// hash is quicker than maphash.Comparable, in which each field waits for the one before it.
func (id *identity) hash(seed maphash.Seed) uint64 {
	s := &id.service
	return maphash.String(seed, id.url) + 3*maphash.String(seed, s.Name) + 5*maphash.String(seed, s.Namespace) + 7*maphash.String(seed, s.Path) + uint64(s.Port)
}

// destination is all that decides whether two configs can share connections.
type destination struct {
	scheme, host string
	// service has no Path, and is zero for a URL.
	service  ClientConfigService
	caBundle string
}

func (d destination) isService() bool { return d.service.Name != "" }

func serviceHost(name, namespace string, port int) string {
	return net.JoinHostPort(name+"."+namespace+".svc", strconv.Itoa(port))
}

// locate checks the identity, and returns its URL and its destination.
func (id identity) locate(caBundle []byte) (*url.URL, destination, error) {
	s := id.service
	if s.Port == 0 { // a Service always has one
		u, err := parseURL(id.url)
		if err != nil {
			return nil, destination{}, err
		}
		port := cmp.Or(u.Port(), map[string]string{"https": "443", "http": "80"}[u.Scheme])
		return u, destination{scheme: u.Scheme, host: net.JoinHostPort(u.Hostname(), port), caBundle: string(caBundle)}, nil
	}
	for field, problems := range map[string][]string{
		"name": validation.IsDNS1123Label(s.Name), "namespace": validation.IsDNS1123Label(s.Namespace), "port": validation.IsValidPortNum(int(s.Port)),
	} {
		if len(problems) > 0 {
			return nil, destination{}, fmt.Errorf("invalid Service %s: %s", field, problems[0])
		}
	}
	path := "/" + strings.TrimPrefix(s.Path, "/")
	u := &url.URL{Scheme: "https", Host: serviceHost(s.Name, s.Namespace, int(s.Port)), Path: path}
	if unescaped, err := url.PathUnescape(path); err == nil {
		u.Path, u.RawPath = unescaped, path
	}
	s.Path = ""
	return u, destination{scheme: u.Scheme, host: u.Host, service: s, caBundle: string(caBundle)}, nil
}

// parseURL never repeats the URL in an error, as it may hold a password.
func parseURL(text string) (*url.URL, error) {
	if text == "" {
		return nil, errors.New("the config has neither a URL nor a Service")
	}
	u, err := url.Parse(text)
	switch {
	case err != nil && strings.Contains(text, "@"):
		return nil, errors.New("unparsable URL")
	case err != nil:
		return nil, fmt.Errorf("unparsable URL: %w", errors.Unwrap(err))
	case u.Hostname() == "" || u.Scheme != "https" && u.Scheme != "http":
		return nil, errors.New("the URL must start with https:// and a host")
	case u.User != nil:
		return nil, errors.New("the URL must not hold a user or a password")
	case u.RawQuery != "" || u.Fragment != "":
		return nil, errors.New("the URL must not have a query or a fragment")
	}
	if ip, _ := netip.ParseAddr(u.Hostname()); u.Scheme == "http" && !ip.IsLoopback() && u.Hostname() != "localhost" {
		return nil, errPlainHTTP
	}
	return u, nil
}

var errPlainHTTP = errors.New("plain HTTP is allowed only to a loopback address")
