package bundle_test

import (
	"context"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/go-logr/logr"
	"github.com/go-logr/logr/funcr"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kubekeep/kubekeep/ensure/bundle"
	"github.com/kubekeep/kubekeep/ensure/ensuretest"
	"github.com/kubekeep/kubekeep/internal/test/contract"
)

func TestARenewalThatTheReleaseCutsShortIsNotLogged(t *testing.T) {
	var logged atomic.Int32
	logger := funcr.New(func(_, _ string) { logged.Add(1) }, funcr.Options{})
	for name, ctx := range map[string]context.Context{"with a logger": logr.NewContext(t.Context(), logger), "without": t.Context()} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				renewing := make(chan struct{})
				cluster := intercepted(ensuretest.New(), func(ctx context.Context, r *request, send func() error) error {
					if r.object == nil || !strings.HasSuffix(r.object.GetAnnotations()["kubekeep/claim"], " 1") {
						return send()
					}
					close(renewing)
					<-ctx.Done()
					own, err := logr.FromContext(ctx)
					assert.NoError(t, err, "client-go would log to klog")
					own.Error(ctx.Err(), "Unexpected error when reading response body")
					return ctx.Err()
				})
				_, _, err := bundle.Ensure(context.WithoutCancel(ctx), cluster, simulatedID, twoStages("1"), contract.After("first", func() { <-renewing }))
				require.NoError(t, err)
				require.Zero(t, logged.Load())
			})
		})
	}
}

func TestNoRequestFallsBackToKlog(t *testing.T) {
	c := ensuretest.New()
	b := backend(c)
	b.Bundles = intercepted(c, func(ctx context.Context, r *request, send func() error) error {
		_, err := logr.FromContext(ctx)
		assert.NoError(t, err, r.String())
		return send()
	})
	b.Install(t, twoStages("1"), contract.Summary(2, 0, 0, 0))
	b.Members(t)
	b.Uninstall(t)
}
