package bundle_test

import (
	"context"
	"fmt"

	"github.com/kubekeep/kubekeep/ensure"
	"github.com/kubekeep/kubekeep/ensure/bundle"
	"github.com/kubekeep/kubekeep/ensure/ensuretest"
	"github.com/kubekeep/kubekeep/ensure/manifest"
)

func ExampleWaves() {
	ctx := context.Background()
	fake := ensuretest.New()
	cluster := fake.Bundles // or bundle.Connect(restConfig)
	// The fake runs no Pods, so this finishes the Job.
	progress := bundle.Progress(func(change bundle.Change) {
		fmt.Println(change)
		if err := fake.MarkReady(change.Object()); err != nil {
			panic(err)
		}
	})

	objects, err := manifest.Parse("shop.yaml", []byte(`
apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec:
      containers: [{name: web, image: "shop:2"}]
---
apiVersion: batch/v1
kind: Job
metadata: {name: migrate}
spec:
  ttlSecondsAfterFinished: 3600
  template:
    spec:
      restartPolicy: Never
      containers: [{name: migrate, image: "shop:2", args: [migrate]}]
`))
	if err != nil {
		panic(err)
	}
	migrateFirst := bundle.Waves(func(obj ensure.Object) int {
		if obj.GetName() == "migrate" {
			return -1
		}
		return 0
	})
	id := bundle.ID{Namespace: "shop", Name: "storefront"}
	_, _, err = bundle.Ensure(ctx, cluster, id, objects, migrateFirst, progress)
	if err != nil {
		panic(err)
	}
	// Output:
	// created Job shop/migrate
	// created Deployment shop/web
}
