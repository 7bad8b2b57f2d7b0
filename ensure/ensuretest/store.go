package ensuretest

import (
	"maps"
	"strconv"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/uuid"

	"github.com/kubekeep/kubekeep/internal/kinds"
	"github.com/kubekeep/kubekeep/internal/simulate"
	"github.com/kubekeep/kubekeep/internal/tree"
)

// commit is the end of every create, update and patch. live is nil for a create.
func (s *Server) commit(r request, live, next *unstructured.Unstructured) (*unstructured.Unstructured, error) {
	next, err := r.normalise(live, next)
	if err != nil {
		return nil, err
	}
	if live == nil {
		s.stamp(r, next)
	} else if version := next.GetResourceVersion(); version != "" && version != live.GetResourceVersion() {
		return nil, r.conflict("the object has been modified; please apply your changes to the latest version and try again")
	} else {
		carryOver(live, next)
	}
	if err := r.validate(live, next); err != nil {
		return nil, err
	}
	switch {
	case live == nil && s.find(r) != nil:
		return nil, apierrors.NewAlreadyExists(r.Resource.GroupResource(), r.key.Name)
	case live != nil && tree.Equal(withoutTimes(live), withoutTimes(next)):
		return live, nil
	case r.dryRun:
	case live != nil && next.GetDeletionTimestamp() != nil && len(next.GetFinalizers()) == 0:
		s.remove(r, live)
	default:
		s.store(r, next)
	}
	return next, nil
}

// stamp sets what the server sets on a new object.
func (s *Server) stamp(r request, obj *unstructured.Unstructured) {
	if !r.seed || obj.GetUID() == "" {
		obj.SetUID(uuid.NewUUID())
	}
	if !r.seed {
		obj.SetDeletionTimestamp(nil)
	}
	if created := obj.GetCreationTimestamp(); !r.seed || created.IsZero() {
		obj.SetCreationTimestamp(metav1.Now())
	}
	if obj.Object["spec"] != nil && (!r.seed || obj.GetGeneration() == 0) {
		obj.SetGeneration(1)
	}
	obj.SetResourceVersion("")
	if obj.GroupVersionKind().GroupKind() == kinds.CRD {
		obj.Object["status"] = simulate.ReadyStatus(obj)
	}
}

func carryOver(live, next *unstructured.Unstructured) {
	if next.GetUID() == "" {
		next.SetUID(live.GetUID())
	}
	next.SetResourceVersion(live.GetResourceVersion())
	next.SetCreationTimestamp(live.GetCreationTimestamp())
	next.SetDeletionTimestamp(live.GetDeletionTimestamp())
	next.SetGeneration(live.GetGeneration())
	if !tree.Equal(live.Object["spec"], next.Object["spec"]) {
		next.SetGeneration(live.GetGeneration() + 1)
	}
}

func withoutTimes(obj *unstructured.Unstructured) map[string]any {
	content := maps.Clone(obj.Object)
	metadata := tree.Clone(tree.Map(obj.Object["metadata"]))
	content["metadata"] = metadata
	for _, entry := range tree.List(metadata["managedFields"]) {
		delete(tree.Map(entry), "time")
	}
	return content
}

func (s *Server) store(r request, obj *unstructured.Unstructured) {
	resource := r.Resource.GroupResource()
	if s.objects[resource] == nil {
		s.objects[resource] = map[types.NamespacedName]*unstructured.Unstructured{}
	}
	previous := s.objects[resource][r.key]
	s.version++
	obj.SetResourceVersion(strconv.Itoa(s.version))
	s.objects[resource][r.key] = obj
	if obj.GroupVersionKind().GroupKind() == kinds.CRD {
		if previous != nil {
			s.catalogue.remove(kinds.Defined(previous.Object)...)
		}
		s.catalogue.add(kinds.Defined(obj.Object)...)
	}
	s.publish(event{resource: resource, previous: previous, current: obj})
}

// terminate deletes an object, or marks it if finalizers hold it.
func (s *Server) terminate(r request, live *unstructured.Unstructured) {
	if len(live.GetFinalizers()) == 0 {
		s.remove(r, live)
	} else if live.GetDeletionTimestamp() == nil {
		next := live.DeepCopy()
		next.SetDeletionTimestamp(new(metav1.Now()))
		s.store(r, next)
	}
}

// remove drops an object, and the contents of a Namespace or a CRD with it.
func (s *Server) remove(r request, live *unstructured.Unstructured) {
	delete(s.objects[r.Resource.GroupResource()], r.key)
	s.version++
	last := live.DeepCopy()
	last.SetResourceVersion(strconv.Itoa(s.version))
	s.publish(event{resource: r.Resource.GroupResource(), previous: last})

	gk := live.GroupVersionKind().GroupKind()
	if gk != kinds.Namespace && gk != kinds.CRD {
		return
	}
	for resource, stored := range s.objects {
		for key, obj := range stored {
			inNamespace := gk == kinds.Namespace && key.Namespace == live.GetName()
			ofKind := gk == kinds.CRD && resource.String() == live.GetName()
			if inNamespace || ofKind {
				s.terminate(request{RESTMapping: meta.RESTMapping{Resource: resource.WithVersion("")}, key: key}, obj)
			}
		}
	}
	s.catalogue.remove(kinds.Defined(live.Object)...)
}
