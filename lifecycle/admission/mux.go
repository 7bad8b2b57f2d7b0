package admission

import (
	"crypto/sha256"
	"fmt"
	"net/http"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/apimachinery/pkg/util/sets"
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
	// mu orders the changes to routes.
	mu     sync.Mutex
	routes sync.Map
	// webhooks counts the running ones that are mounted here.
	webhooks int
	// mounted holds the id of each webhook that has been here, and lastMount when one last came.
	mounted   sets.Set[string]
	lastMount time.Time
	// replica is the holder of those webhooks' Leases.
	replica string
	// watcher is the sweeper that watches the configurations for all of them.
	watcher atomic.Pointer[sweeper]

	redirector redirector
	drain      drain
}

type route struct{ method, path string }

// retired is the handler of a webhook that has stopped before the others of its mux.
type retired struct{ http.Handler }

// AddHandler routes requests to h. It fails if they already have a handler.
func (m *ServeMux) AddHandler(method, path string, h http.Handler) error {
	if h == nil {
		return fmt.Errorf("the handler for %s %s is nil", method, path)
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	present, taken := m.routes.Load(route{method, path})
	_, stopped := present.(retired)
	if taken && !stopped {
		return fmt.Errorf("%s %s already has a handler", method, path)
	}
	m.routes.Store(route{method, path}, h)
	return nil
}

// RemoveHandler ends the routing. Requests under way finish.
func (m *ServeMux) RemoveHandler(method, path string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.routes.Delete(route{method, path})
}

// ServeHTTP answers 404 to a request that has no handler, unless it is a call from the API
// server. That is redirected over a new connection, as another replica may have the path.
func (m *ServeMux) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	m.drain.closeIfDue(w)
	if h, ok := m.routes.Load(route{r.Method, r.URL.Path}); ok {
		h.(http.Handler).ServeHTTP(w, r)
		return
	}
	m.redirector.ServeHTTP(w, r)
}

// attach notes a webhook that has mounted a handler.
func (m *ServeMux) attach(id string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.webhooks++
	if m.mounted == nil {
		m.mounted = sets.New[string]()
	}
	m.mounted.Insert(id)
	m.lastMount = time.Now()
}

// detach unmounts a webhook's handler. One that may still be called answers until the
// other webhooks have stopped too, as its calls come over the same connections.
func (m *ServeMux) detach(path string, mayBeCalled bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.webhooks--
	at := route{http.MethodPost, path}
	if h, present := m.routes.Load(at); present && mayBeCalled {
		m.routes.Store(at, retired{h.(http.Handler)})
	} else {
		m.routes.Delete(at)
	}
	for at, h := range m.routes.Range {
		if _, stopped := h.(retired); stopped && m.webhooks == 0 {
			m.routes.Delete(at)
		}
	}
}

// hasMounted reports whether the webhook is or was here.
func (m *ServeMux) hasMounted(id string) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.mounted.Has(id)
}

func (m *ServeMux) lastMounted() time.Time {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.lastMount
}

// replicaName is the same for all webhooks that are mounted here, and for no others.
func (m *ServeMux) replicaName() string {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.replica == "" {
		m.replica = "replica-" + rand.String(12)
	}
	return m.replica
}

var unsafeInPath = regexp.MustCompile(`[^a-z0-9]+`)

// PathFor returns /k8s/admission/<id>. The API server wants each segment to be a
// DNS subdomain, so any other id is replaced by one that is, and that no other
// id gives.
func PathFor(id string) string {
	if len(validation.IsDNS1123Subdomain(id)) > 0 {
		readable := unsafeInPath.ReplaceAllString(strings.ToLower(id), "-")
		digest := sha256.Sum256([]byte(id))
		id = strings.TrimLeft(fmt.Sprintf("%.40s-%x", readable, digest[:8]), "-")
	}
	return "/k8s/admission/" + id
}
