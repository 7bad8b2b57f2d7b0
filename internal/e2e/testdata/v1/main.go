// This program is built inside the tree of the release that wrote format v1, so that
// tests meet what that release really stores.
//
//	v1 KUBECONFIG NAMESPACE ensure|get|delete < manifest
package main

import (
	"context"
	"fmt"
	"log"
	"os"

	"k8s.io/client-go/tools/clientcmd"

	"github.com/kubekeep/kubekeep/ensure"
	"github.com/kubekeep/kubekeep/ensure/bundle"
	"github.com/kubekeep/kubekeep/ensure/manifest"
)

func must[T any](v T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return v
}

func main() {
	ctx := context.Background()
	cluster := must(bundle.Connect(must(clientcmd.BuildConfigFromFlags("", os.Args[1]))))
	id := bundle.ID{Namespace: os.Args[2], Name: "app"}
	switch os.Args[3] {
	case "ensure":
		isPassword := func(obj ensure.Object) bool { return obj.GetName() == "password" }
		objects := must(manifest.Read("standard input", os.Stdin))
		isTaken := func(obj ensure.Object) bool { return obj.GetLabels()["taken"] != "" }
		report, _, err := bundle.Ensure(ctx, cluster, id, objects, bundle.Prune(),
			bundle.For(isPassword, ensure.Initial("data.password")), bundle.For(isTaken, ensure.TakeOver("manager")))
		fmt.Print(must(report, err).Summary())
	case "get":
		fmt.Print(must(bundle.List(ctx, cluster, id.Namespace)), len(must(bundle.Get(ctx, cluster, id))))
	case "delete":
		fmt.Print(must(bundle.Delete(ctx, cluster, id)).Summary())
	}
}
