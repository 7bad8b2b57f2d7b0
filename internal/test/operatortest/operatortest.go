// Package operatortest leads the contract suites through package operator.
package operatortest

import (
	"context"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/interceptor"

	"github.com/kubekeep/kubekeep/ensure"
	"github.com/kubekeep/kubekeep/ensure/bundle"
	"github.com/kubekeep/kubekeep/ensure/operator"
	"github.com/kubekeep/kubekeep/internal/test/contract"
)

// WithSingle returns a backend whose single objects go through an Operator on c.
func WithSingle(b contract.Backend, c client.WithWatch) contract.Backend {
	b.Single = single{interceptor.NewClient(c, interceptor.Funcs{
		Get: func(ctx context.Context, c client.WithWatch, key client.ObjectKey, obj client.Object, opts ...client.GetOption) error {
			return contract.Observe(ctx, false, func() error { return c.Get(ctx, key, obj, opts...) })
		},
		Create: func(ctx context.Context, c client.WithWatch, obj client.Object, opts ...client.CreateOption) error {
			return contract.Observe(ctx, true, func() error { return c.Create(ctx, obj, opts...) })
		},
		Patch: func(ctx context.Context, c client.WithWatch, obj client.Object, patch client.Patch, opts ...client.PatchOption) error {
			return contract.Observe(ctx, true, func() error { return c.Patch(ctx, obj, patch, opts...) })
		},
		Delete: func(ctx context.Context, c client.WithWatch, obj client.Object, opts ...client.DeleteOption) error {
			return contract.Observe(ctx, true, func() error { return c.Delete(ctx, obj, opts...) })
		},
	})}
	return b
}

type single struct{ client client.Client }

func (s single) Ensure(ctx context.Context, owner string, desired ensure.Object, opts ...ensure.Option) (ensure.Result[ensure.Object], ensure.Cleanup, error) {
	op, err := operator.ForClient(s.client, owner)
	if err != nil {
		return ensure.Result[ensure.Object]{}, nil, err
	}
	return operator.Ensure(ctx, op, desired, opts...)
}

func (s single) Delete(ctx context.Context, obj ensure.Object, opts ...ensure.DeleteOption) error {
	op, err := operator.ForClient(s.client, contract.Owner)
	if err != nil {
		return err
	}
	return operator.Delete(ctx, op, obj, opts...)
}

// WithChildren returns a backend whose installs are the parent's children.
func WithChildren(t *testing.T, b contract.Backend, op *operator.Operator, parent client.Object) contract.Backend {
	children, err := op.Children(parent,
		&corev1.ConfigMap{}, &corev1.Secret{}, &corev1.Service{}, &corev1.ServiceAccount{}, &corev1.Namespace{}, &corev1.PersistentVolumeClaim{},
		&appsv1.Deployment{}, &appsv1.StatefulSet{}, &batchv1.Job{}, &rbacv1.ClusterRole{}, b.MiceCRD(t, "v1"), b.Mouse(t, "v1", "m"))
	require.NoError(t, err)
	b.Children = func(ctx context.Context, objects contract.Objects, opts ...bundle.Option) (bundle.Report, error) {
		var given []client.Object
		for _, obj := range objects {
			given = append(given, obj)
		}
		return untilAllReached(ctx, func() (bundle.Report, error) { return children.Ensure(ctx, parent, given, opts...) })
	}
	return b
}

// untilAllReached reconciles again, as a controller would, while a child is left for later
// because its CRD is new. It reports what first happened to each.
func untilAllReached(ctx context.Context, reconcile func() (bundle.Report, error)) (bundle.Report, error) {
	unreached := func(c bundle.Change) bool {
		pending, _ := c.Pending() // a failed child is not skipped
		return c.Action == bundle.Skipped && pending == "not written"
	}
	report, err := reconcile()
	if err != nil || !slices.ContainsFunc(report.Changes, unreached) {
		return report, err
	}
	err = wait.PollUntilContextTimeout(ctx, 10*time.Millisecond, time.Minute, true, func(context.Context) (bool, error) {
		next, err := reconcile()
		if err != nil {
			return false, err
		}
		for i, earlier := range report.Changes {
			if !unreached(earlier) {
				next.Changes[i] = earlier
			}
		}
		report = next
		return !slices.ContainsFunc(report.Changes, unreached), nil
	})
	return report, err
}
