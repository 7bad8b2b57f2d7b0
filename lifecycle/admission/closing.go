package admission

import (
	"net/http"
	"sync/atomic"
	"time"
)

// closeAfterReply has the caller connect anew for its next request. The API server keeps
// its connections to a Pod long after the Pod has left its Service.
func closeAfterReply(w http.ResponseWriter) { w.Header().Set("Connection", "close") }

// closing moves the callers of a stopping replica to other replicas. The zero value has not
// begun.
type closing struct{ from atomic.Pointer[time.Time] }

// begin spares the connections for the first fifth of the drain. They may be the only way to
// a webhook that no other replica has, and that is about to be removed.
func (c *closing) begin(period time.Duration) { c.from.Store(new(time.Now().Add(period / 5))) }

func (c *closing) hasBegun() bool { return c.from.Load() != nil }

func (c *closing) closeIfDue(w http.ResponseWriter) {
	from := c.from.Load()
	if from != nil && !time.Now().Before(*from) {
		closeAfterReply(w)
	}
}
