package ensuretest

import (
	"errors"
	"fmt"
	"strconv"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/watch"
	clienttesting "k8s.io/client-go/testing"
)

// backlog is how many events are kept for late watches, and how far a watch may
// fall behind before it is closed, as on a real server.
const backlog = 1024

// event is one change; previous or current is nil where the object is absent.
type event struct {
	resource          schema.GroupResource
	previous, current *unstructured.Unstructured
}

type watcher struct {
	server  *Server
	request request
	selects func(*unstructured.Unstructured) bool
	scheme  *runtime.Scheme
	events  chan watch.Event
}

func (w *watcher) ResultChan() <-chan watch.Event { return w.events }

func (w *watcher) Stop() {
	w.server.mu.Lock()
	defer w.server.mu.Unlock()
	w.close()
}

func (w *watcher) close() {
	if _, open := w.server.watchers[w]; open {
		delete(w.server.watchers, w)
		close(w.events)
	}
}

func (w *watcher) send(e event) {
	if e.resource != w.request.Resource.GroupResource() {
		return
	}
	was := e.previous != nil && w.selects(e.previous)
	is := e.current != nil && w.selects(e.current)
	kind := watch.Modified
	obj := e.current
	switch {
	case !was && !is:
		return
	case !was:
		kind = watch.Added
	case !is:
		kind = watch.Deleted
		obj = e.previous
	}
	shown, err := present(w.request.inVersion(obj), w.scheme)
	if err != nil || len(w.events) == cap(w.events) {
		w.close()
	} else if _, open := w.server.watchers[w]; open {
		w.events <- watch.Event{Type: kind, Object: shown}
	}
}

func (s *Server) publish(e event) {
	s.history = append(s.history[max(0, len(s.history)-backlog+1):], e)
	for w := range s.watchers {
		w.send(e)
	}
}

func (s *Server) watch(action clienttesting.Action) (bool, watch.Interface, error) {
	w := &watcher{server: s, request: s.address(action), scheme: s.scheme}
	if _, ok := action.(untypedWatch); ok {
		w.scheme = nil
	}
	restrictions := action.(clienttesting.WatchAction).GetWatchRestrictions()
	opts := metav1.ListOptions{LabelSelector: fmt.Sprint(restrictions.Labels), FieldSelector: fmt.Sprint(restrictions.Fields)}
	var err error
	if w.selects, err = w.request.selection(opts); err != nil {
		return true, nil, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	var missed []event
	resource := w.request.Resource.GroupResource()
	if since, _ := strconv.Atoi(restrictions.ResourceVersion); since == 0 {
		s.adoptAll(w.request, w.request.GroupVersionKind)
		for _, obj := range s.objects[resource] {
			missed = append(missed, event{resource: resource, current: obj})
		}
	} else if behind := s.version - since; behind > len(s.history) || behind < 0 {
		return true, nil, apierrors.NewResourceExpired("too old resource version")
	} else {
		missed = s.history[len(s.history)-behind:]
	}
	w.events = make(chan watch.Event, backlog+len(missed))
	s.watchers[w] = struct{}{}
	for _, e := range missed {
		w.send(e)
	}
	return true, w, nil
}

// selection returns the test for the request's namespace and these selectors.
func (r request) selection(opts metav1.ListOptions) (func(*unstructured.Unstructured) bool, error) {
	byLabel, labelErr := labels.Parse(opts.LabelSelector)
	byField, fieldErr := fields.ParseSelector(opts.FieldSelector)
	if err := errors.Join(labelErr, fieldErr); err != nil {
		return nil, apierrors.NewBadRequest(err.Error())
	}
	return func(obj *unstructured.Unstructured) bool {
		values := fields.Set{}
		for _, requirement := range byField.Requirements() {
			if value, ok, _ := unstructured.NestedFieldNoCopy(obj.Object, strings.Split(requirement.Field, ".")...); ok {
				values[requirement.Field] = fmt.Sprint(value)
			}
		}
		return (r.key.Namespace == "" || r.key.Namespace == obj.GetNamespace()) &&
			byField.Matches(values) && byLabel.Matches(labels.Set(obj.GetLabels()))
	}, nil
}
