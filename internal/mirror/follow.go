package mirror

import (
	"context"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/kubekeep/kubekeep/internal/resource"
)

// Follow returns the copy of the objects at a place that have the label, and starts
// it if this is its first use. It returns nil unless the copy is being kept current.
//
// A mirror of all namespaces follows a kind by namespace if it may not do so in all.
func (m *Mirror) Follow(at resource.Place, label string) *Kind {
	if !m.Covers(at.Namespace) || m.ctx.Err() != nil {
		return nil
	}
	from := source{at, label}
	if len(m.namespaces) > 0 {
		return m.follow(from)
	}
	m.mu.RLock()
	wide := m.kinds[from.wide()]
	narrowed := m.narrowed.Has(from.wide())
	m.mu.RUnlock()
	switch {
	case wide != nil && wide.current.Load():
		return wide
	case at.Namespace != "" && (narrowed || wide.isForbidden()):
		return m.follow(from)
	case narrowed:
		return nil
	}
	return m.follow(from.wide())
}

func (m *Mirror) follow(from source) *Kind {
	m.mu.RLock()
	kind := m.kinds[from]
	m.mu.RUnlock()
	if kind != nil && kind.current.Load() {
		return kind
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.kinds[from] == nil {
		m.start(from)
	} else {
		m.kinds[from].wanted.Store(true)
	}
	return nil
}

// start needs m.mu to be held.
func (m *Mirror) start(from source) {
	kind := &Kind{mirror: m, from: from, own: map[string]map[types.NamespacedName]ownWrite{}}
	m.kinds[from] = kind
	go func() {
		kind.run()
		m.mu.Lock()
		defer m.mu.Unlock()
		delete(m.kinds, from)
		if kind.wanted.Load() && m.ctx.Err() == nil && !m.narrowed.Has(from) {
			m.start(from)
		}
	}()
}

// isForbidden is false for a nil *Kind.
func (k *Kind) isForbidden() bool {
	if k == nil {
		return false
	}
	failure := k.failure.Load()
	return failure != nil && apierrors.IsForbidden(*failure)
}

// narrow gives up on a source of all namespaces that has just been refused, if one
// namespace is being followed. Until then, the account's rights may yet be granted.
func (m *Mirror) narrow(refused source) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	for from, kind := range m.kinds {
		if from != refused && from.wide() == refused && kind.current.Load() {
			m.narrowed.Insert(refused)
			return true
		}
	}
	return false
}

// WaitForAnswers follows the places, and waits until each is current or has failed.
func (m *Mirror) WaitForAnswers(ctx context.Context, places []resource.Place, label string) error {
	for _, at := range places {
		m.Follow(at, label)
	}
	unanswered := func(at resource.Place) bool {
		m.mu.RLock()
		defer m.mu.RUnlock()
		kind := m.kinds[source{at, label}]
		return kind != nil && !kind.current.Load() && kind.failure.Load() == nil
	}
	return wait.PollUntilContextCancel(ctx, 10*time.Millisecond, true, func(context.Context) (bool, error) {
		return !slices.ContainsFunc(places, unanswered), nil
	})
}
