package admission

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/rand"
	typedcoordinationv1 "k8s.io/client-go/kubernetes/typed/coordination/v1"

	"github.com/kubekeep/kubekeep/ensure"
	"github.com/kubekeep/kubekeep/labels"
)

const (
	replicaLabel = "admission.kubekeep/replica-of"
	// specAnnotation holds a digest of the entries that a replica wants.
	specAnnotation = "admission.kubekeep/spec"
	leaseDuration  = time.Minute
	renewPeriod    = leaseDuration / 4
)

// roster is this replica's view of its kind: each has a Lease that it renews.
type roster struct {
	leases typedcoordinationv1.LeaseInterface
	own    coordinationv1.Lease
}

func newRoster(c Config, spec string) roster {
	name := strings.TrimRight(fmt.Sprintf("%.200s", c.Name), ".-") + "-" + rand.String(12)
	return roster{c.Client.CoordinationV1().Leases(c.Namespace), coordinationv1.Lease{
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: labels.Set{replicaLabel: c.labelValue()}, Annotations: map[string]string{specAnnotation: spec}},
		Spec:       coordinationv1.LeaseSpec{HolderIdentity: &name, LeaseDurationSeconds: new(int32(leaseDuration / time.Second)), AcquireTime: new(metav1.NowMicro())},
	}}
}

func (r roster) renew(ctx context.Context) error {
	r.own.Spec.RenewTime = new(metav1.NowMicro())
	_, _, err := ensure.Ensure(ctx, r.leases, fieldManager, &r.own)
	return err
}

func (r roster) leave(ctx context.Context) error { return ensure.Delete(ctx, r.leases, r.own.Name) }

// others returns the other live replicas, and deletes the Leases of crashed ones.
func (r roster) others(ctx context.Context) ([]coordinationv1.Lease, error) {
	list, err := r.leases.List(ctx, metav1.ListOptions{LabelSelector: labels.Set(r.own.Labels).String()})
	if err != nil {
		return nil, fmt.Errorf("list the replicas' Leases: %w", err)
	}
	return slices.DeleteFunc(list.Items, func(lease coordinationv1.Lease) bool {
		if lease.Name == r.own.Name {
			return true
		}
		if lease.Spec.RenewTime != nil && time.Since(lease.Spec.RenewTime.Time) < leaseDuration {
			return false
		}
		// If this fails, the next look tries again; if the replica lives, it makes a new one.
		_ = ensure.Delete(ctx, r.leases, lease.Name)
		return true
	}), nil
}

// superseded reports whether the newest replica wants other entries than this
// one. The old release then stands back, or the two would fight.
func (r roster) superseded(ctx context.Context) (bool, error) {
	others, err := r.others(ctx)
	newest := r.own
	for _, lease := range others {
		if joined := lease.Spec.AcquireTime; newest.Spec.AcquireTime.Before(joined) {
			newest = lease
		}
	}
	return newest.Annotations[specAnnotation] != r.own.Annotations[specAnnotation], err
}
