package admission

import (
	"context"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/kubernetes"
	"k8s.io/utils/ptr"

	"github.com/kubekeep/kubekeep/internal/object"
	"github.com/kubekeep/kubekeep/labels"
)

// install is all the webhooks and replicas behind one Service's port or one URL, of whatever
// release.
type install struct {
	namespace, server string
	client            kubernetes.Interface
	replicas          *census
}

// newInstall needs of c only the client and where the server is.
func newInstall(c Config) install {
	return install{
		namespace: c.Namespace,
		server:    c.server(),
		client:    c.Client,
		replicas:  &census{client: c.Client.CoordinationV1().Leases(c.Namespace), selector: replicaLabel},
	}
}

// id takes the place of a webhook's on the Lease of a replica that has no webhook.
func (i install) id() string { return labels.Value("server." + i.server) }

// registered is the configuration of one of an install's webhooks.
type registered struct {
	registry registry
	live     *configuration
}

// id is the webhook's value of replicaLabel.
func (r registered) id() string { return replicasOf(r.live.Name, r.registry.validating) }

func (r registered) isPending() bool { return isPending(r.live) }

// webhooks passes over a kind that the account may not list, and so has not registered.
func (i install) webhooks(ctx context.Context) (found []registered, _ error) {
	for _, r := range bothRegistries(i.client) {
		list, err := r.list(ctx)
		if apierrors.IsForbidden(err) {
			continue
		}
		if err != nil {
			return nil, err
		}
		items, err := object.Items(list)
		if err != nil {
			return nil, err
		}
		for _, item := range items {
			live, err := asConfiguration(item)
			if err != nil {
				return nil, err
			}
			if installedIn(live) == i.namespace && serverOf(anyOwnEntry(live).ClientConfig) == i.server {
				found = append(found, registered{r, live})
			}
		}
	}
	return found, nil
}

// wantedBy returns the live replicas that want each webhook, by its id.
func (i install) wantedBy(ctx context.Context) (map[string]sets.Set[string], error) {
	leases, err := i.replicas.live(ctx)
	replicas := map[string]sets.Set[string]{}
	for _, lease := range leases {
		id := lease.Labels[replicaLabel]
		if replicas[id] == nil {
			replicas[id] = sets.New[string]()
		}
		replicas[id].Insert(ptr.Deref(lease.Spec.HolderIdentity, lease.Name))
	}
	return replicas, err
}

// someReplicaLacks reports whether a live replica of the install lacks the webhook with this id.
func (i install) someReplicaLacks(ctx context.Context, id string) (bool, error) {
	replicas, err := i.wantedBy(ctx)
	if err != nil {
		return false, err
	}
	lacking := sets.New[string]()
	for other, wanting := range replicas {
		if !replicas[id].IsSuperset(wanting) {
			lacking.Insert(other)
		}
	}
	if len(lacking) == 0 {
		return false, nil
	}
	if lacking.Has(i.id()) {
		return true, nil
	}
	webhooks, err := i.webhooks(ctx) // those Leases may be of another install in the namespace
	return slices.ContainsFunc(webhooks, func(r registered) bool { return lacking.Has(r.id()) }), err
}

// hasPending reports whether one of the install's webhooks is pending.
func (i install) hasPending(ctx context.Context) (bool, error) {
	webhooks, err := i.webhooks(ctx)
	return slices.ContainsFunc(webhooks, registered.isPending), err
}
