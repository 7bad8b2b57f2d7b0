package ensuretest

import (
	"encoding/base64"
	"maps"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/validate/content"
	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/client-go/kubernetes/scheme"

	"github.com/kubekeep/kubekeep/internal/kinds"
	"github.com/kubekeep/kubekeep/internal/object"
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
	if gvk.GroupKind() == kinds.Service && live != nil {
		spec := tree.EnsureMap(next.Object, "spec")
		if isExternalName(next) {
			delete(spec, "clusterIP")
		} else if spec["clusterIP"] == nil {
			copyField(spec, tree.Map(live.Object["spec"]), "clusterIP")
		}
	}
	typed, err := scheme.Scheme.New(gvk)
	if err != nil || !kinds.BuiltIn(gvk) {
		return next, nil
	}
	// Its Go type gives quantities their canonical form and drops what is empty.
	held, err := object.Like(typed.(object.Object), next)
	if err != nil {
		return nil, apierrors.NewBadRequest(err.Error())
	}
	return object.Unstructured(held, gvk)
}

func copyField(to, from map[string]any, name string) {
	to[name] = from[name]
	if from[name] == nil {
		delete(to, name)
	}
}

var immutableFields = map[string][]string{
	"Deployment.apps":                       {"spec.selector"},
	"DaemonSet.apps":                        {"spec.selector"},
	"StatefulSet.apps":                      {"spec.selector", "spec.serviceName", "spec.volumeClaimTemplates", "spec.podManagementPolicy"},
	"Job.batch":                             {"spec.template"},
	"PersistentVolumeClaim":                 {"spec.accessModes", "spec.storageClassName"},
	"RoleBinding." + kinds.RBACGroup:        {"roleRef"},
	"ClusterRoleBinding." + kinds.RBACGroup: {"roleRef"},
	"IngressClass.networking.k8s.io":        {"spec.controller"},
	"Secret":                                {"type"},
	"Service":                               {"spec.clusterIP"},
}

// checkImmutable allows for the defaults that a real server would have filled in.
func checkImmutable(live, next *unstructured.Unstructured, paths []string, message string) (problems field.ErrorList) {
	defaults := map[string]any{"type": "Opaque", "spec.podManagementPolicy": "OrderedReady"}
	for _, path := range paths {
		valueIn := func(obj *unstructured.Unstructured) any {
			if value, found, _ := unstructured.NestedFieldNoCopy(obj.Object, strings.Split(path, ".")...); found {
				return value
			}
			return defaults[path]
		}
		typeChange := path == "spec.clusterIP" && (isExternalName(live) || isExternalName(next))
		if !typeChange && !tree.Equal(valueIn(live), valueIn(next)) {
			problems = append(problems, field.Forbidden(field.NewPath(path), message))
		}
	}
	return problems
}

func isExternalName(service *unstructured.Unstructured) bool {
	return tree.Map(service.Object["spec"])["type"] == "ExternalName"
}

func nameRule(gk schema.GroupKind) apivalidation.ValidateNameFunc {
	switch {
	case gk == kinds.Service:
		return apivalidation.NameIsDNS1035Label
	case gk == kinds.Namespace || gk == kinds.StatefulSet:
		return apivalidation.NameIsDNSLabel
	case gk.Group == kinds.RBACGroup || gk.Kind == "Event" || gk == kinds.APIService:
		return func(name string, _ bool) []string { return content.IsPathSegmentName(name) }
	}
	return apivalidation.NameIsDNSSubdomain
}

func (r request) validate(live, next *unstructured.Unstructured) error {
	gk := next.GroupVersionKind().GroupKind()
	metadata := field.NewPath("metadata")
	bare := &unstructured.Unstructured{Object: map[string]any{"metadata": maps.Clone(tree.Map(next.Object["metadata"]))}}
	bare.SetManagedFields(nil) // slow to check, and computed here
	problems := apivalidation.ValidateObjectMetaAccessor(bare, r.key.Namespace != "", nameRule(gk), metadata)
	if live != nil {
		problems = append(problems, apivalidation.ValidateImmutableField(next.GetUID(), live.GetUID(), metadata.Child("uid"))...)
		if live.GetDeletionTimestamp() != nil {
			problems = append(problems, apivalidation.ValidateNoNewFinalizers(next.GetFinalizers(), live.GetFinalizers(), metadata.Child("finalizers"))...)
		}
		problems = append(problems, checkImmutable(live, next, immutableFields[gk.String()], apivalidation.FieldImmutableErrorMsg)...)
		if gk.Group == "" && live.Object["immutable"] == true {
			problems = append(problems, checkImmutable(live, next, []string{"data", "binaryData", "immutable"}, "field is immutable when `immutable` is set")...)
		}
	}
	if len(problems) > 0 {
		return apierrors.NewInvalid(gk, r.key.Name, problems)
	}
	return nil
}
