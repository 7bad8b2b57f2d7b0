package webhookclient

import (
	"cmp"
	"errors"
	"fmt"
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
		config.Service = &ClientConfigService{
			Name:      s.Name,
			Namespace: s.Namespace,
			Path:      ptr.Deref(s.Path, ""),
			Port:      ptr.Deref(s.Port, httpsPort),
		}
	}
	return config
}

const httpsPort = 443

// address is a config's URL or its Service, in a form that can be compared.
type address struct {
	url       string
	service   ClientConfigService
	isService bool
}

func (c *ClientConfig) address() address {
	if c.Service == nil {
		return address{url: c.URL}
	}
	service := *c.Service
	service.Port = cmp.Or(service.Port, httpsPort)
	return address{service: service, isService: true}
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

// parse checks the address, and returns its URL and its destination.
func (a address) parse(caBundle []byte) (*url.URL, destination, error) {
	var target *url.URL
	var err error
	if a.isService {
		target, err = serviceURL(a.service)
	} else {
		target, err = parseURL(a.url)
	}
	if err != nil {
		return nil, destination{}, err
	}
	defaultPort := "443"
	if target.Scheme == "http" {
		defaultPort = "80"
	}
	host := net.JoinHostPort(target.Hostname(), cmp.Or(target.Port(), defaultPort))
	to := destination{scheme: target.Scheme, host: host, service: a.service, caBundle: string(caBundle)}
	to.service.Path = ""
	return target, to, nil
}

func serviceURL(s ClientConfigService) (*url.URL, error) {
	if problems := validation.IsDNS1123Label(s.Name); len(problems) > 0 {
		return nil, fmt.Errorf("invalid Service name: %s", problems[0])
	}
	if problems := validation.IsDNS1123Label(s.Namespace); len(problems) > 0 {
		return nil, fmt.Errorf("invalid Service namespace: %s", problems[0])
	}
	if problems := validation.IsValidPortNum(int(s.Port)); len(problems) > 0 {
		return nil, fmt.Errorf("invalid Service port: %s", problems[0])
	}
	path := "/" + strings.TrimPrefix(s.Path, "/")
	u := &url.URL{Scheme: "https", Host: serviceHost(s.Name, s.Namespace, int(s.Port)), Path: path}
	if unescaped, err := url.PathUnescape(path); err == nil {
		u.Path = unescaped
		u.RawPath = path
	}
	return u, nil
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
	case u.Hostname() == "" || (u.Scheme != "https" && u.Scheme != "http"):
		return nil, errors.New("the URL must start with https:// and a host")
	case u.User != nil:
		return nil, errors.New("the URL must not hold a user or a password")
	case u.RawQuery != "" || u.Fragment != "":
		return nil, errors.New("the URL must not have a query or a fragment")
	case u.Scheme == "http" && !isLoopback(u.Hostname()):
		return nil, errPlainHTTP
	}
	return u, nil
}

func isLoopback(host string) bool {
	ip, _ := netip.ParseAddr(host)
	return ip.IsLoopback() || host == "localhost"
}

var errPlainHTTP = errors.New("plain HTTP is allowed only to a loopback address")
