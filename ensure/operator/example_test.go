package operator_test

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/kubekeep/kubekeep/ensure"
	"github.com/kubekeep/kubekeep/ensure/operator"
)

// Site stands for your custom resource.
type Site = corev1.PodTemplate

type SiteReconciler struct {
	client   client.Client
	children *operator.Children
}

func (r *SiteReconciler) SetupWithManager(mgr manager.Manager) error {
	op, err := operator.New(mgr, "site-operator")
	if err != nil {
		return err
	}
	r.client = mgr.GetClient()
	r.children, err = op.Children(&Site{}, &corev1.ConfigMap{}, &corev1.ServiceAccount{})
	if err != nil {
		return err
	}
	return builder.ControllerManagedBy(mgr).For(&Site{}).WatchesRawSource(r.children.Source()).Complete(r)
}

func (r *SiteReconciler) Reconcile(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
	site := &Site{}
	err := r.client.Get(ctx, request.NamespacedName, site)
	if err != nil || site.DeletionTimestamp != nil {
		return reconcile.Result{}, client.IgnoreNotFound(err)
	}
	report, err := r.children.Ensure(ctx, site, []client.Object{
		&corev1.ConfigMap{Name: site.Name, Data: map[string]string{"colour": "green"}},
		&corev1.ServiceAccount{Name: site.Name},
	})
	fmt.Println(report.Summary())
	return reconcile.Result{}, err
}

func must(err error) {
	if err != nil {
		panic(err)
	}
}

func Example() {
	ctx := context.Background()
	site := &Site{Namespace: "shop", Name: "main"}
	c := fake.NewClientBuilder().WithObjects(site).Build()
	op, err := operator.ForClient(c, "site-operator")
	must(err)
	children, err := op.Children(&Site{}, &corev1.ConfigMap{}, &corev1.ServiceAccount{})
	must(err)

	r := &SiteReconciler{client: c, children: children}
	for range 2 {
		_, err := r.Reconcile(ctx, reconcile.Request{NamespacedName: client.ObjectKeyFromObject(site)})
		must(err)
	}
	// Output:
	// 2 created, 0 updated, 0 unchanged, 0 deleted
	// 0 created, 0 updated, 2 unchanged, 0 deleted
}

func ExampleEnsure() {
	ctx := context.Background()
	site := &Site{Namespace: "shop", Name: "main"}
	c := fake.NewClientBuilder().Build()
	op, err := operator.ForClient(c, "site-operator")
	must(err)

	banner := &corev1.ConfigMap{Namespace: site.Namespace, Name: "banner"}
	result, _, err := operator.Ensure(ctx, op, banner, ensure.ControlledBy(site))
	must(err)
	fmt.Println(result.Action)

	must(operator.Delete(ctx, op, banner, ensure.IfControlledBy(site)))

	fmt.Println(c.Get(ctx, client.ObjectKeyFromObject(banner), banner))
	// Output:
	// created
	// configmaps "banner" not found
}
