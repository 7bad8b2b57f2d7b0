package lifecycle_test

import (
	"context"
	"errors"
	"fmt"

	"github.com/kubekeep/kubekeep/lifecycle"
)

func Example() {
	c, err := lifecycle.Invoke(context.Background(), lifecycle.Plan{Name: "web", Work: func(ctx context.Context, c *lifecycle.Catacomb) error {
		err := errors.Join(
			c.Defer(func() error { fmt.Println("database closed"); return nil }),
			c.Go("server", func(ctx context.Context) error {
				<-ctx.Done()
				fmt.Println("server stopped")
				return nil
			}))
		if err != nil {
			return err
		}
		c.Ready()
		<-ctx.Done()
		return nil
	}})
	if err != nil {
		panic(err)
	}
	if err := c.WaitReady(context.Background()); err != nil {
		panic(err)
	}
	fmt.Println(c.Report())
	c.Kill()
	fmt.Println(c.Wait())
	// Output:
	// web: ready
	//   server: running
	// server stopped
	// database closed
	// <nil>
}
