package admission

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/http"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/kubernetes"
)

// ServerConfig describes a [Server]. Client, Namespace, one of Service and URL, and one
// of Addr and Listener are required.
type ServerConfig struct {
	Client kubernetes.Interface
	// Namespace holds the Service, the TLS Secret, and the replicas' Pods and Leases.
	Namespace string
	// Service names the Service through which the API server calls, on Port. Zero means 443.
	Service string
	Port    int32
	// URL is the server's https://host[:port], for one outside the cluster.
	URL string

	// Addr is where to listen, such as ":8443".
	Addr string
	// Listener takes the place of Addr. The Server closes it, also if the start fails.
	Listener net.Listener

	// Webhooks each need only Name, Handler and Rules. They get Client, Namespace, Service,
	// URL, Mux, Certificates and Drain from the Server, and Port unless they have one.
	Webhooks []Config
	// Handlers are further ones for POST, by path, such as a CRD's conversion webhook.
	Handlers map[string]http.Handler

	// Certificates needs no field set. Its Client and Namespace default to the Server's,
	// and Secret to "<Service>-tls" or "webhook-<host of URL>-tls". The Server's own host
	// is added to Hosts.
	Certificates CertificateConfig

	// Drain is how long a stopping replica serves on. Zero means 5 seconds.
	Drain time.Duration
	// Observe, if set, is told of each call, concurrently.
	Observe func(Call)
}

func (c ServerConfig) validate() error {
	switch {
	case c.Client == nil:
		return errors.New("ServerConfig.Client is nil")
	case (c.Service == "") == (c.URL == ""):
		return errors.New("exactly one of ServerConfig.Service and ServerConfig.URL must be set")
	case (c.Addr == "") == (c.Listener == nil):
		return errors.New("exactly one of ServerConfig.Addr and ServerConfig.Listener must be set")
	case c.Drain < 0:
		return errors.New("ServerConfig.Drain is negative")
	}
	names := sets.New[string]()
	for i, given := range c.Webhooks {
		elsewhere := differs(given.Namespace, c.Namespace) || differs(given.Service, c.Service) || differs(given.URL, c.URL)
		var err error
		switch {
		case elsewhere || given.Mux != nil || given.Certificates != nil || given.CABundle != nil:
			err = errors.New("its Namespace, Service, URL, Mux, Certificates and CABundle are the Server's to set")
		case names.Has(given.labelValue()):
			err = errors.New("its Name is given twice")
		default: // before the Secret is made
			err = c.webhook(given, &ServeMux{}, nil).validate()
		}
		if err != nil {
			return fmt.Errorf("ServerConfig.Webhooks[%d] (%s): %w", i, given.Name, err)
		}
		names.Insert(given.labelValue())
	}
	return nil
}

func differs(given, servers string) bool { return given != "" && given != servers }

// webhook completes the config of one of the server's webhooks.
func (c ServerConfig) webhook(given Config, mux *ServeMux, certificates *Certificates) Config {
	given.Client = c.Client
	given.Namespace = c.Namespace
	given.Service = c.Service
	given.Port = cmp.Or(given.Port, c.Port)
	given.URL = c.URL
	given.Mux = mux
	given.Certificates = certificates
	given.Drain = c.Drain
	given.Handler = observed(given.Name, given.Handler, c.Observe)
	return given.withDefaults()
}

func (c ServerConfig) certificates() CertificateConfig {
	config := c.Certificates
	config.Client = cmp.Or(config.Client, c.Client)
	config.Namespace = cmp.Or(config.Namespace, c.Namespace)
	host := hostOf(c.webhook(Config{}, nil, nil).server())
	// The name depends on no webhook: releases that answer at one address need one CA.
	name := cmp.Or(c.Service, "webhook-"+strings.ReplaceAll(host, ":", "-"))
	config.Secret = cmp.Or(config.Secret, name+"-tls")
	config.Hosts = append(slices.Clip(config.Hosts), host)
	return config
}
