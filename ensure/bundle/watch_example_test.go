package bundle_test

import (
	"context"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubekeep/kubekeep/ensure"
	"github.com/kubekeep/kubekeep/ensure/bundle"
	"github.com/kubekeep/kubekeep/ensure/ensuretest"
	"github.com/kubekeep/kubekeep/lifecycle/keeper"
)

func ExampleCluster_Watch() {
	ctx, stop := context.WithCancel(context.Background())
	defer stop()                        // this ends the watches
	cluster := ensuretest.New().Bundles // or bundle.Connect(restConfig)
	id := bundle.ID{Namespace: "shop", Name: "storefront"}
	objects := []ensure.Object{&corev1.ConfigMap{Name: "settings"}}

	watched := cluster.Watch(ctx, "shop") // no namespace means all; keep it, and share it between bundles

	report, _, err := bundle.Ensure(ctx, watched, id, objects, bundle.Prune())
	fmt.Println(report.Summary(), err)

	// Once the watches have caught up, this makes no request.
	report, _, err = bundle.Ensure(ctx, watched, id, objects, bundle.Prune())
	fmt.Println(report.Summary(), err)
	// Output:
	// 1 created, 0 updated, 0 unchanged, 0 deleted <nil>
	// 0 created, 0 updated, 1 unchanged, 0 deleted <nil>
}

func ExampleCluster_Watch_keeper() {
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	server := ensuretest.New()
	watched := server.Bundles.Watch(ctx, "shop")
	id := bundle.ID{Namespace: "shop", Name: "storefront"}
	objects := []ensure.Object{&corev1.ConfigMap{Name: "settings"}}
	repairs := make(chan string)
	show := func(report bundle.Report) {
		if report.Count(ensure.Created) > 0 {
			repairs <- report.Summary()
		}
	}

	k, err := keeper.Start(ctx, keeper.Config{
		Name:  "storefront",
		Watch: []keeper.Source{keeper.Bundle(watched, id)},
		Ensure: func(ctx context.Context) error {
			ctx, cancel := context.WithTimeout(ctx, 5*time.Minute) // a stuck hook must not hold up its fix
			defer cancel()
			report, _, err := bundle.Ensure(ctx, watched, id, objects, bundle.Prune())
			show(report)
			return err
		},
	})
	if err != nil {
		panic(err)
	}
	fmt.Println("at the start:", <-repairs)
	if err := ensure.Delete(ctx, server.Client.CoreV1().ConfigMaps("shop"), "settings"); err != nil {
		panic(err)
	}
	fmt.Println("after a deletion:", <-repairs)
	k.Kill()
	fmt.Println(k.Wait())
	// Output:
	// at the start: 1 created, 0 updated, 0 unchanged, 0 deleted
	// after a deletion: 1 created, 0 updated, 0 unchanged, 0 deleted
	// <nil>
}
