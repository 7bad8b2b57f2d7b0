package leader_test

import (
	"context"
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/leaderelection/resourcelock"

	"github.com/kubekeep/kubekeep/ensure/ensuretest"
	"github.com/kubekeep/kubekeep/lifecycle/leader"
)

func Example() {
	ctx, shutDown := context.WithCancel(context.Background())
	defer shutDown()
	client := ensuretest.New().Client // or a real clientset

	lock := &resourcelock.LeaseLock{
		Client:     client.CoordinationV1(),
		LeaseMeta:  metav1.ObjectMeta{Namespace: "shop", Name: "billing"},
		LockConfig: resourcelock.ResourceLockConfig{Identity: "billing-0"}, // the Pod's name
	}
	err := leader.Run(ctx, lock, func(ctx context.Context) error {
		fmt.Println("sending invoices")
		shutDown() // as SIGTERM would
		<-ctx.Done()
		fmt.Println("finishing the last one, with the Lease still held")
		return nil
	})
	fmt.Println(err)
	// Output:
	// sending invoices
	// finishing the last one, with the Lease still held
	// <nil>
}
