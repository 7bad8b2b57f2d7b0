package apply

import (
	"slices"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kubekeep/kubekeep/internal/bounded"
	"github.com/kubekeep/kubekeep/internal/object"
)

// TrustWritesFor is how long the reply to a write counts as a verdict. A webhook may
// have rewritten the body, and may be gone by now.
const TrustWritesFor = time.Minute

// Memo remembers verdicts: which versions of which objects need no write. A nil
// *Memo remembers nothing. It is safe for concurrent use.
type Memo struct {
	// Now is the clock.
	Now func() time.Time

	// OnlyWrites leaves out the proved verdicts, for a user that keeps those itself.
	OnlyWrites bool

	verdicts *lru.Cache[memoKey, verdict]
}

type memoKey struct {
	owner string
	uid   types.UID
}

type verdict struct {
	gvk             schema.GroupVersionKind
	resourceVersion string
	digest          string
	takeOver        []string
	// expires is zero if the matcher proved the verdict.
	expires time.Time
}

// NewMemo returns a memo of at most size objects.
func NewMemo(size int) *Memo {
	return &Memo{Now: time.Now, verdicts: bounded.NewLRU[memoKey, verdict](size)}
}

// Remembers reports whether this very version of the object needs no write.
func (j *Job) Remembers(live object.Object) bool {
	_, trusted := j.TrustsUntil(live)
	return trusted
}

// TrustsUntil is [Job.Remembers], with the time when that ends, or zero if it does not.
func (j *Job) TrustsUntil(live object.Object) (expires time.Time, trusted bool) {
	if j.Memo == nil {
		return time.Time{}, false
	}
	v, found := j.Memo.verdicts.Get(j.memoKey(live))
	// A dry run takes only a verdict that was proved.
	holds := v.expires.IsZero() || (!j.Settings.DryRun && j.Memo.Now().Before(v.expires))
	sameJob := v.gvk == j.Body.Ref.GVK && v.digest == j.Body.digest && slices.Equal(v.takeOver, j.Settings.TakeOver)
	return v.expires, found && holds && sameJob && v.resourceVersion == live.GetResourceVersion()
}

func (j *Job) memoKey(live object.Object) memoKey { return memoKey{j.Body.owner.name, live.GetUID()} }

func (j *Job) remember(live object.Object, proved bool) {
	m := j.Memo
	if m == nil || live.GetUID() == "" || live.GetResourceVersion() == "" {
		return
	}
	if proved && m.OnlyWrites {
		j.Forget(live)
		return
	}
	v := verdict{gvk: j.Body.Ref.GVK, resourceVersion: live.GetResourceVersion(), digest: j.Body.digest, takeOver: j.Settings.TakeOver}
	if !proved {
		v.expires = m.Now().Add(TrustWritesFor)
	}
	m.verdicts.Add(j.memoKey(live), v)
}

// Forget drops the verdict on an object.
func (j *Job) Forget(live object.Object) { j.Memo.verdicts.Remove(j.memoKey(live)) }

// Carry moves the verdict on an earlier version to live, which has the same content.
func (m *Memo) Carry(s *Summary, earlier string, live object.Object) {
	key := memoKey{s.body.owner.name, live.GetUID()}
	if v, found := m.verdicts.Get(key); found && v.resourceVersion == earlier {
		v.resourceVersion = live.GetResourceVersion()
		m.verdicts.Add(key, v)
	}
}
