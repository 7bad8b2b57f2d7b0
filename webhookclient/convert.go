package webhookclient

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"time"

	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	metav1validation "k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/uuid"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/kubekeep/kubekeep/internal/kubejson"
	"github.com/kubekeep/kubekeep/internal/rawjson"
)

const (
	conversionV1   = "apiextensions.k8s.io/v1"
	conversionKind = "ConversionReview"
)

// Convert has a conversion webhook convert objects to apiVersion, and returns
// them as JSON in the same order. An error is an [*ErrCallingWebhook].
//
// It does as the API server does. Objects that already have that version are not
// sent. A converted object must keep its kind, name, namespace and UID. Changes
// to its labels and annotations count, and other changes to its metadata are undone.
func (m *ClientManager) Convert(ctx context.Context, config ClientConfig, apiVersion string, objects []runtime.RawExtension) ([]runtime.RawExtension, error) {
	h, err := m.hookFor(&config)
	if err != nil {
		return nil, callError(config.Name, err)
	}
	c, err := newConversion(apiVersion, objects)
	if err != nil {
		return nil, callError(config.Name, err)
	}
	if len(c.pending) == 0 {
		return c.results, nil
	}
	body, err := c.encode()
	if err != nil {
		return nil, callError(config.Name, err)
	}

	began := time.Now()
	answer, err := h.post(ctx, body)
	if err == nil {
		err = invalidReply(c.verify(answer))
	}
	h.observeCall(config.Name, began, outcomeOf(err))
	if err != nil {
		return nil, callError(config.Name, err)
	}
	return c.results, nil
}

// conversion is one call of Convert.
type conversion struct {
	uid        types.UID
	apiVersion string
	// results begins as the caller's objects, and verify replaces the pending ones.
	results []runtime.RawExtension
	pending []pendingObject
}

// pendingObject is an object to send, and its place in the results.
type pendingObject struct {
	index  int
	object *customResource
}

func newConversion(apiVersion string, objects []runtime.RawExtension) (*conversion, error) {
	gv, err := schema.ParseGroupVersion(apiVersion)
	if err != nil || gv.Version == "" {
		return nil, fmt.Errorf("%q is not an apiVersion", apiVersion)
	}
	c := &conversion{uid: uuid.NewUUID(), apiVersion: apiVersion, results: make([]runtime.RawExtension, len(objects))}
	for i, given := range objects {
		data, err := jsonOf(given)
		if err != nil {
			return nil, fmt.Errorf("object %d: %w", i, err)
		}
		object, err := parseCustomResource(data)
		if err != nil {
			return nil, fmt.Errorf("object %d: %w", i, err)
		}
		c.results[i].Raw = data
		if object.apiVersion != apiVersion {
			c.pending = append(c.pending, pendingObject{index: i, object: object})
		}
	}
	return c, nil
}

func (c *conversion) encode() ([]byte, error) {
	apiVersion, err := json.Marshal(c.apiVersion)
	if err != nil {
		return nil, err
	}
	const head = `{"kind":%q,"apiVersion":%q,"request":{"uid":%q,"desiredAPIVersion":%s,"objects":[`
	parts := [][]byte{fmt.Appendf(nil, head, conversionKind, conversionV1, c.uid, apiVersion)}
	for i, pending := range c.pending {
		if i > 0 {
			parts = append(parts, []byte(","))
		}
		parts = append(parts, c.results[pending.index].Raw)
	}
	parts = append(parts, []byte("]}}\n"))
	return bytes.Join(parts, nil), nil
}

// verify applies the API server's rules to a reply, and fills in the results.
func (c *conversion) verify(answer []byte) error {
	var parsed struct {
		metav1.TypeMeta
		Response *struct {
			UID              types.UID         `json:"uid"`
			Result           metav1.Status     `json:"result"`
			ConvertedObjects []json.RawMessage `json:"convertedObjects"`
		} `json:"response"`
	}
	if err := kubejson.Unmarshal(answer, &parsed); err != nil {
		return err
	}
	if err := checkKind(parsed.TypeMeta, conversionV1, conversionKind); err != nil {
		return err
	}
	response := parsed.Response
	switch {
	case response == nil:
		return errNoResponse
	case response.UID != c.uid:
		return mismatch("UID", response.UID, c.uid)
	case response.Result.Status != metav1.StatusSuccess:
		return fmt.Errorf("its result is %q: %s", response.Result.Status, cmp.Or(response.Result.Message, "no reason given"))
	case len(response.ConvertedObjects) != len(c.pending):
		return fmt.Errorf("it has %d objects, not %d", len(response.ConvertedObjects), len(c.pending))
	}
	for i, pending := range c.pending {
		data, err := c.verifyObject(pending.object, response.ConvertedObjects[i])
		if err != nil {
			return fmt.Errorf("object %d: %w", pending.index, err)
		}
		c.results[pending.index].Raw = data
	}
	return nil
}

// verifyObject returns the converted object with the original's metadata, but
// for labels and annotations.
func (c *conversion) verifyObject(original *customResource, data []byte) ([]byte, error) {
	converted, err := parseCustomResource(data)
	if err != nil {
		return nil, err
	}
	was := original.metadata
	now := converted.metadata
	switch {
	case converted.apiVersion != c.apiVersion:
		return nil, mismatch("apiVersion", converted.apiVersion, c.apiVersion)
	case converted.kind != original.kind:
		return nil, mismatch("kind", converted.kind, original.kind)
	case rawjson.IsNull(converted.members["metadata"]):
		return nil, errors.New("it has no metadata")
	case now.Name != was.Name:
		return nil, mismatch("name", now.Name, was.Name)
	case now.Namespace != was.Namespace:
		return nil, mismatch("namespace", now.Namespace, was.Namespace)
	case now.UID != was.UID:
		return nil, mismatch("UID", now.UID, was.UID)
	}
	if err := validateChanges(was, now); err != nil {
		return nil, err
	}
	converted.members["metadata"], err = restoreMetadata(original.members["metadata"], now)
	if err != nil {
		return nil, err
	}
	return json.Marshal(converted.members)
}

// validateChanges lets through invalid labels or annotations that the object came with.
func validateChanges(was, now objectMetadata) error {
	var problems field.ErrorList
	if !maps.Equal(was.Labels, now.Labels) {
		problems = append(problems, metav1validation.ValidateLabels(now.Labels, field.NewPath("metadata", "labels"))...)
	}
	if !maps.Equal(was.Annotations, now.Annotations) {
		problems = append(problems, apivalidation.ValidateAnnotations(now.Annotations, field.NewPath("metadata", "annotations"))...)
	}
	return problems.ToAggregate()
}

// restoreMetadata returns original with the labels and annotations of converted.
func restoreMetadata(original []byte, converted objectMetadata) ([]byte, error) {
	if rawjson.IsNull(original) {
		original = []byte("{}")
	}
	restored, err := rawjson.Object(original)
	if err != nil {
		return nil, err
	}
	for name, values := range map[string]map[string]string{"labels": converted.Labels, "annotations": converted.Annotations} {
		if values == nil {
			delete(restored, name)
		} else if restored[name], err = json.Marshal(values); err != nil {
			return nil, err
		}
	}
	return json.Marshal(restored)
}

// customResource is an object of which only what Convert checks is decoded.
type customResource struct {
	members    map[string]json.RawMessage
	apiVersion string
	kind       string
	metadata   objectMetadata
}

type objectMetadata struct {
	Name        string            `json:"name"`
	Namespace   string            `json:"namespace"`
	UID         types.UID         `json:"uid"`
	Labels      map[string]string `json:"labels"`
	Annotations map[string]string `json:"annotations"`
}

func parseCustomResource(data []byte) (*customResource, error) {
	object := &customResource{members: map[string]json.RawMessage{}}
	err := rawjson.Members(data, func(key, value []byte) error {
		object.members[string(key)] = value
		switch string(key) {
		case "apiVersion":
			return kubejson.Unmarshal(value, &object.apiVersion)
		case "kind":
			return kubejson.Unmarshal(value, &object.kind)
		case "metadata":
			return kubejson.Unmarshal(value, &object.metadata)
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	if object.apiVersion == "" || object.kind == "" {
		return nil, errors.New("it needs an apiVersion and a kind")
	}
	return object, nil
}
