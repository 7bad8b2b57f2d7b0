package webhookclient

import (
	"fmt"
	"math/rand/v2"
	"net"
	"net/url"
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/labels"
	corelisters "k8s.io/client-go/listers/core/v1"
	discoverylisters "k8s.io/client-go/listers/discovery/v1"
	"k8s.io/utils/ptr"
)

// ServiceResolver finds an address for a Service's port. It is asked for every
// call, so it must be quick. Only the URL's Host is used.
type ServiceResolver interface {
	ResolveEndpoint(namespace, name string, port int32) (*url.URL, error)
}

// ServiceResolverFunc makes a function a [ServiceResolver].
type ServiceResolverFunc func(namespace, name string, port int32) (*url.URL, error)

// ResolveEndpoint calls f.
func (f ServiceResolverFunc) ResolveEndpoint(namespace, name string, port int32) (*url.URL, error) {
	return f(namespace, name, port)
}

// NewDefaultServiceResolver resolves through cluster DNS, to name.namespace.svc.
func NewDefaultServiceResolver() ServiceResolver {
	return ServiceResolverFunc(func(namespace, name string, port int32) (*url.URL, error) {
		return &url.URL{Scheme: "https", Host: serviceHost(name, namespace, int(port))}, nil
	})
}

// NewEndpointSliceResolver resolves each call to one of the Service's ready
// endpoints, at random, and an ExternalName Service to that name. The caller
// runs the listers' informers.
func NewEndpointSliceResolver(services corelisters.ServiceLister, endpointSlices discoverylisters.EndpointSliceLister) ServiceResolver {
	at := func(host string, port int32) *url.URL {
		return &url.URL{Scheme: "https", Host: net.JoinHostPort(host, strconv.Itoa(int(port)))}
	}
	return ServiceResolverFunc(func(namespace, name string, port int32) (*url.URL, error) {
		service, err := services.Services(namespace).Get(name)
		if err != nil {
			return nil, err
		}
		if service.Spec.Type == corev1.ServiceTypeExternalName {
			return at(service.Spec.ExternalName, port), nil
		}
		exposed := slices.IndexFunc(service.Spec.Ports, func(p corev1.ServicePort) bool {
			return p.Port == port && (p.Protocol == "" || p.Protocol == corev1.ProtocolTCP)
		})
		if exposed < 0 {
			return nil, fmt.Errorf("the Service has no TCP port %d", port)
		}
		selector := labels.SelectorFromValidatedSet(labels.Set{discoveryv1.LabelServiceName: name})
		found, err := endpointSlices.EndpointSlices(namespace).List(selector)
		if err != nil {
			return nil, err
		}
		address, target, ready := pickEndpoint(found, service.Spec.Ports[exposed].Name)
		if ready == 0 {
			return nil, fmt.Errorf("the Service has no ready endpoint for port %d", port)
		}
		return at(address, target), nil
	})
}

// pickEndpoint samples one of the ready endpoints, and counts them.
func pickEndpoint(found []*discoveryv1.EndpointSlice, portName string) (address string, port int32, ready int) {
	for _, slice := range found {
		i := slices.IndexFunc(slice.Ports, func(p discoveryv1.EndpointPort) bool {
			return ptr.Deref(p.Name, "") == portName && p.Port != nil
		})
		if i < 0 {
			continue
		}
		for _, endpoint := range slice.Endpoints {
			if len(endpoint.Addresses) == 0 || !ptr.Deref(endpoint.Conditions.Ready, true) {
				continue
			}
			ready++
			if rand.N(ready) == 0 {
				address = endpoint.Addresses[0]
				port = *slice.Ports[i].Port
			}
		}
	}
	return address, port, ready
}
