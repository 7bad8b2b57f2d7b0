package keeper_test

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubekeep/kubekeep/ensure"
	"github.com/kubekeep/kubekeep/ensure/ensuretest"
	"github.com/kubekeep/kubekeep/lifecycle/keeper"
)

func Example() {
	ctx := context.Background()
	configMaps := ensuretest.New().Client.CoreV1().ConfigMaps("shop")
	desired := &corev1.ConfigMap{Name: "settings"}

	writes := make(chan ensure.Action)
	k, err := keeper.Start(ctx, keeper.Config{
		Name:  "settings",
		Watch: []keeper.Source{keeper.Object(configMaps, desired.Name)},
		Ensure: func(ctx context.Context) error {
			result, _, err := ensure.Ensure(ctx, configMaps, "shop", desired)
			if err == nil && result.Action != ensure.Unchanged {
				writes <- result.Action
			}
			return err
		},
	})
	if err != nil {
		panic(err)
	}
	fmt.Println(<-writes)
	if err := ensure.Delete(ctx, configMaps, desired.Name); err != nil {
		panic(err)
	}
	fmt.Println(<-writes, "again")
	k.Kill()
	fmt.Println(k.Wait())
	// Output:
	// created
	// created again
	// <nil>
}
