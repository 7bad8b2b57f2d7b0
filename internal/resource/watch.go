package resource

import (
	"context"
	"io"
	"net/http"

	"github.com/go-logr/logr"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"sigs.k8s.io/json"
)

func (c restClient) Watch(ctx context.Context, opts metav1.ListOptions) (watch.Interface, error) {
	opts.Watch = true
	request := with(c.on(c.rest.Get()), &opts)
	if c.typed {
		return request.Watch(ctx)
	}
	stream, err := request.Stream(ctx)
	if err != nil {
		return nil, err
	}
	reporter := apierrors.NewClientErrorReporter(http.StatusInternalServerError, http.MethodGet, "ClientWatchDecoding")
	return watch.NewStreamWatcherWithLogger(logr.FromContextOrDiscard(ctx), events{stream, json.NewDecoderCaseSensitivePreserveInts(stream)}, reporter), nil
}

// events parses each event of a JSON watch once. The dynamic client does so
// several times, which for a large CRD takes longer than establishing it.
type events struct {
	stream  io.Closer
	decoder json.Decoder
}

func (e events) Decode() (watch.EventType, runtime.Object, error) {
	var event struct {
		Type   watch.EventType `json:"type"`
		Object map[string]any  `json:"object"`
	}
	if err := e.decoder.Decode(&event); err != nil {
		return "", nil, err
	}
	if event.Type == watch.Error {
		status := &metav1.Status{}
		return event.Type, status, runtime.DefaultUnstructuredConverter.FromUnstructured(event.Object, status)
	}
	return event.Type, &unstructured.Unstructured{Object: event.Object}, nil
}

func (e events) Close() { _ = e.stream.Close() } // nothing more is read from it
