package ensuretest

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/apimachinery/pkg/util/yaml"
	"k8s.io/utils/ptr"

	"github.com/kubekeep/kubekeep/internal/object"
	"github.com/kubekeep/kubekeep/internal/simulate"
)

// find returns the stored object, or nil.
func (s *Server) find(r request) *unstructured.Unstructured {
	if tracked, err := s.tracker.Get(r.Resource, r.key.Namespace, r.key.Name); err == nil {
		s.adopt(r, tracked)
	}
	return r.inVersion(s.objects[r.Resource.GroupResource()][r.key])
}

// inVersion shows obj under the version asked for; all versions look alike.
func (r request) inVersion(obj *unstructured.Unstructured) *unstructured.Unstructured {
	if version := r.Resource.GroupVersion().String(); obj != nil && obj.GetAPIVersion() != version {
		obj = &unstructured.Unstructured{Object: maps.Clone(obj.Object)}
		obj.SetAPIVersion(version)
	}
	return obj
}

func (s *Server) get(r request) (*unstructured.Unstructured, error) {
	if live := s.find(r); live != nil {
		return live, nil
	}
	return nil, apierrors.NewNotFound(r.Resource.GroupResource(), r.key.Name)
}

func (s *Server) list(r request, opts metav1.ListOptions) (*unstructured.UnstructuredList, error) {
	selects, err := r.selection(opts)
	if err != nil {
		return nil, err
	}
	list := &unstructured.UnstructuredList{}
	list.SetGroupVersionKind(listKind(r.GroupVersionKind))
	list.SetResourceVersion(strconv.Itoa(s.version))
	stored := s.objects[r.Resource.GroupResource()]
	var keys []types.NamespacedName
	for key, obj := range stored {
		if (r.key.Namespace == "" || r.key.Namespace == key.Namespace) && selects(obj) {
			keys = append(keys, key)
		}
	}
	slices.SortFunc(keys, func(a, b types.NamespacedName) int {
		return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
	})
	for _, key := range keys {
		list.Items = append(list.Items, *r.inVersion(stored[key]))
	}
	return list, nil
}

func (s *Server) create(r request, obj *unstructured.Unstructured) (*unstructured.Unstructured, error) {
	if r.key.Name == "" && obj.GetGenerateName() != "" {
		r.key.Name = obj.GetGenerateName() + rand.String(5)
		obj.SetName(r.key.Name)
	}
	if obj.GetResourceVersion() != "" {
		return nil, apierrors.NewInternalError(errors.New("resourceVersion should not be set on objects to be created"))
	}
	return s.replace(r, nil, obj)
}

func (s *Server) update(r request, obj *unstructured.Unstructured) (*unstructured.Unstructured, error) {
	live, err := s.get(r)
	if err != nil {
		return nil, err
	}
	if uid := obj.GetUID(); uid != "" && uid != live.GetUID() {
		return nil, r.conflict("Precondition failed: UID in precondition: %s, UID in object meta: %s", uid, live.GetUID())
	}
	return s.replace(r, live, obj)
}

// replace stores a whole object on behalf of an Update-style manager.
func (s *Server) replace(r request, live, obj *unstructured.Unstructured) (*unstructured.Unstructured, error) {
	obj, err := r.normalise(live, obj)
	if err != nil {
		return nil, err
	}
	if obj, err = simulate.Update(live, obj, r.manager, r.subresource); err != nil {
		return nil, apierrors.NewBadRequest(err.Error())
	}
	return s.commit(r, live, obj)
}

func (s *Server) apply(r request, data []byte, opts metav1.PatchOptions) (*unstructured.Unstructured, error) {
	patch := &unstructured.Unstructured{}
	if err := errors.Join(object.CheckOwner(opts.FieldManager), yaml.Unmarshal(data, &patch.Object)); err != nil {
		return nil, apierrors.NewBadRequest(err.Error())
	}
	live := s.find(r)
	if live == nil && r.subresource != "" {
		return s.get(r)
	}
	if r.subresource == "" && r.hasStatus() {
		delete(patch.Object, "status")
	}
	next, err := simulate.Apply(live, patch, r.manager, r.subresource, opts.Force != nil && *opts.Force)
	if err != nil {
		if apierrors.ReasonForError(err) == metav1.StatusReasonUnknown {
			err = apierrors.NewInternalError(err)
		}
		return nil, err
	}
	if live == nil && patch.GetUID() != "" {
		return nil, r.conflict("uid mismatch: the provided object specified uid %s, and no existing object was found", patch.GetUID())
	}
	return s.commit(r, live, next)
}

func (s *Server) patch(r request, kind types.PatchType, patch []byte) (*unstructured.Unstructured, error) {
	live, err := s.get(r)
	if err != nil {
		return nil, err
	}
	next, err := simulate.Edit(live, kind, patch)
	if err != nil {
		return nil, apierrors.NewBadRequest(err.Error())
	}
	return s.replace(r, live, next)
}

func (s *Server) delete(r request, opts metav1.DeleteOptions) error {
	live, err := s.get(r)
	if err != nil {
		return err
	}
	expected := ptr.Deref(opts.Preconditions, metav1.Preconditions{})
	otherUID := expected.UID != nil && *expected.UID != live.GetUID()
	otherVersion := expected.ResourceVersion != nil && *expected.ResourceVersion != live.GetResourceVersion()
	if otherUID || otherVersion {
		return r.conflict("Precondition failed: the object has UID %s and resourceVersion %s", live.GetUID(), live.GetResourceVersion())
	}
	if !r.dryRun {
		s.terminate(r, live)
	}
	return nil
}

func (s *Server) deleteCollection(r request, selection metav1.ListOptions, opts metav1.DeleteOptions) error {
	list, err := s.list(r, selection)
	for i := 0; err == nil && i < len(list.Items); i++ {
		r.key.Name = list.Items[i].GetName()
		err = s.delete(r, opts)
	}
	return err
}

func (r request) conflict(format string, args ...any) error {
	return apierrors.NewConflict(r.Resource.GroupResource(), r.key.Name, fmt.Errorf(format, args...))
}
