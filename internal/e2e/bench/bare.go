package main

import (
	"bytes"
	"context"
	"io"
	"net/http"
	"net/url"
	"path"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/apiutil"

	"github.com/kubekeep/kubekeep/internal/batch"
	"github.com/kubekeep/kubekeep/internal/kinds"
)

// bare makes the requests that a piece of work cannot do without, and does
// nothing else: it builds them beforehand, keeps no order and no record, and
// throws the replies away. Its time is the API server's and the connection's.
type bare struct {
	*runner
	host      string
	client    *http.Client
	mapper    meta.RESTMapper
	discovery *discovery.DiscoveryClient
}

// bareName is the contender whose time fills the table's last column.
const bareName = "bare requests"

func (s *runner) bare(config *rest.Config) bare {
	config = rest.CopyConfig(config)
	config.DisableCompression = true
	sockets := must(rest.HTTPClientFor(config))
	return bare{s, config.Host, sockets, must(apiutil.NewDynamicRESTMapper(config, sockets)), must(discovery.NewDiscoveryClientForConfigAndClient(config, sockets))}
}

// detail is how much of an object a read asks for.
type detail bool

const (
	// metadataOnly serves a client that remembers its verdicts.
	metadataOnly detail = false
	whole        detail = true
)

func (d detail) accept(kind string) string {
	if d == whole {
		return runtime.ContentTypeProtobuf + "," + runtime.ContentTypeJSON
	}
	return runtime.ContentTypeProtobuf + ";g=meta.k8s.io;v=v1;as=" + kind
}

func (b bare) collection(obj *unstructured.Unstructured, namespace string) string {
	gvk := obj.GroupVersionKind()
	root := path.Join("apis", obj.GetAPIVersion())
	if gvk.Group == "" {
		root = "api/v1"
	}
	if namespace != "" {
		root += "/namespaces/" + namespace
	}
	return must(url.JoinPath(b.host, root, must(b.mapper.RESTMapping(gvk.GroupKind(), gvk.Version)).Resource.Resource))
}

func (b bare) request(method, target, accept string, body []byte) *http.Request {
	request := must(http.NewRequestWithContext(b.ctx, method, target, bytes.NewReader(body)))
	request.Header.Set("Accept", accept)
	return request
}

// reads has a LIST for each kind and namespace, or GETs if there is no selector.
// A kind in many namespaces has one LIST for all.
func (b bare) reads(objects []*unstructured.Unstructured, selector string, d detail) (requests []*http.Request) {
	names := map[string][]string{}
	namespaces := sets.New[string]()
	for _, obj := range objects {
		namespaces.Insert(obj.GetNamespace())
	}
	for _, obj := range objects {
		collection := b.collection(obj, obj.GetNamespace())
		if namespaces.Len() >= 8 {
			collection = b.collection(obj, "")
		}
		names[collection] = append(names[collection], obj.GetName())
	}
	for collection, names := range names {
		if selector != "" {
			requests = append(requests, b.request(http.MethodGet, collection+"?labelSelector="+url.QueryEscape(selector), d.accept("PartialObjectMetadataList"), nil))
			continue
		}
		for _, name := range names {
			requests = append(requests, b.request(http.MethodGet, collection+"/"+name, d.accept("PartialObjectMetadata"), nil))
		}
	}
	return requests
}

func (b bare) applies(objects []*unstructured.Unstructured) (requests []*http.Request) {
	for _, obj := range objects {
		target := b.collection(obj, obj.GetNamespace()) + "/" + obj.GetName() + "?fieldManager=bench&force=true&fieldValidation=Ignore"
		request := b.request(http.MethodPatch, target, metadataOnly.accept("PartialObjectMetadata"), must(obj.MarshalJSON()))
		request.Header.Set("Content-Type", string(types.ApplyPatchType))
		requests = append(requests, request)
	}
	return requests
}

// send makes each round of requests in turn, 16 at once.
func (b bare) send(rounds ...[]*http.Request) {
	for _, requests := range rounds {
		batch.Each(len(requests), batch.DefaultWidth, func(i int) { discard(b.client.Do(requests[i])) })
	}
}

func discard(response *http.Response, err error) {
	check(err)
	must(io.Copy(io.Discard, response.Body))
	check(response.Body.Close())
	expect(response.StatusCode/100, 2)
}

// awaitServed polls discovery until the kinds that the objects define are there.
func (b bare) awaitServed(objects []*unstructured.Unstructured) {
	for _, obj := range objects {
		if obj.GroupVersionKind().GroupKind() != kinds.CRD {
			continue
		}
		kind := kinds.Defined(obj.Object)[0].GroupVersionKind
		check(wait.PollUntilContextCancel(b.ctx, 5*time.Millisecond, true, func(context.Context) (bool, error) {
			list, err := b.discovery.ServerResourcesForGroupVersion(kind.GroupVersion().String())
			return err == nil && slices.ContainsFunc(list.APIResources, func(r metav1.APIResource) bool { return r.Kind == kind.Kind }), client.IgnoreNotFound(err)
		}))
	}
}

// reading is the bare contender for objects that need no write.
func (b bare) reading(objects []*unstructured.Unstructured, selector string, d detail) contender {
	requests := b.reads(objects, selector, d)
	return contender{name: bareName, reference: true, run: func() { b.send(requests) }}
}
