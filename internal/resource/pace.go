package resource

import (
	"sync/atomic"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/kubekeep/kubekeep/internal/apply"
)

// catchUpPeriod is progressRequestPeriod in k8s.io/apiserver's storage/cacher.
const catchUpPeriod = 100 * time.Millisecond

// pacer knows when a LIST would be held up. The API server answers a consistent
// LIST from a cache of that resource, which must first catch up with any write to
// the cluster, and may do so only once in each catchUpPeriod. A GET never waits.
type pacer struct {
	last *lru.Cache[schema.GroupResource, catchUp]
	// writes counts this client's own.
	writes atomic.Int64
	// roundTrip is the duration of its latest GET.
	roundTrip atomic.Int64
}

// catchUp is the first LIST that showed a resource's cache at a version.
type catchUp struct {
	version string
	at      time.Time
	writes  int64
	// busy means that it closely followed another, so more writes are likely.
	busy bool
}

func newPacer() *pacer { return &pacer{last: apply.NewLRU[schema.GroupResource, catchUp](4096)} }

func (p *pacer) listed(at Place, version string) {
	if last, _ := p.last.Get(at.groupResource()); last.version != version {
		p.last.Add(at.groupResource(), catchUp{version, time.Now(), p.writes.Load(), time.Since(last.at) < 2*catchUpPeriod})
	}
}

// got notes how long a GET that began then has taken.
func (p *pacer) got(began time.Time) { p.roundTrip.Store(int64(time.Since(began))) }

// listWait returns how long a LIST is likely to be held up.
func (p *pacer) listWait(at Place) time.Duration {
	last, ok := p.last.Peek(at.groupResource())
	if !ok || !last.busy && last.writes == p.writes.Load() {
		return 0
	}
	return max(0, catchUpPeriod-time.Since(last.at))
}

// GetsBeatList is never true under a rate limit, which a LIST spares.
func (a restAPI) GetsBeatList(at Place, rounds int) bool {
	return a.rest.GetRateLimiter() == nil && time.Duration(rounds)*time.Duration(a.roundTrip.Load()) < a.listWait(at)
}
