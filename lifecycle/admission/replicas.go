package admission

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-logr/logr"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/rand"
	typedcoordinationv1 "k8s.io/client-go/kubernetes/typed/coordination/v1"

	"github.com/kubekeep/kubekeep/ensure"
	"github.com/kubekeep/kubekeep/internal/await"
	"github.com/kubekeep/kubekeep/internal/remote"
	"github.com/kubekeep/kubekeep/labels"
)

const (
	replicaLabel = "admission.kubekeep/replica-of"
	// specAnnotation holds a digest of the entries that a replica wants.
	specAnnotation = "admission.kubekeep/spec"
	leaseDuration  = time.Minute
	renewPeriod    = leaseDuration / 4
)

// census tells the Leases of live replicas from those of crashed ones. It goes by how
// long it has itself seen one unrenewed, as a replica's clock may be far off. It is safe
// for concurrent use.
type census struct {
	client   typedcoordinationv1.LeaseInterface
	selector string

	mu sync.Mutex
	// seen holds since when each Lease has had its present version, as of lastLook.
	seen     map[leaseVersion]time.Time
	lastLook time.Time
	// oldest, if set, is a time by the server's clock. A Lease not renewed since has expired.
	oldest time.Time
}

type leaseVersion struct{ name, resourceVersion string }

// live returns the Leases of live replicas, and deletes the others.
func (c *census) live(ctx context.Context) ([]coordinationv1.Lease, error) {
	list, err := c.client.List(ctx, metav1.ListOptions{LabelSelector: c.selector})
	if err != nil {
		return nil, fmt.Errorf("list the replicas' Leases: %w", err)
	}
	live, expired := c.sort(list.Items)
	for _, lease := range expired {
		// If this fails, the next look tries again; if the replica lives, it makes a new one.
		_ = remote.DeleteVersion(ctx, remote.Adapt[*coordinationv1.Lease](c.client), &lease, metav1.DeletePropagationBackground)
	}
	return live, nil
}

func (c *census) sort(leases []coordinationv1.Lease) (live, expired []coordinationv1.Lease) {
	c.mu.Lock()
	defer c.mu.Unlock()
	now := time.Now()
	before := c.seen
	if now.Sub(c.lastLook) > leaseDuration/2 { // while we could not look, they may not have been able to renew
		before = nil
	}
	c.lastLook = now
	c.seen = make(map[leaseVersion]time.Time, len(leases))
	for _, lease := range leases {
		version := leaseVersion{lease.Name, lease.ResourceVersion}
		c.seen[version] = cmp.Or(before[version], now)
		unrenewedFor := now.Sub(c.seen[version])
		if unrenewedFor >= leaseDuration || lastWritten(lease).Before(c.oldest) {
			expired = append(expired, lease)
		} else {
			live = append(live, lease)
		}
	}
	return live, expired
}

// lastWritten goes by the server's clock, unless the Lease has no managed fields.
func lastWritten(lease coordinationv1.Lease) time.Time {
	var last time.Time
	for _, entry := range lease.ManagedFields {
		if entry.Time != nil && entry.Time.After(last) {
			last = entry.Time.Time
		}
	}
	if last.IsZero() && lease.Spec.RenewTime != nil {
		return lease.Spec.RenewTime.Time
	}
	return last
}

// roster is one replica's view of a webhook's replicas, each of which has a Lease.
type roster struct {
	census
	own coordinationv1.Lease
	// lapsed is when a renewal of that Lease last failed.
	lapsed atomic.Pointer[time.Time]
}

// newRoster returns the roster of the webhook with this id. replica is the holder of all of
// this replica's Leases, or "" if they have none in common.
func newRoster(c Config, id, spec, replica string) *roster {
	name := strings.TrimRight(fmt.Sprintf("%.200s", c.Name), ".-") + "-" + rand.String(12)
	holder := cmp.Or(replica, name)
	set := labels.Set{replicaLabel: id}
	return &roster{
		census: census{client: c.Client.CoordinationV1().Leases(c.Namespace), selector: set.String()},
		own: coordinationv1.Lease{
			ObjectMeta: metav1.ObjectMeta{Name: name, Labels: set, Annotations: map[string]string{specAnnotation: spec}},
			Spec:       coordinationv1.LeaseSpec{HolderIdentity: &holder, LeaseDurationSeconds: new(int32(leaseDuration / time.Second))},
		},
	}
}

// join takes a Lease that is newer than all others, whatever their clocks said.
func (r *roster) join(ctx context.Context) error {
	others, err := r.others(ctx)
	if err != nil {
		return err
	}
	joined := metav1.NowMicro()
	for _, lease := range others {
		if other := lease.Spec.AcquireTime; other != nil && !other.Before(&joined) {
			joined = metav1.NewMicroTime(other.Add(time.Millisecond))
		}
	}
	r.own.Spec.AcquireTime = &joined
	stored, err := r.renew(ctx)
	if err != nil {
		return err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.oldest = stored.CreationTimestamp.Add(-leaseDuration)
	return nil
}

func (r *roster) renew(ctx context.Context) (*coordinationv1.Lease, error) {
	lease := r.own
	lease.Spec.RenewTime = new(metav1.NowMicro())
	result, _, err := ensure.Ensure(ctx, r.client, fieldManager, &lease)
	return result.Object, err
}

// keep renews the Lease until ctx ends, and calls renewed after each attempt.
func (r *roster) keep(ctx context.Context, renewed func()) error {
	for await.Sleep(ctx, renewPeriod) == nil {
		err := inOnePeriod(ctx, func(ctx context.Context) error {
			_, err := r.renew(ctx)
			return err
		})
		if err != nil && ctx.Err() == nil {
			r.lapsed.Store(new(time.Now()))
			logr.FromContextOrDiscard(ctx).Error(err, "cannot renew the replica's Lease")
		}
		renewed()
	}
	return nil
}

func (r *roster) leave(ctx context.Context) error { return ensure.Delete(ctx, r.client, r.own.Name) }

// others returns the other live replicas.
func (r *roster) others(ctx context.Context) ([]coordinationv1.Lease, error) {
	live, err := r.live(ctx)
	return slices.DeleteFunc(live, func(lease coordinationv1.Lease) bool { return lease.Name == r.own.Name }), err
}

// superseded reports whether the newest replica wants other entries than this
// one. The old release then stands back, or the two would fight.
func (r *roster) superseded(ctx context.Context) (bool, error) {
	others, err := r.others(ctx)
	newest := r.own
	for _, lease := range others {
		if newest.Spec.AcquireTime.Before(lease.Spec.AcquireTime) {
			newest = lease
		}
	}
	return newest.Annotations[specAnnotation] != r.own.Annotations[specAnnotation], err
}

// namespaceIsGoing asks in a way that needs no right to read Namespaces.
func (r *roster) namespaceIsGoing(ctx context.Context) bool {
	trial := &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Name: r.own.Name}}
	created, err := r.client.Create(ctx, trial, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
	if err == nil && created.UID == "" { // a stock fake has stored it
		_ = r.leave(ctx)
	}
	return apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause)
}
