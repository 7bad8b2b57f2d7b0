// Package resource reaches any kind on an API server through one REST client,
// in the cheapest encoding that the server and the caller allow.
package resource

import (
	"context"
	"net/netip"

	"github.com/go-logr/logr"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"

	"github.com/kubekeep/kubekeep/internal/redact"
	"github.com/kubekeep/kubekeep/internal/remote"
)

// Place is one kind in one namespace, or in none or all if Namespace is empty.
type Place struct {
	schema.GroupVersionKind
	Plural    string
	Namespace string
}

// PlaceOf returns the place of a mapped kind. A cluster-scoped kind ignores namespace.
func PlaceOf(mapping meta.RESTMapping, namespace string) Place {
	at := Place{GroupVersionKind: mapping.GroupVersionKind, Plural: mapping.Resource.Resource}
	if mapping.Scope.Name() == meta.RESTScopeNameNamespace {
		at.Namespace = namespace
	}
	return at
}

// Form is the least that a caller needs of the objects that it reads. A client
// may give more.
type Form int

const (
	// Unstructured has every field, also those that client-go does not know.
	Unstructured Form = iota
	// Typed may be the kind's Go type.
	Typed
	// Metadata is Typed, but Get and List may give only *metav1.PartialObjectMetadata.
	Metadata
)

// Client reaches one Place.
type Client interface {
	remote.Client
	List(ctx context.Context, selector string) (runtime.Object, error)
}

// API is a cluster's kinds and their clients.
type API interface {
	// Resolve says how gvk is served, in any version if it names none. With fresh
	// it asks the server again. An unknown kind satisfies meta.IsNoMatchError.
	Resolve(ctx context.Context, gvk schema.GroupVersionKind, fresh bool) (meta.RESTMapping, error)
	Client(at Place, form Form) Client
	// Listable returns one version of each kind that the server may be able to list.
	Listable(ctx context.Context) ([]meta.RESTMapping, error)
}

// Resolve asks the server about gvk only if api does not know it already.
func Resolve(ctx context.Context, api API, gvk schema.GroupVersionKind) (meta.RESTMapping, error) {
	mapping, err := api.Resolve(ctx, gvk, false)
	if meta.IsNoMatchError(err) {
		return api.Resolve(ctx, gvk, true)
	}
	return mapping, err
}

type restAPI struct {
	rest *rest.RESTClient
	*discoverer
}

// Connect returns the API behind config.
func Connect(config *rest.Config) (API, error) {
	own := *config
	own.ContentConfig = rest.ContentConfig{ContentType: runtime.ContentTypeJSON, NegotiatedSerializer: scheme.Codecs.WithoutConversion()}
	own.APIPath = ""
	if own.QPS == 0 && own.RateLimiter == nil {
		own.QPS = -1
	}
	if own.UserAgent == "" {
		own.UserAgent = rest.DefaultKubernetesUserAgent()
	}
	own.WarningHandlerWithContext = warningHandler{config.WarningHandlerWithContext, config.WarningHandler}
	// On a local network, gzip takes longer than the bytes that it saves.
	if server, _, err := rest.DefaultServerUrlFor(&own); err == nil {
		ip, _ := netip.ParseAddr(server.Hostname())
		own.DisableCompression = own.DisableCompression || ip.IsLoopback() || ip.IsPrivate()
	}
	client, err := rest.UnversionedRESTClientFor(&own)
	if err != nil {
		return nil, err
	}
	return restAPI{client, newDiscoverer(client)}, nil
}

// warningHandler passes the server's warnings, masked, to the caller's handler or else to
// the context's logger, not klog's.
type warningHandler struct {
	withContext rest.WarningHandlerWithContext
	plain       rest.WarningHandler
}

func (h warningHandler) HandleWarningHeaderWithContext(ctx context.Context, code int, agent, text string) {
	redact.Warn(ctx, text, func(ctx context.Context, text string) {
		switch {
		case h.withContext != nil:
			h.withContext.HandleWarningHeaderWithContext(ctx, code, agent, text)
		case h.plain != nil:
			h.plain.HandleWarningHeader(code, agent, text)
		default:
			logr.FromContextOrDiscard(ctx).Info("warning from the API server", "warning", text)
		}
	})
}

func versionPath(gv schema.GroupVersion) []string {
	if gv.Group == "" {
		return []string{"api", gv.Version}
	}
	return []string{"apis", gv.Group, gv.Version}
}
