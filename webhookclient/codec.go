package webhookclient

import (
	"bytes"
	"encoding/json"
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	jsonserializer "k8s.io/apimachinery/pkg/runtime/serializer/json"
	"k8s.io/apimachinery/pkg/runtime/serializer/recognizer"

	"github.com/kubekeep/kubekeep/internal/rawjson"
)

// newNegotiator returns the codecs of the REST clients.
func newNegotiator(groupVersions []schema.GroupVersion, addToScheme func(*runtime.Scheme) error) (runtime.ClientNegotiator, error) {
	scheme := runtime.NewScheme()
	if addToScheme != nil {
		if err := addToScheme(scheme); err != nil {
			return nil, err
		}
	}
	for _, gv := range groupVersions {
		if !scheme.IsVersionRegistered(gv) {
			return nil, fmt.Errorf("addToScheme registers nothing in %s", gv)
		}
	}
	codecs := serializer.NewCodecFactory(scheme)
	standard := jsonserializer.NewSerializerWithOptions(kindFinder{}, scheme, scheme, jsonserializer.SerializerOptions{})
	decoder := recognizer.NewDecoder(standard, codecs.UniversalDeserializer())
	codec := codecs.CodecForVersions(reviewEncoder{standard}, decoder, schema.GroupVersions(groupVersions), runtime.InternalGroupVersioner)
	negotiated := serializer.NegotiatedSerializerWrapper(runtime.SerializerInfo{Serializer: codec})
	return runtime.NewClientNegotiator(negotiated, schema.GroupVersion{}), nil
}

// kindFinder lets a reply be parsed once. The standard MetaFactory parses all of it
// first, only to find its kind.
type kindFinder struct{}

// Interpret ignores the case of the two keys, as the standard one does.
func (kindFinder) Interpret(data []byte) (*schema.GroupVersionKind, error) {
	var found metav1.TypeMeta
	err := rawjson.Members(data, func(key, value []byte) error {
		switch {
		case bytes.EqualFold(key, []byte("apiVersion")):
			return json.Unmarshal(value, &found.APIVersion)
		case bytes.EqualFold(key, []byte("kind")):
			return json.Unmarshal(value, &found.Kind)
		}
		return nil
	})
	if err != nil {
		return jsonserializer.DefaultMetaFactory.Interpret(data) // its error says where
	}
	version, err := schema.ParseGroupVersion(found.APIVersion)
	return new(version.WithKind(found.Kind)), err
}
