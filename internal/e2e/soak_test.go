package e2e_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"runtime"
	"testing"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/kubekeep/kubekeep/ensure"
	"github.com/kubekeep/kubekeep/ensure/bundle"
	"github.com/kubekeep/kubekeep/internal/test/contract"
	"github.com/kubekeep/kubekeep/lifecycle"
	"github.com/kubekeep/kubekeep/lifecycle/admission"
	"github.com/kubekeep/kubekeep/webhookclient"
)

type usage struct {
	heap  uint64
	files int
}

func measureUsage(t *testing.T) usage {
	var stats runtime.MemStats
	runtime.GC()
	runtime.GC() // the second empties the pools
	runtime.ReadMemStats(&stats)
	open, err := os.ReadDir("/dev/fd")
	require.NoError(t, err)
	return usage{stats.HeapAlloc, len(open)}
}

// Each round is a service's whole life, on a Cluster and a manager that stay.
func TestASoakOfEveryPackageStaysFlat(t *testing.T) {
	b := newBackend(t)
	cluster := connect(t, plane.Config)
	r := newReplica(t, b, b.Client)
	r.config.URL = "https://" + serveTLS(t, "127.0.0.1", r.config.Certificates.TLSConfig(), r.mux).String()
	r.config.Rules = contract.Rules("", "podtemplates") // called only by the manager below
	manager, err := webhookclient.NewClientManager(nil, nil, webhookclient.WithCacheSize(4))
	require.NoError(t, err)
	defer manager.Close()

	round := func(n int) {
		c, err := lifecycle.Invoke(t.Context(), lifecycle.Plan{Name: "soak", Work: func(ctx context.Context, c *lifecycle.Catacomb) error {
			config := r.config
			config.Path = admission.PathFor(fmt.Sprint(n))
			webhook, err := admission.Start(ctx, config)
			if err != nil {
				return err
			}
			addErr := c.Add(webhook)
			_, cleanup, ensureErr := ensure.Ensure(ctx, b.ConfigMaps(), "soak", contract.ConfigMap("private"))
			objects := append(secrets(3+n%2, fmt.Sprint(n)), contract.Parse(t, "{apiVersion: v1, kind: ConfigMap, metadata: {name: shared}}"))
			_, _, bundleErr := bundle.Ensure(ctx, cluster, b.ID(), objects, bundle.Prune(), bundle.WaitGone(), bundle.RollbackOnError())
			_, admitErr := manager.Admit(ctx, webhookclient.ClientConfig{URL: config.URL + config.Path, CABundle: config.Certificates.CABundle()}, podRequest())
			return errors.Join(addErr, ensureErr, c.Defer(cleanup), bundleErr, admitErr)
		}})
		require.NoError(t, err)
		require.NoError(t, c.Wait())
	}
	for n := range 20 {
		round(n)
	}
	early := measureUsage(t)
	goroutines := goleak.IgnoreCurrent()
	for n := range 150 {
		round(20 + n)
	}
	goleak.VerifyNone(t, goroutines)
	late := measureUsage(t)
	require.Less(t, late.heap, early.heap+1<<20)
	require.LessOrEqual(t, late.files, early.files+2)
}
