package bundle

import (
	"context"
	"errors"
	"fmt"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"

	"github.com/kubekeep/kubekeep/ensure"
	"github.com/kubekeep/kubekeep/internal/apply"
	"github.com/kubekeep/kubekeep/internal/resource"
)

// Cluster is a connection to one cluster. Share one between all bundles: it is
// safe for concurrent use, and remembers its verdicts on the last 65,536 objects.
// It starts no goroutine and needs no closing.
type Cluster struct {
	api  resource.API
	memo *apply.Memo
}

func newCluster(api resource.API) *Cluster { return &Cluster{api, apply.NewMemo(1 << 16)} }

func (c *Cluster) validate() error {
	if c == nil || c.api == nil {
		return errors.New("there is no cluster; use Connect or NewCluster")
	}
	return nil
}

// Connect returns a cluster for config, without making a request. It reads
// built-in kinds as protobuf, discovers only the groups in use, and has no client
// rate limit unless config sets one. It waits as long as a 429 asks, ten times.
func Connect(config *rest.Config) (*Cluster, error) {
	if config == nil {
		return nil, errors.New("connect: the config is nil")
	}
	api, err := resource.Connect(config)
	if err != nil {
		return nil, fmt.Errorf("connect: %w", err)
	}
	return newCluster(api), nil
}

// NewCluster returns a cluster that uses the caller's own clients, real or fake.
// It is slower than [Connect]'s. A mapper that can be reset is, when it lacks a kind.
func NewCluster(client dynamic.Interface, mapper meta.RESTMapper) *Cluster {
	return newCluster(dynamicAPI{client, mapper})
}

type dynamicAPI struct {
	client dynamic.Interface
	mapper meta.RESTMapper
}

func (d dynamicAPI) Resolve(_ context.Context, gvk schema.GroupVersionKind, fresh bool) (meta.RESTMapping, error) {
	if fresh {
		meta.MaybeResetRESTMapper(d.mapper)
	}
	mapping, err := d.mapper.RESTMapping(gvk.GroupKind(), gvk.Version)
	if err != nil {
		return meta.RESTMapping{}, err
	}
	return *mapping, nil
}

func (d dynamicAPI) Client(at resource.Place, _ resource.Form) resource.Client {
	client := d.client.Resource(at.GroupVersion().WithResource(at.Plural)).Namespace(at.Namespace)
	return dynamicClient{apply.Adapt(ensure.Dynamic(client)), client}
}

type dynamicClient struct {
	apply.Client
	resource dynamic.ResourceInterface
}

func (c dynamicClient) List(ctx context.Context, selector string) (runtime.Object, error) {
	return c.resource.List(ctx, metav1.ListOptions{LabelSelector: selector})
}

// GetsBeatList is false so that a fake sees the same requests every time.
func (dynamicAPI) GetsBeatList(resource.Place, int) bool { return false }

// resolve finds how a kind is served. An empty version means any.
func (c *Cluster) resolve(ctx context.Context, gvk schema.GroupVersionKind) (meta.RESTMapping, error) {
	mapping, err := c.api.Resolve(ctx, gvk, false)
	if meta.IsNoMatchError(err) {
		return c.api.Resolve(ctx, gvk, true)
	}
	return mapping, err
}
