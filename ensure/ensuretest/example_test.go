package ensuretest_test

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubekeep/kubekeep/ensure"
	"github.com/kubekeep/kubekeep/ensure/ensuretest"
)

func Example() {
	cluster := ensuretest.New()
	configMaps := cluster.Client.CoreV1().ConfigMaps("shop")
	for range 3 {
		desired := &corev1.ConfigMap{Name: "settings"}
		if _, _, err := ensure.Ensure(context.Background(), configMaps, "my-app", desired); err != nil {
			panic(err)
		}
	}
	fmt.Println(cluster.Writes())
	// Output:
	// [apply configmaps shop/settings]
}
