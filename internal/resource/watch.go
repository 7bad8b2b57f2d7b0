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

// Quiet returns the context to give to client-go, which would otherwise log to klog if
// ctx has no logger, and log as an error each request that the end of ctx cuts short.
func Quiet(ctx context.Context) context.Context {
	logger := logr.FromContextOrDiscard(ctx)
	if sink := logger.GetSink(); sink != nil {
		logger = logger.WithSink(untilDone{sink, ctx})
	}
	return logr.NewContext(ctx, logger)
}

// untilDone drops what is logged after its context has ended.
type untilDone struct {
	logr.LogSink
	ctx context.Context
}

func (s untilDone) Enabled(level int) bool { return s.ctx.Err() == nil && s.LogSink.Enabled(level) }

func (s untilDone) Error(err error, message string, keysAndValues ...any) {
	if s.ctx.Err() == nil {
		s.LogSink.Error(err, message, keysAndValues...)
	}
}

func (s untilDone) WithName(name string) logr.LogSink {
	return untilDone{s.LogSink.WithName(name), s.ctx}
}

func (s untilDone) WithValues(keysAndValues ...any) logr.LogSink {
	return untilDone{s.LogSink.WithValues(keysAndValues...), s.ctx}
}
