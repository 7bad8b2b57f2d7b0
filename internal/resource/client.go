package resource

import (
	"context"
	"fmt"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	utiljson "k8s.io/apimachinery/pkg/util/json"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"

	"github.com/kubekeep/kubekeep/internal/kinds"
	"github.com/kubekeep/kubekeep/internal/object"
	"github.com/kubekeep/kubekeep/internal/remote"
)

const (
	acceptProtobuf     = runtime.ContentTypeProtobuf + "," + runtime.ContentTypeJSON
	acceptMetadata     = runtime.ContentTypeProtobuf + ";as=PartialObjectMetadata;g=meta.k8s.io;v=v1," + runtime.ContentTypeJSON
	acceptMetadataList = runtime.ContentTypeProtobuf + ";as=PartialObjectMetadataList;g=meta.k8s.io;v=v1," + runtime.ContentTypeJSON
)

type restClient struct {
	Place
	restAPI
	form  Form
	typed bool
}

func (a restAPI) Client(at Place, form Form) Client {
	if at.GroupKind() == kinds.Namespace { // its finalizers are in its spec
		form = min(form, Typed)
	}
	typed := form != Unstructured && kinds.BuiltIn(at.GroupVersionKind) && scheme.Scheme.Recognizes(at.GroupVersionKind)
	return QuietClient(MaskingWarnings(at, restClient{at, a, form, typed}))
}

// MaskingWarnings keeps the values of Secrets out of warnings, if that is the place's kind.
func MaskingWarnings(at Place, c Client) Client {
	if at.GroupKind() != kinds.Secret {
		return c
	}
	return secretClient{remote.ForSecrets(c), c}
}

type secretClient struct {
	remote.Client
	plain Client
}

func (c secretClient) List(ctx context.Context, selector string) (runtime.Object, error) {
	return c.plain.List(ctx, selector)
}

func (c restClient) on(r *rest.Request) *rest.Request {
	r = r.AbsPath(versionPath(c.GroupVersion())...).NamespaceIfScoped(c.Namespace, c.Namespace != "").Resource(c.Plural)
	if c.typed {
		r.SetHeader("Accept", acceptProtobuf)
	}
	return r
}

// with encodes options, which look the same in every group.
func with(r *rest.Request, opts runtime.Object) *rest.Request {
	return r.SpecificallyVersionedParams(opts, metav1.ParameterCodec, metav1.SchemeGroupVersion)
}

// decode parses JSON once, where the dynamic client does so several times.
func (c restClient) decode(result rest.Result) (runtime.Object, error) {
	if err := result.Error(); err != nil {
		return nil, err
	}
	var contentType string
	data, _ := result.ContentType(&contentType).Raw()
	if c.typed && contentType == runtime.ContentTypeProtobuf {
		return result.Get()
	}
	u := &unstructured.Unstructured{}
	return u, utiljson.Unmarshal(data, &u.Object)
}

// read makes a GET, for metadata only if the form allows. A server that has no
// protobuf gives the whole of it as JSON.
func (c restClient) read(ctx context.Context, r *rest.Request, accept string, metadata runtime.Object) (runtime.Object, error) {
	if c.form != Metadata {
		return c.decode(r.Do(ctx))
	}
	result := r.SetHeader("Accept", accept).Do(ctx)
	var contentType string
	result.ContentType(&contentType)
	if result.Error() == nil && strings.HasPrefix(contentType, runtime.ContentTypeProtobuf) {
		return metadata, result.Into(metadata)
	}
	return c.decode(result)
}

func (c restClient) write(ctx context.Context, r *rest.Request) (object.Object, error) {
	return asObject(c.decode(r.Do(ctx)))
}

func asObject(decoded runtime.Object, err error) (object.Object, error) {
	if err != nil {
		return nil, err
	}
	obj, ok := decoded.(object.Object)
	if !ok {
		return nil, fmt.Errorf("the server answered with a %T", decoded)
	}
	return obj, nil
}

func (c restClient) Get(ctx context.Context, name string) (object.Object, error) {
	return asObject(c.read(ctx, c.on(c.rest.Get()).Name(name), acceptMetadata, &metav1.PartialObjectMetadata{}))
}

func (c restClient) Create(ctx context.Context, data []byte, opts metav1.CreateOptions) (object.Object, error) {
	return c.write(ctx, with(c.on(c.rest.Post()), &opts).SetHeader("Content-Type", runtime.ContentTypeJSON).Body(data))
}

func (c restClient) Update(ctx context.Context, name string, data []byte, opts metav1.UpdateOptions) (object.Object, error) {
	return c.write(ctx, with(c.on(c.rest.Put()), &opts).Name(name).SetHeader("Content-Type", runtime.ContentTypeJSON).Body(data))
}

func (c restClient) Patch(ctx context.Context, name string, pt types.PatchType, data []byte, opts metav1.PatchOptions) (object.Object, error) {
	return c.write(ctx, with(c.on(c.rest.Patch(pt)), &opts).Name(name).Body(data))
}

func (c restClient) Delete(ctx context.Context, name string, opts metav1.DeleteOptions) error {
	opts.APIVersion = "v1"
	opts.Kind = "DeleteOptions"
	data, err := utiljson.Marshal(opts)
	if err != nil {
		return err
	}
	return c.on(c.rest.Delete()).Name(name).SetHeader("Content-Type", runtime.ContentTypeJSON).Body(data).Do(ctx).Error()
}

func (c restClient) List(ctx context.Context, selector string) (runtime.Object, error) {
	decoded, err := c.read(ctx, c.on(c.rest.Get()).Param("labelSelector", selector), acceptMetadataList, &metav1.PartialObjectMetadataList{})
	if err != nil {
		return nil, err
	}
	if u, ok := decoded.(*unstructured.Unstructured); ok {
		list := &unstructured.UnstructuredList{}
		list.SetUnstructuredContent(u.Object)
		for i := range list.Items { // the items of a built-in kind's list come without
			list.Items[i].SetGroupVersionKind(c.GroupVersionKind)
		}
		decoded = list
	}
	return decoded, nil
}
