package ensuretest

import (
	"encoding/base64"
	"maps"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/validate/content"
	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/client-go/kubernetes/scheme"

	"github.com/kubekeep/kubekeep/internal/apply"
	"github.com/kubekeep/kubekeep/internal/kinds"
	"github.com/kubekeep/kubekeep/internal/tree"
)

// hasStatus reports whether status is written only through its subresource. An
// unknown kind on a dynamic fake takes it along with the rest, as the stock fake does.
func (r request) hasStatus() bool { return r.GroupVersionKind.Kind != "" && !r.seed }

// normalise returns a copy of next as the server would hold it.
func (r request) normalise(live, next *unstructured.Unstructured) (*unstructured.Unstructured, error) {
	next = next.DeepCopy()
	if r.key.Namespace != "" && next.GetNamespace() != "" && next.GetNamespace() != r.key.Namespace {
		return nil, apierrors.NewBadRequest("the namespace of the provided object does not match the namespace sent on the request")
	}
	if next.GetName() != r.key.Name {
		return nil, apierrors.NewBadRequest("the name of the object does not match the name on the URL")
	}
	next.SetNamespace(r.key.Namespace)
	switch {
	case r.subresource == "status":
		sent := next
		next = live.DeepCopy()
		copyField(next.Object, sent.Object, "status")
		for _, name := range []string{"resourceVersion", "managedFields"} {
			copyField(tree.Map(next.Object["metadata"]), tree.Map(sent.Object["metadata"]), name)
		}
	case r.hasStatus() && live == nil:
		delete(next.Object, "status")
	case r.hasStatus():
		copyField(next.Object, live.Object, "status")
	}
	gvk := next.GroupVersionKind()
	if gvk.GroupKind() == kinds.Secret {
		for key, value := range tree.Map(next.Object["stringData"]) {
			text, _ := value.(string)
			tree.EnsureMap(next.Object, "data")[key] = base64.StdEncoding.EncodeToString([]byte(text))
		}
		delete(next.Object, "stringData")
	}
	typed, err := scheme.Scheme.New(gvk)
	if err != nil || !kinds.BuiltIn(gvk) {
		return next, nil
	}
	// Its Go type gives quantities their canonical form and drops what is empty.
	held, err := apply.Like(typed.(apply.Object), next)
	if err != nil {
		return nil, apierrors.NewBadRequest(err.Error())
	}
	return apply.Unstructured(held, gvk)
}

func copyField(to, from map[string]any, name string) {
	if to[name] = from[name]; from[name] == nil {
		delete(to, name)
	}
}

var immutableFields = map[string][]string{
	"Deployment.apps":                       {"spec.selector"},
	"DaemonSet.apps":                        {"spec.selector"},
	"StatefulSet.apps":                      {"spec.selector", "spec.serviceName", "spec.volumeClaimTemplates"},
	"Job.batch":                             {"spec.template"},
	"PersistentVolumeClaim":                 {"spec.accessModes", "spec.storageClassName"},
	"RoleBinding." + kinds.RBACGroup:        {"roleRef"},
	"ClusterRoleBinding." + kinds.RBACGroup: {"roleRef"},
	"IngressClass.networking.k8s.io":        {"spec.controller"},
	"Secret":                                {"type"},
}

func (r request) validate(live, next *unstructured.Unstructured) error {
	gk, metadata := next.GroupVersionKind().GroupKind(), field.NewPath("metadata")
	validName := apivalidation.NameIsDNSSubdomain
	if gk.Group == kinds.RBACGroup || gk.Kind == "Event" || gk == kinds.APIService {
		validName = func(name string, _ bool) []string { return content.IsPathSegmentName(name) }
	}
	bare := &unstructured.Unstructured{Object: map[string]any{"metadata": maps.Clone(tree.Map(next.Object["metadata"]))}}
	bare.SetManagedFields(nil) // slow to check, and computed here
	problems := apivalidation.ValidateObjectMetaAccessor(bare, r.key.Namespace != "", validName, metadata)
	if live != nil {
		problems = append(problems, apivalidation.ValidateImmutableField(next.GetUID(), live.GetUID(), metadata.Child("uid"))...)
		if live.GetDeletionTimestamp() != nil {
			problems = append(problems, apivalidation.ValidateNoNewFinalizers(next.GetFinalizers(), live.GetFinalizers(), metadata.Child("finalizers"))...)
		}
		frozen := immutableFields[gk.String()]
		if gk.Group == "" && live.Object["immutable"] == true {
			frozen = append([]string{"data", "binaryData", "immutable"}, frozen...)
		}
		for _, path := range frozen {
			before, _, _ := unstructured.NestedFieldNoCopy(live.Object, strings.Split(path, ".")...)
			after, _, _ := unstructured.NestedFieldNoCopy(next.Object, strings.Split(path, ".")...)
			if !tree.Equal(before, after) {
				problems = append(problems, field.Forbidden(field.NewPath(path), apivalidation.FieldImmutableErrorMsg))
			}
		}
	}
	if len(problems) > 0 {
		return apierrors.NewInvalid(gk, r.key.Name, problems)
	}
	return nil
}
