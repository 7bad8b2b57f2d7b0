package main

import (
	"context"
	"errors"
	"fmt"
	"io"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	policyv1 "k8s.io/api/policy/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/kubekeep/kubekeep/ensure"
	"github.com/kubekeep/kubekeep/ensure/bundle"
	"github.com/kubekeep/kubekeep/ensure/operator"
)

const (
	owner     = "store-operator"
	finalizer = "operator.example.com/children"
)

type reconciler struct {
	client   client.Client
	children *operator.Children
	out      io.Writer
}

func newReconciler(c client.Client, op *operator.Operator, out io.Writer) (*reconciler, error) {
	children, err := op.Children(&Store{},
		&appsv1.StatefulSet{}, &corev1.Service{}, &corev1.ConfigMap{}, &corev1.Secret{},
		&policyv1.PodDisruptionBudget{}, &rbacv1.ClusterRoleBinding{}, &networkingv1.Ingress{}, emptyMonitor())
	if err != nil {
		return nil, err
	}
	return &reconciler{client: c, children: children, out: out}, nil
}

// Reconcile makes no request if the Store and its children are as they should be.
func (r *reconciler) Reconcile(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
	store := &Store{}
	if err := r.client.Get(ctx, request.NamespacedName, store); err != nil {
		return reconcile.Result{}, client.IgnoreNotFound(err)
	}
	if store.DeletionTimestamp != nil {
		return reconcile.Result{}, r.finalize(ctx, store)
	}
	// The finalizer comes first, so that no ClusterRoleBinding can be left behind.
	if controllerutil.AddFinalizer(store, finalizer) {
		if err := r.client.Update(ctx, store); err != nil {
			return reconcile.Result{}, err
		}
	}

	report, err := r.children.Ensure(ctx, store, childrenOf(store),
		bundle.RestartOnChange(),
		bundle.For(bundle.Kind("Secret"), ensure.Initial("data.PASSWORD")),
		bundle.For(bundle.Kind("ServiceMonitor"), ensure.Optional()))
	if report.Count(ensure.Created, ensure.Updated, bundle.Deleted) > 0 {
		fmt.Fprintln(r.out, report)
	}

	// A failure goes into the status too. Nothing here waits: a child that becomes
	// ready has its Store reconciled again.
	before := store.DeepCopy()
	if meta.SetStatusCondition(&store.Status.Conditions, report.Condition("Ready", store.Generation)) {
		err = errors.Join(err, r.client.Status().Patch(ctx, store, client.MergeFrom(before)))
	}
	return reconcile.Result{}, err
}

// finalize deletes the ClusterRoleBinding, which the garbage collector cannot. The
// password stays, as the volumes that it opens do.
func (r *reconciler) finalize(ctx context.Context, store *Store) error {
	if !controllerutil.ContainsFinalizer(store, finalizer) {
		return nil
	}
	done, err := r.children.Finalize(ctx, store)
	if err != nil || !done {
		return err
	}
	controllerutil.RemoveFinalizer(store, finalizer)
	return client.IgnoreNotFound(r.client.Update(ctx, store))
}
