package admission

import (
	"crypto/sha256"
	"fmt"
	"net/http"
	"regexp"
	"strings"
	"sync"

	"k8s.io/apimachinery/pkg/util/validation"
)

// Mux routes requests to handlers that come and go. [ServeMux] is one.
type Mux interface {
	AddHandler(method, path string, h http.Handler) error
	RemoveHandler(method, path string)
}

// ServeMux is a [Mux] and an http.Handler that matches whole paths. Handlers may
// be added and removed while it serves. The zero value is ready to use.
type ServeMux struct {
	handlers sync.Map
}

type route struct{ method, path string }

// AddHandler routes requests to h. It fails if they already have a handler.
func (m *ServeMux) AddHandler(method, path string, h http.Handler) error {
	if h == nil {
		return fmt.Errorf("the handler for %s %s is nil", method, path)
	}
	if _, taken := m.handlers.LoadOrStore(route{method, path}, h); taken {
		return fmt.Errorf("%s %s already has a handler", method, path)
	}
	return nil
}

// RemoveHandler ends the routing. Requests under way finish.
func (m *ServeMux) RemoveHandler(method, path string) { m.handlers.Delete(route{method, path}) }

// ServeHTTP answers 404 to a request that has no handler.
func (m *ServeMux) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if h, ok := m.handlers.Load(route{r.Method, r.URL.Path}); ok {
		h.(http.Handler).ServeHTTP(w, r)
	} else {
		http.NotFound(w, r)
	}
}

var unsafeInPath = regexp.MustCompile(`[^a-z0-9]+`)

// PathFor returns /k8s/admission/<id>. The API server wants each segment to be a
// DNS subdomain, so any other id is replaced by one that is, and that no other
// id gives.
func PathFor(id string) string {
	if len(validation.IsDNS1123Subdomain(id)) > 0 {
		readable, digest := unsafeInPath.ReplaceAllString(strings.ToLower(id), "-"), sha256.Sum256([]byte(id))
		id = strings.TrimLeft(fmt.Sprintf("%.40s-%x", readable, digest[:8]), "-")
	}
	return "/k8s/admission/" + id
}
