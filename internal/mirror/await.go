package mirror

import (
	"context"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/kubekeep/kubekeep/internal/resource"
)

// askEvery is how often the server is asked about a kind that it does not serve. A
// watch of CRDs would need a right that few accounts have.
const askEvery = 5 * time.Second

// ResolveOptional finds how a kind is served. With a mirror, which may be nil, a kind
// that is not served costs no further request until it is.
func ResolveOptional(ctx context.Context, api resource.API, m *Mirror, gvk schema.GroupVersionKind) (meta.RESTMapping, error) {
	if m.awaits(gvk) {
		return meta.RESTMapping{}, &meta.NoKindMatchError{GroupKind: gvk.GroupKind(), SearchedVersions: []string{gvk.Version}}
	}
	mapping, err := resource.Resolve(ctx, api, gvk)
	if meta.IsNoMatchError(err) {
		m.Await(gvk)
	}
	return mapping, err
}

func (m *Mirror) awaits(gvk schema.GroupVersionKind) bool {
	if m == nil {
		return false
	}
	m.mu.RLock()
	defer m.mu.RUnlock()
	return m.awaited.Has(gvk)
}

// Await tells the subscribers once a kind is served that is not now. A nil mirror does nothing.
func (m *Mirror) Await(gvk schema.GroupVersionKind) {
	if m == nil || m.ctx.Err() != nil {
		return
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if !m.awaited.Has(gvk) {
		m.awaited.Insert(gvk)
		go m.askUntilServed(gvk)
	}
}

func (m *Mirror) askUntilServed(gvk schema.GroupVersionKind) {
	ended := wait.PollUntilContextCancel(resource.Quiet(m.ctx), askEvery, false, func(ctx context.Context) (bool, error) {
		ctx, cancel := context.WithTimeout(ctx, answerTimeout)
		defer cancel()
		_, err := m.api.Resolve(ctx, gvk, true)
		return err == nil, nil
	})
	m.endAwait(gvk)
	if ended == nil {
		m.missed()
	}
}

func (m *Mirror) endAwait(gvk schema.GroupVersionKind) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.awaited.Delete(gvk)
}
