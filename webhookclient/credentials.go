package webhookclient

import (
	"fmt"
	"net"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
)

// AuthenticationInfoResolver gives the credentials, TLS settings, Dial, Proxy,
// WrapTransport and Timeout for a destination. It is asked once for each
// connection pool, and the config that it returns is never modified.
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
func NewDefaultAuthenticationInfoResolver(kubeconfigFile string) (AuthenticationInfoResolver, error) {
	if kubeconfigFile == "" {
		return usersResolver(nil), nil
	}
	file, err := clientcmd.LoadFromFile(kubeconfigFile)
	if err == nil {
		err = clientcmd.ResolveLocalPaths(file)
	}
	if err != nil {
		return nil, fmt.Errorf("read webhook credentials: %w", err)
	}
	return usersResolver(file.AuthInfos), nil
}

func usersResolver(users map[string]*clientcmdapi.AuthInfo) AuthenticationInfoResolverFunc {
	return func(hostPort string) (*rest.Config, error) {
		for _, name := range userNames(hostPort) {
			if user := users[name]; user != nil {
				return clientcmd.NewNonInteractiveClientConfig(clientcmdapi.Config{
					AuthInfos: map[string]*clientcmdapi.AuthInfo{name: user},
					Clusters:  map[string]*clientcmdapi.Cluster{name: {Server: "https://" + hostPort}},
					Contexts:  map[string]*clientcmdapi.Context{name: {AuthInfo: name, Cluster: name}},
				}, name, &clientcmd.ConfigOverrides{}, nil).ClientConfig()
			}
		}
		return &rest.Config{}, nil
	}
}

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
