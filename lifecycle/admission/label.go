package admission

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"

	admissionv1 "k8s.io/api/admission/v1"
	authenticationv1 "k8s.io/api/authentication/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kubekeep/kubekeep/internal/rawjson"
	"github.com/kubekeep/kubekeep/labels"
)

// AppMapper says which app a requester belongs to, by the UID of its service
// account. [StartServiceAccountMapper] gives one.
type AppMapper interface {
	AppFor(types.UID) (app string, ok bool, err error)
}

// LabelApps returns a mutating review that labels a new object, under the
// convention's key, with the app whose service account creates it. When an app
// updates an object, the label that it had stays. Requests by anyone else,
// subresources and access reviews are allowed unchanged.
func LabelApps(mapper AppMapper, convention labels.Convention) ReviewFunc {
	key := convention.Key()
	return func(ctx context.Context, request *admissionv1.AdmissionRequest) (*admissionv1.AdmissionResponse, error) {
		stores := request.Operation == admissionv1.Create || request.Operation == admissionv1.Update
		if group := request.Kind.Group; !stores || request.SubResource != "" || group == authorizationv1.GroupName || group == authenticationv1.GroupName {
			return Allow(), nil
		}
		app, ok, err := requesterApp(ctx, mapper, request.UserInfo)
		if !ok || err != nil {
			return Allow(), err
		}
		want := labels.Value(app)
		if request.Operation == admissionv1.Update {
			old, err := findLabel(request.OldObject.Raw, key)
			if old.depth != hasLabel || err != nil {
				return Allow(), err
			}
			want = old.value
		}
		have, err := findLabel(request.Object.Raw, key)
		response := Allow()
		if err == nil && (have.depth != hasLabel || have.value != want) {
			response.Patch, err = labelPatch(have.depth, key, want)
		}
		return response, err
	}
}

func requesterApp(ctx context.Context, mapper AppMapper, user authenticationv1.UserInfo) (app string, ok bool, err error) {
	if own, isOwn := mapper.(*ServiceAccountMapper); isOwn {
		app, ok, err = own.appForUser(ctx, user)
	} else if user.UID != "" {
		app, ok, err = mapper.AppFor(types.UID(user.UID))
	}
	if err != nil {
		return "", false, fmt.Errorf("find the app of %s: %w", user.Username, err)
	}
	return app, ok, nil
}

// depth counts how many of metadata, labels and the label an object has.
const hasLabel = 3

type foundLabel struct {
	depth int
	value string
}

// findLabel decodes nothing but the one value.
func findLabel(object []byte, key string) (found foundLabel, err error) {
	for _, name := range [hasLabel]string{"metadata", "labels", key} {
		if object, err = rawjson.Member(object, name); err != nil {
			return found, fmt.Errorf("read the object's labels: %w", err)
		}
		if unlessNull(object) == nil {
			return found, nil
		}
		found.depth++
	}
	return found, json.Unmarshal(object, &found.value)
}

// labelPatch is the one operation that adds the least that the object lacks.
func labelPatch(depth int, key, value string) ([]byte, error) {
	operation := struct {
		Op    string `json:"op"`
		Path  string `json:"path"`
		Value any    `json:"value"`
	}{Op: "add"}
	switch depth {
	case 0:
		operation.Path, operation.Value = "/metadata", map[string]labels.Set{"labels": {key: value}}
	case 1:
		operation.Path, operation.Value = "/metadata/labels", labels.Set{key: value}
	default: // a valid key has no ~, which is the other character to escape
		operation.Path, operation.Value = "/metadata/labels/"+strings.ReplaceAll(key, "/", "~1"), value
	}
	return json.Marshal([]any{operation})
}
