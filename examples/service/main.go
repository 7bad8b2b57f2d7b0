// Service runs an HTTP server, a kept ConfigMap, a restarting worker and
// leader-only work under one catacomb. On SIGTERM or Ctrl-C it prints each step
// of an orderly stop.
package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/tools/leaderelection/resourcelock"

	"github.com/kubekeep/kubekeep/ensure"
	"github.com/kubekeep/kubekeep/internal/demo"
	"github.com/kubekeep/kubekeep/lifecycle"
	"github.com/kubekeep/kubekeep/lifecycle/keeper"
	"github.com/kubekeep/kubekeep/lifecycle/leader"
)

func main() { demo.Main(run) }

func run(ctx context.Context, cluster demo.Cluster, out io.Writer) error {
	service, err := lifecycle.Invoke(ctx, lifecycle.Plan{Name: "service", StopTimeout: 10 * time.Second,
		Work: func(ctx context.Context, c *lifecycle.Catacomb) error {
			// What starts last stops first, so the server never runs without the rest.
			if err := keepSettings(ctx, c, cluster, out); err != nil {
				return err
			}
			if err := poll(ctx, c, out); err != nil {
				return err
			}
			if err := lead(c, cluster, out); err != nil {
				return err
			}
			if err := serve(c, out); err != nil {
				return err
			}
			c.Ready()
			fmt.Fprintf(out, "%s\nready; stop with Ctrl-C or SIGTERM\n", c.Report())
			<-ctx.Done()
			fmt.Fprintln(out, "stopping")
			return nil
		}})
	if err != nil {
		return err
	}
	return service.Wait()
}

// announce prints once everything registered after it has stopped.
func announce(c *lifecycle.Catacomb, out io.Writer, text string) error {
	return c.Defer(func() error {
		_, err := fmt.Fprintln(out, text)
		return err
	})
}

// keepSettings leaves the ConfigMap in place on a stop: the next pod needs it.
func keepSettings(ctx context.Context, c *lifecycle.Catacomb, cluster demo.Cluster, out io.Writer) error {
	configMaps := cluster.Client.CoreV1().ConfigMaps(cluster.Namespace)
	desired := &corev1.ConfigMap{Name: "example-service", Data: map[string]string{"greeting": "hello"}}
	_, undo, err := ensure.Ensure(ctx, configMaps, "example-service", desired)
	c.OnFailure(undo)
	if err != nil {
		return err
	}
	if err := announce(c, out, "keeper stopped; the ConfigMap stays"); err != nil {
		return err
	}
	k, err := keeper.Start(ctx, keeper.Config{
		Name:  "settings",
		Watch: []keeper.Source{keeper.Object(configMaps, desired.Name)},
		Ensure: func(ctx context.Context) error {
			result, _, err := ensure.Ensure(ctx, configMaps, "example-service", desired)
			if err == nil && result.Action != ensure.Unchanged {
				fmt.Fprintln(out, "repaired:", result.Action, result.Changed)
			}
			return err
		},
	})
	if err != nil {
		return err
	}
	if err := c.Add(k); err != nil {
		return err
	}
	return k.WaitReady(ctx)
}

// poll starts a worker whose first run fails, and waits for its second.
func poll(ctx context.Context, c *lifecycle.Catacomb, out io.Writer) error {
	if err := announce(c, out, "poller stopped"); err != nil {
		return err
	}
	runs := 0
	connected := make(chan struct{})
	poller, err := lifecycle.Restart(ctx, lifecycle.RestartPlan{Name: "poller", Start: func(ctx context.Context) (lifecycle.Worker, error) {
		runs++
		if runs == 1 {
			return nil, errors.New("upstream is not up yet")
		}
		return lifecycle.FromRunnable(ctx, "connection", func(ctx context.Context) error {
			close(connected)
			<-ctx.Done()
			return nil
		}), nil
	}})
	if err != nil {
		return err
	}
	if err := c.Add(poller); err != nil {
		return err
	}
	select {
	case <-connected:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// lead writes the time into a ConfigMap, in one replica only. It does not wait to be
// elected: the other replicas serve too.
func lead(c *lifecycle.Catacomb, cluster demo.Cluster, out io.Writer) error {
	if err := announce(c, out, "left the election"); err != nil {
		return err
	}
	identity := rand.Text() // in a Pod, its name
	lock := &resourcelock.LeaseLock{
		Client:     cluster.Client.CoordinationV1(),
		LeaseMeta:  metav1.ObjectMeta{Namespace: cluster.Namespace, Name: "example-service"},
		LockConfig: resourcelock.ResourceLockConfig{Identity: identity},
	}
	configMaps := cluster.Client.CoreV1().ConfigMaps(cluster.Namespace)
	heartbeat := func(ctx context.Context) {
		desired := &corev1.ConfigMap{
			Name: "example-service-heartbeat",
			Data: map[string]string{"leader": identity, "time": time.Now().Format(time.RFC3339)},
		}
		_, _, err := ensure.Ensure(ctx, configMaps, "example-service", desired)
		if err != nil && ctx.Err() == nil {
			fmt.Fprintln(os.Stderr, "heartbeat:", err)
		}
	}
	work := func(ctx context.Context) error {
		wait.UntilWithContext(ctx, heartbeat, time.Minute)
		return ctx.Err()
	}
	return c.Go("election", func(ctx context.Context) error { return leader.Run(ctx, lock, work) })
}

func serve(c *lifecycle.Catacomb, out io.Writer) error {
	if err := announce(c, out, "HTTP server stopped"); err != nil {
		return err
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	fmt.Fprintf(os.Stderr, "the report is at http://%s\n", listener.Addr())
	server := &http.Server{ReadHeaderTimeout: 5 * time.Second, Handler: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprintln(w, c.Report())
	})}
	err = c.Go("http", func(context.Context) error {
		if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			return err
		}
		return nil
	})
	if err != nil {
		return errors.Join(err, listener.Close())
	}
	return c.Defer(func() error { return server.Shutdown(context.Background()) })
}
