package bundle

import (
	"context"
	"errors"
	"fmt"

	lru "github.com/hashicorp/golang-lru/v2"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"

	"github.com/kubekeep/kubekeep/internal/apply"
	"github.com/kubekeep/kubekeep/internal/bounded"
	"github.com/kubekeep/kubekeep/internal/mirror"
	"github.com/kubekeep/kubekeep/internal/resource"
)

// Cluster is a connection to one cluster. Share one between all bundles: it is
// safe for concurrent use, and remembers its verdicts on the last 65,536 objects.
// It starts no goroutine and needs no closing, unless it comes from [Cluster.Watch].
type Cluster struct {
	api  resource.API
	memo *apply.Memo
	// watchHolder and lastCalls are set for a watched Cluster. It leaves recent and
	// parents empty, as it would hold everything twice.
	watchHolder
	lastCalls *lastCalls
	recent    *recent
	// summaries holds those of the members' bodies; a watched Cluster's, only of those that run once.
	summaries *lru.Cache[summaryKey, knownSummary]
	// places holds what the latest lists of places parse to. The bundles of a fleet share one.
	places *lru.Cache[string, places]
	// names holds what is derived from each valid ID.
	names *lru.Cache[ID, names]
	// parents holds each bundle's parent as the last call left it, unclaimed.
	parents *lru.Cache[ID, record]
	// claims holds, for each bundle, the last claim that a call had to wait for or
	// could not release.
	claims *lru.Cache[ID, seenClaim]
	// remains holds, for bundles last seen with no parent, the places where a
	// Delete left something.
	remains *lru.Cache[ID, places]
	// classes holds the StorageClasses that waits have read.
	classes *lru.Cache[string, seenClass]
}

// These bound what a Cluster remembers.
const (
	maxObjects    = 1 << 16
	maxBundles    = 1 << 14
	maxPlaceLists = 1 << 6
)

func newCluster(api resource.API) *Cluster {
	return &Cluster{
		api:       api,
		memo:      apply.NewMemo(maxObjects),
		recent:    newRecent(),
		summaries: bounded.NewLRU[summaryKey, knownSummary](maxObjects),
		places:    bounded.NewLRU[string, places](maxPlaceLists),
		names:     bounded.NewLRU[ID, names](maxBundles),
		parents:   bounded.NewLRU[ID, record](maxBundles),
		claims:    bounded.NewLRU[ID, seenClaim](maxBundles),
		remains:   bounded.NewLRU[ID, places](maxBundles),
		classes:   bounded.NewLRU[string, seenClass](maxBundles),
	}
}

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

// watching returns a Cluster for the same server that has this watch.
func (c *Cluster) watching(watch *mirror.Mirror) *Cluster {
	watched := newCluster(c.api)
	watched.watchHolder = mirror.Hold(watch)
	watched.memo.OnlyWrites = true
	watched.lastCalls = newLastCalls()
	return watched
}

// resolve finds how a kind is served. An empty version means any.
func (c *Cluster) resolve(ctx context.Context, gvk schema.GroupVersionKind) (meta.RESTMapping, error) {
	return resource.Resolve(ctx, c.api, gvk)
}

// resolveOptional is resolve for a kind that may well not be served.
func (c *Cluster) resolveOptional(ctx context.Context, gvk schema.GroupVersionKind) (meta.RESTMapping, error) {
	return mirror.ResolveOptional(ctx, c.api, mirror.Of(c), gvk)
}

// namesOf checks id, and returns what is derived from it.
func (c *Cluster) namesOf(id ID) (names, error) {
	if known, found := c.names.Get(id); found {
		return known, nil
	}
	if err := id.validate(); err != nil {
		return names{}, err
	}
	derived := newNames(id.applySet(), id.manager())
	c.names.Add(id, derived)
	return derived, nil
}

// parsePlaces returns places that must not be changed.
func (c *Cluster) parsePlaces(text string) (places, error) {
	if known, found := c.places.Get(text); found {
		return known, nil
	}
	parsed, err := parsePlaces(text)
	if err == nil {
		c.places.Add(text, parsed)
	}
	return parsed, err
}
