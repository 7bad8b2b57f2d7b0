package ensuretest

import (
	"fmt"
	"slices"
	"sync"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	dynamicfake "k8s.io/client-go/dynamic/fake"
	clientscheme "k8s.io/client-go/kubernetes/scheme"
	clienttesting "k8s.io/client-go/testing"

	"github.com/kubekeep/kubekeep/internal/kinds"
	"github.com/kubekeep/kubekeep/internal/object"
	"github.com/kubekeep/kubekeep/internal/simulate"
	"github.com/kubekeep/kubekeep/internal/tree"
)

// Fake is any of client-go's fakes: its clientset, a generated one, or the
// dynamic one.
type Fake interface {
	PrependReactor(verb, resource string, reaction clienttesting.ReactionFunc)
	PrependWatchReactor(resource string, reaction clienttesting.WatchReactionFunc)
	Tracker() clienttesting.ObjectTracker
}

// Server is the store behind a fake. It is safe for concurrent use.
type Server struct {
	catalogue *catalogue
	// scheme makes the objects that the fake returns; nil for the dynamic one.
	scheme  *runtime.Scheme
	tracker clienttesting.ObjectTracker

	mu sync.Mutex
	// A stored object is never changed, only replaced.
	objects  map[schema.GroupResource]map[types.NamespacedName]*unstructured.Unstructured
	version  int
	history  []event
	watchers map[*watcher]struct{}
	writes   []Write
}

// Install makes fake behave like a server. A generated fake needs the scheme
// that has its types; for client-go's own and the dynamic one, pass nil. Objects
// in the fake's tracker move to the server when they are first asked for.
func Install(fake Fake, scheme *runtime.Scheme) *Server {
	if scheme == nil {
		scheme = clientscheme.Scheme
	}
	s := &Server{
		catalogue: newCatalogue(scheme), scheme: scheme, tracker: fake.Tracker(),
		objects:  map[schema.GroupResource]map[types.NamespacedName]*unstructured.Unstructured{},
		watchers: map[*watcher]struct{}{}, version: 1,
	}
	if _, ok := fake.(*dynamicfake.FakeDynamicClient); ok {
		s.scheme = nil
	}
	fake.PrependReactor("*", "*", s.react)
	fake.PrependWatchReactor("*", s.watch)
	return s
}

// AddKind serves a custom kind without its CustomResourceDefinition, under the
// lower-case plural of its name and with a status subresource.
func (s *Server) AddKind(gvk schema.GroupVersionKind, scope meta.RESTScope) {
	s.catalogue.add(kinds.Guess(gvk, scope))
}

// Write is a request to change something, whether or not it succeeded.
type Write struct {
	// Verb is create, update, apply, patch, delete or deletecollection.
	Verb string
	// Resource is a plural such as "configmaps", or "deployments/status".
	Resource        string
	Namespace, Name string
}

// String gives the form "apply configmaps shop/settings".
func (w Write) String() string { return w.Verb + " " + kinds.Describe(w.Resource, w.Namespace, w.Name) }

// Writes returns the writes since the last [Server.ClearWrites], oldest first.
// Dry runs and [Server.MarkReady] are not among them.
func (s *Server) Writes() []Write {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.writes)
}

// ClearWrites forgets the writes so far.
func (s *Server) ClearWrites() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.writes = nil
}

// MarkReady gives the stored object of obj's kind, namespace and name the status
// of a finished rollout, a completed Job or a bound claim. A custom resource
// gets the condition Ready.
func (s *Server) MarkReady(obj runtime.Object) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	r, _, err := s.requestFor(obj)
	if err != nil {
		return fmt.Errorf("mark ready: %w", err)
	}
	live, err := s.get(r)
	if err != nil {
		return fmt.Errorf("mark ready: %w", err)
	}
	next := live.DeepCopy()
	if status := simulate.ReadyStatus(live); status != nil {
		next.Object["status"] = status
	} else if spec := tree.Map(next.Object["spec"]); spec["type"] == "LoadBalancer" && spec["clusterIP"] == nil {
		spec["clusterIP"] = "192.0.2.1" // kstatus waits for one
	} else {
		return nil
	}
	s.store(r, next)
	return nil
}

// requestFor addresses obj, and serves its kind from now on.
func (s *Server) requestFor(obj runtime.Object) (request, *unstructured.Unstructured, error) {
	named, ok := obj.(object.Object)
	if !ok || object.IsNil(obj) {
		return request{}, nil, fmt.Errorf("%T is not an object with metadata", obj)
	}
	gvk, err := object.KindOf(obj, s.scheme)
	if err != nil {
		return request{}, nil, err
	}
	u, err := object.Unstructured(named, gvk)
	if err != nil {
		return request{}, nil, err
	}
	mapping := s.catalogue.learn(gvk, u.GetNamespace())
	return request{RESTMapping: mapping, key: types.NamespacedName{Namespace: u.GetNamespace(), Name: u.GetName()}}, u, nil
}

// seed stores obj as it is, status and all.
func (s *Server) seed(obj runtime.Object) error {
	r, u, err := s.requestFor(obj)
	if err != nil {
		return err
	}
	r.seed = true
	_, err = s.commit(r, nil, u)
	return err
}
