package contract

import (
	"context"
	"maps"
	"strings"
	"testing"

	"github.com/kubekeep/kubekeep/ensure"
	"github.com/kubekeep/kubekeep/internal/object"
)

// Single is a way to one object that has a client of its own, as package operator has.
// That client must pass each request through [Observe].
type Single interface {
	Ensure(ctx context.Context, owner string, desired ensure.Object, opts ...ensure.Option) (ensure.Result[ensure.Object], ensure.Cleanup, error)
	Delete(ctx context.Context, obj ensure.Object, opts ...ensure.DeleteOption) error
}

func spyOn[T ensure.Object](b Backend, c ensure.Client[T]) *Spy[T] {
	spy := Watch(c)
	spy.backend = b
	return spy
}

type observerKey struct{}

type observer func(writes bool, send func() error) error

// Observe sends a request of a [Single], in sight of the spy that the call was made with.
func Observe(ctx context.Context, writes bool, send func() error) error {
	return ctx.Value(observerKey{}).(observer)(writes, send)
}

// observing returns the context for a call of the backend's Single.
func (s *Spy[T]) observing(ctx context.Context) context.Context {
	readsBefore := s.Reads.Load()
	return context.WithValue(ctx, observerKey{}, observer(func(writes bool, send func() error) error {
		if writes {
			_, err := s.write(func() (none T, _ error) { return none, send() })
			return err
		}
		if s.Reads.Add(1) > readsBefore+1 { // a Single waits by polling
			s.watched.Do(func() { close(s.Watching) })
		}
		return send()
	}))
}

// Ensure is ensure.Ensure, or that of the backend's Single.
func Ensure[T ensure.Object](ctx context.Context, c ensure.Client[T], owner string, desired T, opts ...ensure.Option) (ensure.Result[T], ensure.Cleanup, error) {
	spy, spied := c.(*Spy[T])
	if !spied || spy.backend.Single == nil {
		return ensure.Ensure(ctx, c, owner, desired, opts...)
	}
	defer desired.SetNamespace(desired.GetNamespace())
	desired.SetNamespace(spy.backend.Namespace)
	result, cleanup, err := spy.backend.Single.Ensure(spy.observing(ctx), owner, desired, opts...)
	live, _ := result.Object.(T)
	return ensure.Result[T]{Action: result.Action, Object: live, Changed: result.Changed}, cleanup, err
}

// Delete is ensure.Delete, or that of the backend's Single.
func Delete[T ensure.Object](ctx context.Context, c ensure.Client[T], name string, opts ...ensure.DeleteOption) error {
	spy, spied := c.(*Spy[T])
	if !spied || spy.backend.Single == nil {
		return ensure.Delete(ctx, c, name, opts...)
	}
	obj := In(spy.backend.Namespace, object.New[T]())
	obj.SetName(name)
	return spy.backend.Single.Delete(spy.observing(ctx), obj, opts...)
}

// Except returns the suites as one, which skips each test whose name starts with a key of
// reasons. A key that starts none is a failing test.
func Except(reasons map[string]string, suites ...map[string]func(*testing.T, Backend)) map[string]func(*testing.T, Backend) {
	tests := map[string]func(*testing.T, Backend){}
	for _, suite := range suites {
		maps.Copy(tests, suite)
	}
	for prefix, reason := range reasons {
		found := false
		for name := range tests {
			if strings.HasPrefix(name, prefix) {
				found = true
				tests[name] = func(t *testing.T, _ Backend) { t.Skip(reason) }
			}
		}
		if !found {
			tests[prefix] = func(t *testing.T, _ Backend) { t.Error("there is no such test to skip") }
		}
	}
	return tests
}

// Singles returns the tests of one object that apply to a [Single].
func Singles() map[string]func(*testing.T, Backend) {
	const lister = "it is about a lister that the test fills by hand"
	return Except(map[string]string{
		"a stale lister":     lister,
		"Cached ":            lister,
		"DeleteAll ":         "package operator has no DeleteAll",
		"bad input is named": "it is about a client's namespace, where package operator goes by the object's",
	}, Meaning(), Options(), Races(), Waits())
}

// ChildSets returns the tests of a bundle that apply to a child set.
func ChildSets() map[string]func(*testing.T, Backend) {
	const (
		cleanup    = "a child set has no cleanup"
		rollback   = "a child set has no rollback"
		waits      = "a child set never waits"
		record     = "it is about the parent ConfigMap, which a child set does not have"
		references = "it needs a ConfigMap with no owner, and a child has its parent"
		home       = "the parent exists, so its Namespace cannot be a new child"
	)
	return Except(map[string]string{
		"cleanup ":                  cleanup,
		"leave to recreate a claim": cleanup,
		"rollback ":                 rollback,
		"Delete ":                   "a child set has no Delete; the prune has the same tests",
		"WaitReady ":                waits,
		"custom resources go while": waits,

		"a pruned owner does not take":                   references,
		"a recreated owner does not take":                references,
		"prune keeps a member that someone's controller": references,
		"the same object under another":                  "a child's kind is declared in one version",
		"options inside For":                             "a child set always prunes, so it never takes a dry run of only some objects",

		"Get gives the members":              record,
		"a new install finds":                record,
		"members are found after":            record,
		"the last member of a kind":          record,
		"a non-member needs Adopt":           record,
		"bad input is refused":               record,
		"a Delete with no options":           record,
		"a custom resource before its CRD":   home,
		"data is kept, and can be installed": home,
	}, installs(), removals(), keeps(), refusals(), childWaves())
}
