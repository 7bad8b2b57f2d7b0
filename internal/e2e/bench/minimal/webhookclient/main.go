// The least program that gets a webhook's client from kubekeep, built for its size.
package main

import (
	"log"

	"github.com/kubekeep/kubekeep/webhookclient"
)

func main() {
	m, err := webhookclient.NewClientManager(nil, nil)
	if err == nil {
		_, err = m.HookClient(webhookclient.ClientConfig{})
	}
	log.Print(err)
}
