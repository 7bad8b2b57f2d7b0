// The least program that ensures a ConfigMap with controller-runtime, built for its size.
package main

import (
	"context"
	"log"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
)

func main() {
	config, err := rest.InClusterConfig()
	if err != nil {
		log.Fatal(err)
	}
	c, err := client.New(config, client.Options{})
	if err == nil {
		_, err = controllerutil.CreateOrUpdate(context.Background(), c, &corev1.ConfigMap{}, nil)
	}
	log.Print(err)
}
