package webhookclient

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"

	admissionv1 "k8s.io/api/admission/v1"
	admissionv1beta1 "k8s.io/api/admission/v1beta1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/kubekeep/kubekeep/internal/rawjson"
)

const null = "null"

// reviewEncoder gives the REST clients the encoding of Admit.
type reviewEncoder struct {
	standard runtime.Encoder
}

func (e reviewEncoder) Identifier() runtime.Identifier { return "kubekeep-review" }

func (e reviewEncoder) Encode(obj runtime.Object, w io.Writer) error {
	parts, err := encodeReview(obj)
	if err != nil {
		// It knows other types and objects in CBOR, and reports what is really wrong.
		return e.standard.Encode(obj, w)
	}
	if buffer, ok := w.(*bytes.Buffer); ok { // growing part by part would copy the objects again
		size := 0
		for _, part := range parts {
			size += len(part)
		}
		buffer.Grow(size)
	}
	for _, part := range parts {
		if _, err := w.Write(part); err != nil {
			return err
		}
	}
	return nil
}

var errNoRequest = errors.New("not an admission review with a request")

// encodeReview returns an admission review's JSON in parts. The raw objects are
// parts as they stand, where json.Marshal would parse and compact them, which is
// most of the cost of a call.
func encodeReview(obj runtime.Object) ([][]byte, error) {
	switch review := obj.(type) {
	case *admissionv1.AdmissionReview:
		if review.Request != nil {
			envelope := *review
			envelope.Request = new(*review.Request)
			return encodeAround(&envelope, &envelope.Request.Object, &envelope.Request.OldObject)
		}
	case *admissionv1beta1.AdmissionReview:
		if review.Request != nil {
			envelope := *review
			envelope.Request = new(*review.Request)
			return encodeAround(&envelope, &envelope.Request.Object, &envelope.Request.OldObject)
		}
	}
	return nil, errNoRequest
}

// encodeAround clears object and oldObject, which point into envelope, marshals
// the rest, and puts their JSON in place of the two nulls.
func encodeAround(envelope any, object, oldObject *runtime.RawExtension) ([][]byte, error) {
	objectJSON, err := jsonOf(*object)
	if err != nil {
		return nil, err
	}
	oldObjectJSON, err := jsonOf(*oldObject)
	if err != nil {
		return nil, err
	}
	*object = runtime.RawExtension{}
	*oldObject = runtime.RawExtension{}
	data, err := json.Marshal(envelope)
	if err != nil {
		return nil, err
	}
	// The brace ends userInfo. No earlier text can match: quotes inside strings are
	// escaped, and the values of userInfo.extra are lists, which end in no brace.
	const objectKey = `},"object":`
	const oldObjectKey = `,"oldObject":`
	head, tail, found := bytes.Cut(data, []byte(objectKey+null+oldObjectKey+null))
	if !found {
		return nil, errors.New("the review has no place for its objects")
	}
	return [][]byte{head, []byte(objectKey), objectJSON, []byte(oldObjectKey), oldObjectJSON, tail, []byte("\n")}, nil
}

// jsonOf returns JSON that is safe to copy into a review.
func jsonOf(object runtime.RawExtension) ([]byte, error) {
	if len(object.Raw) == 0 && object.Object != nil {
		return json.Marshal(object.Object)
	}
	if rawjson.IsNull(object.Raw) {
		return []byte(null), nil
	}
	// Bytes that closed the object early could add fields to the request.
	err := rawjson.Members(object.Raw, func(_, _ []byte) error { return nil })
	return object.Raw, err
}
