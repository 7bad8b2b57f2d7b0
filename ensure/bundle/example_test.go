package bundle_test

import (
	"context"
	"fmt"

	"github.com/kubekeep/kubekeep/ensure/bundle"
	"github.com/kubekeep/kubekeep/ensure/ensuretest"
	"github.com/kubekeep/kubekeep/ensure/manifest"
)

func Example() {
	ctx := context.Background()
	cluster := ensuretest.New().Bundles // or bundle.Connect(restConfig)
	id := bundle.ID{Namespace: "shop", Name: "storefront"}
	objects, err := manifest.Parse("app.yaml", []byte(`
{apiVersion: v1, kind: ConfigMap, metadata: {name: settings}}
---
{apiVersion: v1, kind: ServiceAccount, metadata: {name: web}}
`))
	if err != nil {
		panic(err)
	}
	for _, release := range []int{2, 1} {
		report, _, err := bundle.Ensure(ctx, cluster, id, objects[:release], bundle.Prune())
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
