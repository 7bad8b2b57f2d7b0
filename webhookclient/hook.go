package webhookclient

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"path"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"

	"github.com/kubekeep/kubekeep/internal/bounded"
)

// hook is one cached webhook: a URL on a pool.
type hook struct {
	url    *url.URL
	pool   *pool
	client *rest.RESTClient

	identity identity
	// promoted is the manager's count when the hook last moved to the front.
	promoted atomic.Int64
}

func newHook(target *url.URL, p *pool, negotiator runtime.ClientNegotiator) (h *hook, err error) {
	h = &hook{url: target, pool: p}
	h.client, err = rest.NewRESTClient(&url.URL{Scheme: target.Scheme, Host: target.Host}, target.Path,
		rest.ClientContentConfig{ContentType: runtime.ContentTypeJSON, Negotiator: negotiator},
		nil, &http.Client{Transport: h, Timeout: p.timeout})
	return h, err
}

// serves is false for a nil hook.
func (h *hook) serves(id *identity, caBundle []byte) bool {
	return h != nil && h.identity == *id && h.pool.caBundle == string(caBundle)
}

// RoundTrip serves the REST client.
func (h *hook) RoundTrip(original *http.Request) (*http.Response, error) {
	if original.URL.Host != h.url.Host || original.URL.Scheme != h.url.Scheme {
		return nil, fmt.Errorf("this client is only for %s", h.url.Host)
	}
	request := original.Clone(original.Context())
	if request.URL.Path == path.Join("/", h.url.Path) { // undo client-go's cleaning
		request.URL.Path, request.URL.RawPath = h.url.Path, h.url.RawPath
	}
	began := time.Now()
	report := func(outcome Outcome) {
		h.pool.settings.observe(Event{Kind: EventCall, Host: h.pool.host, Latency: time.Since(began), Outcome: outcome})
	}
	response, reply, err := h.exchange(request)
	if err != nil {
		report(outcomeOf(err))
		return nil, err
	}
	report(outcomeOf(checkStatus(response, reply)))
	response.Header.Del("Retry-After") // client-go would send the POST again, up to ten times
	response.Body = io.NopCloser(bytes.NewReader(reply))
	return response, nil
}

// exchange sends a request, which it may change, and reads the whole reply.
func (h *hook) exchange(request *http.Request) (*http.Response, []byte, error) {
	p := h.pool
	defer p.callEnded()
	if request.Header.Get("User-Agent") == "" {
		request.Header.Set("User-Agent", p.userAgent)
	}
	if p.isService() { // for each call, not each connection, so that calls spread
		endpoint, err := p.settings.services.ResolveEndpoint(p.service.Namespace, p.service.Name, p.service.Port)
		if err == nil && (endpoint == nil || endpoint.Host == "") {
			err = errors.New("the resolver returned no host")
		}
		if err != nil {
			return nil, nil, fmt.Errorf("resolve %s: %w", p.host, err)
		}
		request.Host, request.URL.Host = p.host, endpoint.Host
	}
	response, err := p.sender.RoundTrip(request)
	if err != nil {
		return nil, nil, withDeadline(request, err)
	}
	defer func() { _ = response.Body.Close() }()                   // a reply that was read whole is good
	if response.StatusCode/100 == 3 || response.StatusCode < 200 { // after an upgrade, no deadline would hold
		return nil, nil, classed{fmt.Errorf("the webhook answered %s, and redirects and upgrades are refused", response.Status), OutcomeStatus}
	}
	reply, err := bounded.ReadAll(response.Body, response.ContentLength, p.settings.maxResponse)
	if err != nil {
		return nil, nil, fmt.Errorf("read the reply: %w", withDeadline(request, err))
	}
	return response, reply, nil
}

// withDeadline adds the reason that net/http leaves out of some cancellations.
func withDeadline(request *http.Request, err error) error {
	if deadline, ok := request.Context().Deadline(); ok && !time.Now().Before(deadline) && !errors.Is(err, context.DeadlineExceeded) {
		return fmt.Errorf("%w: %w", context.DeadlineExceeded, err)
	}
	return err
}

func checkStatus(response *http.Response, reply []byte) error {
	if response.StatusCode/100 == 2 {
		return nil
	}
	return classed{fmt.Errorf("the webhook answered %s: %q", response.Status, reply[:min(len(reply), 256)]), OutcomeStatus}
}
