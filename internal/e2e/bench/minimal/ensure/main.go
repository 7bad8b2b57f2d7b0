// The least program that ensures a ConfigMap with kubekeep, built for its size.
package main

import (
	"context"
	"log"

	corev1 "k8s.io/api/core/v1"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"

	"github.com/kubekeep/kubekeep/ensure"
)

func main() {
	config, err := rest.InClusterConfig()
	if err == nil {
		_, _, err = ensure.Ensure(context.Background(), typedcorev1.NewForConfigOrDie(config).ConfigMaps("a"), "a", &corev1.ConfigMap{})
	}
	log.Print(err)
}
