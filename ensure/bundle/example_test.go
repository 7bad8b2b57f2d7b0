package bundle_test

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubekeep/kubekeep/ensure"
	"github.com/kubekeep/kubekeep/ensure/bundle"
	"github.com/kubekeep/kubekeep/ensure/ensuretest"
)

func Example() {
	ctx := context.Background()
	cluster := ensuretest.New().Bundles // in memory; bundle.Connect(restConfig) gives a real one
	id := bundle.ID{Namespace: "shop", Name: "storefront"}
	settings := &corev1.ConfigMap{Name: "settings"}
	account := &corev1.ServiceAccount{Name: "web"}

	for _, release := range [][]ensure.Object{{settings, account}, {settings}} {
		report, _, err := bundle.Ensure(ctx, cluster, id, release, bundle.Prune())
		if err != nil {
			panic(err)
		}
		fmt.Println(report)
	}
	// Output:
	// created ConfigMap shop/settings
	// created ServiceAccount shop/web
	// 2 created, 0 updated, 0 unchanged, 0 deleted
	// deleted ServiceAccount shop/web
	// 0 created, 0 updated, 1 unchanged, 1 deleted
}

func ExampleReport_Condition() {
	ctx := context.Background()
	cluster := ensuretest.New().Bundles
	id := bundle.ID{Namespace: "shop", Name: "storefront"}
	pvc := &corev1.PersistentVolumeClaim{Name: "data"}

	report, _, err := bundle.Ensure(ctx, cluster, id, []ensure.Object{pvc})
	condition := report.Condition("Ready", 1) // for meta.SetStatusCondition
	fmt.Println(condition.Status, condition.Reason, err)
	if live, found := bundle.Live(report, pvc); found {
		fmt.Println(live.Namespace, live.Name)
	}
	// Output:
	// False Pending <nil>
	// shop data
}
