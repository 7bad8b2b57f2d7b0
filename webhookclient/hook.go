package webhookclient

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"math"
	"net/http"
	"net/url"
	"path"
	"strconv"
	"time"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"
)

// hook is one cached webhook: a URL on a pool.
type hook struct {
	address address
	url     *url.URL
	// cleanPath is what client-go makes of the URL's path.
	cleanPath string
	pool      *pool
	client    *rest.RESTClient
}

func newHook(at address, target *url.URL, p *pool, negotiator runtime.ClientNegotiator) (*hook, error) {
	h := &hook{address: at, url: target, cleanPath: path.Join("/", target.Path), pool: p}
	base := &url.URL{Scheme: target.Scheme, Host: target.Host}
	content := rest.ClientContentConfig{ContentType: runtime.ContentTypeJSON, Negotiator: negotiator}
	// The hook applies the timeout. The http.Client would start a goroutine for it on every call.
	var err error
	h.client, err = rest.NewRESTClient(base, target.Path, content, nil, &http.Client{Transport: h})
	return h, err
}

func (h *hook) isFor(at address, caBundle []byte) bool {
	return h.address == at && h.pool.destination.caBundle == string(caBundle)
}

// RoundTrip serves the REST client.
func (h *hook) RoundTrip(original *http.Request) (*http.Response, error) {
	if original.URL.Host != h.url.Host || original.URL.Scheme != h.url.Scheme {
		return nil, fmt.Errorf("this client is only for %s", h.url.Host)
	}
	request := new(*original)
	request.URL = new(*original.URL)
	request.Header = maps.Clone(original.Header) // values are replaced, never changed
	if request.URL.Path == h.cleanPath {
		request.URL.Path = h.url.Path
		request.URL.RawPath = h.url.RawPath
	}
	began := time.Now()
	answer, err := h.exchange(request)
	if err != nil {
		h.observeCall("", began, outcomeOf(err))
		return nil, err
	}
	h.observeCall("", began, outcomeOf(answer.checkStatus()))
	response := answer.response
	response.Header.Del("Retry-After") // client-go would send the POST again, up to ten times
	response.Body = io.NopCloser(bytes.NewReader(answer.body))
	return response, nil
}

// post makes the request that the REST client would, without its overhead, and
// returns the body of a 2xx reply.
func (h *hook) post(ctx context.Context, body []byte) ([]byte, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, "", bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	*request.URL = *h.url
	request.Header.Set("Accept", "application/json, */*")
	request.Header.Set("Content-Type", runtime.ContentTypeJSON)
	answer, err := h.exchange(request)
	if err != nil {
		return nil, err
	}
	return answer.body, answer.checkStatus()
}

// exchange sends a request, which it may change, and reads the whole reply.
func (h *hook) exchange(request *http.Request) (reply, error) {
	t, err := h.pool.acquire(request.Context())
	if err != nil {
		return reply{}, err
	}
	defer h.pool.release(t)
	ctx, cancel := context.WithTimeout(request.Context(), t.timeout)
	defer cancel()

	addTimeoutParameter(ctx, request.URL)
	if request.Header.Get("User-Agent") == "" {
		request.Header.Set("User-Agent", t.credentials.config.UserAgent)
	}
	if to := &h.pool.destination; to.isService() {
		request.Host = to.host
		request.URL.Host, err = h.resolveEndpoint()
		if err != nil {
			return reply{}, fmt.Errorf("resolve %s: %w", to.host, err)
		}
	}
	return t.send(ctx, request)
}

// resolveEndpoint runs for each call, not each connection, so that calls spread over the endpoints.
func (h *hook) resolveEndpoint() (host string, err error) {
	service := h.pool.destination.service
	endpoint, err := h.pool.settings.services.ResolveEndpoint(service.Namespace, service.Name, service.Port)
	if err != nil {
		return "", err
	}
	if endpoint == nil || endpoint.Host == "" {
		return "", errors.New("the resolver returned no host")
	}
	return endpoint.Host, nil
}

// addTimeoutParameter tells the webhook how long it has, unless the caller has done so.
func addTimeoutParameter(ctx context.Context, target *url.URL) {
	if target.RawQuery != "" {
		if target.Query().Has("timeout") {
			return
		}
		target.RawQuery += "&"
	}
	deadline, _ := ctx.Deadline()
	seconds := math.Ceil(time.Until(deadline).Seconds())
	target.RawQuery += "timeout=" + strconv.Itoa(int(seconds)) + "s"
}

func (h *hook) observeCall(webhook string, began time.Time, outcome Outcome) {
	h.pool.settings.observe(Event{
		Kind:    EventCall,
		Webhook: webhook,
		Host:    h.pool.destination.host,
		Latency: time.Since(began),
		Outcome: outcome,
	})
}
