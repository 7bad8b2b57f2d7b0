package ensuretest

import (
	"cmp"
	"net/http"
	"path"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	clienttesting "k8s.io/client-go/testing"

	"github.com/kubekeep/kubekeep/internal/kinds"
	"github.com/kubekeep/kubekeep/internal/object"
)

// request is what an action addresses, and how.
type request struct {
	meta.RESTMapping
	key         types.NamespacedName
	subresource string
	manager     string
	dryRun      bool
	// seed keeps what the server would otherwise set itself.
	seed bool
}

func unserved(action clienttesting.Action) error {
	return apierrors.NewGenericServerResponse(http.StatusNotFound, action.GetVerb(), action.GetResource().GroupResource(), "", "", 0, true)
}

func (s *Server) address(action clienttesting.Action) request {
	mapping, known := s.catalogue.byResource(action.GetResource())
	if !known { // a dynamic fake serves any resource, whose kind then comes with the object
		mapping.Resource = action.GetResource()
		mapping.GroupVersionKind = mapping.Resource.GroupVersion().WithKind("")
	}
	r := request{RESTMapping: mapping, subresource: action.GetSubresource()}
	r.key.Namespace = action.GetNamespace()
	if named, ok := action.(interface{ GetName() string }); ok {
		r.key.Name = named.GetName()
	}
	return r
}

func (s *Server) react(action clienttesting.Action) (bool, runtime.Object, error) {
	r := s.address(action)
	// Discovery, logs, scale and the like stay with the fake.
	otherSubresource := r.subresource != "" && r.subresource != "status"
	if r.Resource.Version == "" || otherSubresource {
		return false, nil, nil
	}
	namespaced := r.key.Namespace != ""
	if r.Scope != nil && r.Scope != kinds.Scope(namespaced) && (namespaced || action.GetVerb() != "list") {
		return true, nil, unserved(action)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	result, err := s.serve(r, action)
	if err != nil || result == nil {
		return true, nil, err
	}
	result, err = present(result, s.scheme)
	return true, result, err
}

func (s *Server) serve(r request, action clienttesting.Action) (runtime.Object, error) {
	switch a := action.(type) {
	case clienttesting.GetActionImpl:
		return s.get(r)
	case clienttesting.ListActionImpl:
		s.adoptAll(r, a.Kind)
		return s.list(r, a.ListOptions)
	case clienttesting.CreateActionImpl:
		obj, err := s.accept(&r, "create", a.Object, a.CreateOptions.FieldManager, a.CreateOptions.DryRun)
		if err != nil {
			return nil, err
		}
		return s.create(r, obj)
	case clienttesting.UpdateActionImpl:
		obj, err := s.accept(&r, "update", a.Object, a.UpdateOptions.FieldManager, a.UpdateOptions.DryRun)
		if err != nil {
			return nil, err
		}
		return s.update(r, obj)
	case clienttesting.PatchActionImpl:
		if a.PatchType == types.ApplyPatchType {
			s.record(&r, "apply", a.PatchOptions.FieldManager, a.PatchOptions.DryRun)
			return s.apply(r, a.Patch, a.PatchOptions)
		}
		s.record(&r, "patch", a.PatchOptions.FieldManager, a.PatchOptions.DryRun)
		return s.patch(r, a.PatchType, a.Patch)
	case clienttesting.DeleteActionImpl:
		s.record(&r, "delete", "", a.DeleteOptions.DryRun)
		return nil, s.delete(r, a.DeleteOptions)
	case clienttesting.DeleteCollectionActionImpl:
		s.record(&r, "deletecollection", "", a.DeleteOptions.DryRun)
		s.adoptAll(r, r.GroupVersionKind)
		return nil, s.deleteCollection(r, a.ListOptions, a.DeleteOptions)
	}
	return nil, apierrors.NewMethodNotSupported(r.Resource.GroupResource(), action.GetVerb())
}

// record notes a write, and completes r with its options.
func (s *Server) record(r *request, verb, manager string, dryRun []string) {
	r.manager = cmp.Or(manager, "ensuretest")
	r.dryRun = len(dryRun) > 0
	if !r.dryRun {
		s.writes = append(s.writes, Write{verb, path.Join(r.Resource.Resource, r.subresource), r.key.Namespace, r.key.Name})
	}
}

// accept is record for a write that sends a whole object, which it returns.
func (s *Server) accept(r *request, verb string, sent runtime.Object, manager string, dryRun []string) (*unstructured.Unstructured, error) {
	obj, ok := sent.(object.Object)
	if !ok {
		return nil, apierrors.NewBadRequest("the object has no metadata")
	}
	r.key.Name = obj.GetName()
	s.record(r, verb, manager, dryRun)
	return object.Unstructured(obj, r.GroupVersionKind)
}

// present copies a result into its Go type, if the scheme has one.
func present(result runtime.Object, scheme *runtime.Scheme) (runtime.Object, error) {
	if scheme != nil {
		if typed, err := scheme.New(result.GetObjectKind().GroupVersionKind()); err == nil {
			err = runtime.DefaultUnstructuredConverter.FromUnstructured(result.(runtime.Unstructured).UnstructuredContent(), typed)
			return typed, err
		}
	}
	return result.DeepCopyObject(), nil
}

// adopt moves an object from the fake's own tracker into the store.
func (s *Server) adopt(r request, tracked runtime.Object) {
	obj, ok := tracked.(object.Object)
	if !ok {
		return
	}
	r = request{RESTMapping: r.RESTMapping, key: types.NamespacedName{Namespace: obj.GetNamespace(), Name: obj.GetName()}, seed: true}
	if u, err := object.Unstructured(obj, r.GroupVersionKind); err == nil && s.tracker.Delete(r.Resource, r.key.Namespace, r.key.Name, metav1.DeleteOptions{}) == nil {
		s.stamp(r, u)
		s.store(r, u)
	}
}

func (s *Server) adoptAll(r request, gvk schema.GroupVersionKind) {
	if list, err := s.tracker.List(r.Resource, gvk, r.key.Namespace); err == nil {
		items, _ := object.Items(list)
		for _, item := range items {
			s.adopt(r, item)
		}
	}
}
