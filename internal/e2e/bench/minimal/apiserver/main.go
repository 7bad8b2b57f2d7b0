// The least program that gets a webhook's client from k8s.io/apiserver, built for its size.
package main

import (
	"log"

	"k8s.io/apiserver/pkg/util/webhook"
)

func main() {
	m, err := webhook.NewClientManager(nil)
	if err == nil {
		_, err = m.HookClient(webhook.ClientConfig{})
	}
	log.Print(err)
}
