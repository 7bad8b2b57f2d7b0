package webhookclient

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"sync"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
)

// AuthenticationInfoResolver gives the credentials, TLS settings, Dial, Proxy,
// WrapTransport and Timeout for a destination. The first call through a
// connection pool asks it, on another goroutine, and the next asks again if it
// failed. The config that it returns is never modified.
type AuthenticationInfoResolver interface {
	ClientConfigFor(hostPort string) (*rest.Config, error)
	ClientConfigForService(serviceName, serviceNamespace string, servicePort int) (*rest.Config, error)
}

// AuthenticationInfoResolverWrapper decorates a resolver.
type AuthenticationInfoResolverWrapper func(AuthenticationInfoResolver) AuthenticationInfoResolver

// AuthenticationInfoResolverFunc makes one function an
// [AuthenticationInfoResolver]. A Service comes to it as name.namespace.svc:port.
type AuthenticationInfoResolverFunc func(hostPort string) (*rest.Config, error)

// ClientConfigFor calls f.
func (f AuthenticationInfoResolverFunc) ClientConfigFor(hostPort string) (*rest.Config, error) {
	return f(hostPort)
}

// ClientConfigForService calls f.
func (f AuthenticationInfoResolverFunc) ClientConfigForService(name, namespace string, port int) (*rest.Config, error) {
	return f(serviceHost(name, namespace, port))
}

// NewDefaultAuthenticationInfoResolver reads credentials from the users of a
// kubeconfig file, or gives none if kubeconfigFile is empty. It takes the first
// user named for the host and port, then for its wildcards (*.ns.svc:8443,
// *.svc:8443), then on port 443 for those without the port, then "*". It never
// uses the file's current context.
//
// The file is read again whenever the resolver is asked, so a change takes
// effect after [ClientManager.Invalidate]. While the file is missing or empty,
// the users that were last read still count.
func NewDefaultAuthenticationInfoResolver(kubeconfigFile string) (AuthenticationInfoResolver, error) {
	if kubeconfigFile == "" {
		return AuthenticationInfoResolverFunc(anonymous), nil
	}
	path, err := filepath.Abs(kubeconfigFile)
	if err != nil {
		return nil, err
	}
	file := &kubeconfig{path: path}
	if err := file.load(); err != nil {
		return nil, err
	}
	return AuthenticationInfoResolverFunc(file.configFor), nil
}

func anonymous(string) (*rest.Config, error) { return &rest.Config{}, nil }

type kubeconfig struct {
	path string

	mu    sync.Mutex
	users map[string]*clientcmdapi.AuthInfo
}

func (k *kubeconfig) load() error {
	file, err := clientcmd.LoadFromFile(k.path)
	if err == nil {
		err = clientcmd.ResolveLocalPaths(file)
	}
	if err != nil {
		return fmt.Errorf("read webhook credentials: %w", err)
	}
	k.users = file.AuthInfos
	return nil
}

func (k *kubeconfig) configFor(hostPort string) (*rest.Config, error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if info, err := os.Stat(k.path); err == nil && info.Size() > 0 {
		if err := k.load(); err != nil {
			return nil, err
		}
	}
	for _, name := range userNames(hostPort) {
		user := k.users[name]
		if user == nil {
			continue
		}
		single := clientcmdapi.Config{
			AuthInfos: map[string]*clientcmdapi.AuthInfo{name: user},
			Clusters:  map[string]*clientcmdapi.Cluster{name: {Server: "https://" + hostPort}},
			Contexts:  map[string]*clientcmdapi.Context{name: {AuthInfo: name, Cluster: name}},
		}
		return clientcmd.NewNonInteractiveClientConfig(single, name, &clientcmd.ConfigOverrides{}, nil).ClientConfig()
	}
	return anonymous(hostPort)
}

// userNames lists the users that may stand for hostPort, the most specific first.
func userNames(hostPort string) (names []string) {
	targets := []string{hostPort}
	if host, port, _ := net.SplitHostPort(hostPort); port == "443" {
		targets = append(targets, host)
	}
	for _, target := range targets {
		names = append(names, target)
		for i, c := range target {
			if c == '.' {
				names = append(names, "*"+target[i:])
			}
		}
	}
	return append(names, "*")
}

// credentials is one answer of the resolver.
type credentials struct {
	config *rest.Config
	// invalidations is the manager's count from before the resolver was asked.
	invalidations int64
}

// restConfigFor returns a copy of the resolver's config, completed for the destination.
func restConfigFor(to destination, resolver AuthenticationInfoResolver) (*rest.Config, error) {
	var given *rest.Config
	var err error
	if to.isService() {
		given, err = resolver.ClientConfigForService(to.service.Name, to.service.Namespace, int(to.service.Port))
	} else {
		given, err = resolver.ClientConfigFor(to.host)
	}
	switch {
	case err != nil:
		return nil, err
	case given == nil:
		return nil, errors.New("the resolver returned no config")
	case given.Transport != nil:
		return nil, errors.New("a Transport would bypass the CA bundle and the address filter; set Dial or WrapTransport")
	}
	config := *given
	config.UserAgent = cmp.Or(config.UserAgent, "kubekeep-webhookclient")
	config.Host = to.scheme + "://" + to.host
	// HTTP/2 would put every call on one connection, and so on one endpoint.
	config.NextProtos = []string{"http/1.1"}
	if to.isService() && config.ServerName == "" {
		config.ServerName, _, _ = net.SplitHostPort(to.host)
	}
	return &config, nil
}
