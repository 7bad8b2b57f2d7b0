package admission

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"

	admissionv1 "k8s.io/api/admission/v1"
	authenticationv1 "k8s.io/api/authentication/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kubekeep/kubekeep/internal/jsonpatch"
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
// updates an object, the label that it had stays; if it had none, the app may add
// only its own. Requests by anyone else, and access reviews, are allowed unchanged.
//
// Some subresources can change labels too. To cover them, list them in the webhook's
// rules: for Pods, "pods/status", "pods/binding" and "bindings".
func LabelApps(mapper AppMapper, convention labels.Convention) ReviewFunc {
	key := convention.Key()
	return func(ctx context.Context, request *admissionv1.AdmissionRequest) (*admissionv1.AdmissionResponse, error) {
		if !mayStoreLabels(request) {
			return Allow(), nil
		}
		app, isApp, err := requesterApp(ctx, mapper, request.UserInfo)
		if !isApp || err != nil {
			return Allow(), err
		}
		have, err := findLabel(request.Object.Raw, key)
		if err != nil {
			return nil, err
		}
		old, err := findLabel(request.OldObject.Raw, key)
		if err != nil {
			return nil, err
		}
		own := labels.Set{key: labels.Value(app)}
		var want labels.Set
		switch {
		case len(old) > 0:
			want = old
		case createsObject(request), maps.Equal(have, own):
			want = own
		}
		return setLabel(request.Object.Raw, have, want)
	}
}

func mayStoreLabels(request *admissionv1.AdmissionRequest) bool {
	writes := request.Operation == admissionv1.Create || request.Operation == admissionv1.Update
	isReview := request.Kind.Group == authorizationv1.GroupName || request.Kind.Group == authenticationv1.GroupName
	return writes && !isReview
}

// createsObject is false for a Binding, whose labels the API server may copy to a Pod
// that someone else created.
func createsObject(request *admissionv1.AdmissionRequest) bool {
	isBinding := request.Kind.Group == "" && request.Kind.Kind == "Binding"
	return request.Operation == admissionv1.Create && request.SubResource == "" && !isBinding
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

// findLabel returns a set of the one label, or nil. It decodes nothing else.
func findLabel(object []byte, key string) (labels.Set, error) {
	found := object
	for _, name := range []string{"metadata", "labels", key} {
		if rawjson.IsNull(found) {
			return nil, nil
		}
		var err error
		if found, err = rawjson.Member(found, name); err != nil {
			return nil, fmt.Errorf("read the object's labels: %w", err)
		}
	}
	if rawjson.IsNull(found) {
		return nil, nil
	}
	var value string
	if err := json.Unmarshal(found, &value); err != nil {
		return nil, fmt.Errorf("read the object's label %s: %w", key, err)
	}
	return labels.Set{key: value}, nil
}

// setLabel admits the object with the label of want in place of that of have.
func setLabel(object []byte, have, want labels.Set) (*admissionv1.AdmissionResponse, error) {
	if maps.Equal(have, want) {
		return Allow(), nil
	}
	before, beforeErr := encodeLabels(have)
	after, afterErr := encodeLabels(want)
	if err := errors.Join(beforeErr, afterErr); err != nil {
		return nil, err
	}
	return allowWith(jsonpatch.Edit{Document: object, Before: before, After: after})
}

// encodeLabels returns an object that has only these labels.
func encodeLabels(set labels.Set) ([]byte, error) {
	if set == nil {
		set = labels.Set{} // null would stand for removing all labels
	}
	return json.Marshal(map[string]any{"metadata": map[string]any{"labels": set}})
}
