package bundle_test

import (
	"context"
	"io"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/kubekeep/kubekeep/ensure"
	"github.com/kubekeep/kubekeep/ensure/bundle"
	"github.com/kubekeep/kubekeep/ensure/ensuretest"
	"github.com/kubekeep/kubekeep/internal/test/contract"
)

// outage is a process whose requests fail while it is down.
type outage struct {
	contract.Backend
	down atomic.Bool
}

func newOutage(c *ensuretest.Cluster) *outage {
	o := &outage{Backend: backend(c)}
	o.Bundles = intercepted(c, func(_ context.Context, _ *request, send func() error) error {
		if o.down.Load() {
			return io.ErrUnexpectedEOF
		}
		return send()
	})
	return o
}

func twoStages(version string) contract.Objects {
	return contract.Objects{contract.Account("first"), contract.ConfigMap("a", "v", version)}
}

// abandonClaim leaves a claim behind, as a process does that is killed.
func abandonClaim(t *testing.T, c *ensuretest.Cluster) *outage {
	o := newOutage(c)
	_, err := o.TryInstall(t, twoStages("1"), contract.After("first", func() { o.down.Store(true) }))
	require.Error(t, err)
	return o
}

func TestCallsWithShortDeadlinesOutlastAClaimBetweenThem(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := ensuretest.New()
		abandonClaim(t, c)
		try := func() error {
			ctx, cancel := context.WithTimeout(t.Context(), 7*time.Second)
			defer cancel()
			_, _, err := bundle.Ensure(ctx, c.Bundles, backend(c).ID(), twoStages("2"))
			return err
		}
		require.ErrorIs(t, try(), bundle.ErrBusy)
		require.ErrorIs(t, try(), bundle.ErrBusy)
		require.NoError(t, try())
	})
}

func TestAClusterNeedNotWaitForAClaimThatItAbandoned(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		o := abandonClaim(t, ensuretest.New())
		o.down.Store(false)
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		_, _, err := bundle.Ensure(ctx, o.Bundles, o.ID(), twoStages("1"))
		require.NoError(t, err)
	})
}

func TestARenewedClaimIsNeverTakenOver(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := ensuretest.New()
		newOutage(c).Install(t, twoStages("1"), contract.Summary(2, 0, 0, 0), contract.After("first", func() {
			ctx, cancel := context.WithTimeout(t.Context(), 5*time.Minute)
			defer cancel()
			_, _, err := bundle.Ensure(ctx, c.Bundles, backend(c).ID(), twoStages("2"))
			require.ErrorIs(t, err, bundle.ErrBusy)
		}))
	})
}

func TestAHolderThatWasTakenOverWritesNothingMore(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := ensuretest.New()
		o := newOutage(c)
		retry := bundle.For(nil, ensure.Retry(wait.Backoff{Steps: 100, Duration: time.Second}, nil))
		_, err := o.TryInstall(t, twoStages("1"), retry, bundle.RollbackOnError(), contract.After("first", func() {
			o.down.Store(true)
			backend(c).Install(t, twoStages("2"), contract.Summary(1, 0, 1, 0))
			o.down.Store(false)
			c.ClearWrites()
		}))
		require.ErrorIs(t, err, bundle.ErrSuperseded)
		for _, write := range c.Writes() {
			require.Equal(t, "kubekeep.app", write.Name)
		}
		backend(c).Install(t, twoStages("2"), contract.Summary(0, 0, 2, 0))
	})
}

func TestRetryRidesOutAnOutageLongerThanTheClaim(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		o := newOutage(ensuretest.New())
		retry := bundle.For(nil, ensure.Retry(wait.Backoff{Steps: 100, Duration: time.Second}, nil))
		o.Install(t, twoStages("1"), contract.Summary(2, 0, 0, 0), retry, contract.After("first", func() {
			o.down.Store(true)
			time.AfterFunc(time.Minute, func() { o.down.Store(false) })
		}))
	})
}

func TestAPanicInProgressReleasesTheClaim(t *testing.T) {
	b := backend(ensuretest.New())
	require.Panics(t, func() { _, _ = b.TryInstall(t, twoStages("1"), contract.After("first", func() { panic("boom") })) })
	require.NotContains(t, contract.Read(t, b.ConfigMaps(), "kubekeep.app").Annotations, "kubekeep/claim")
}

func TestAPruneThatWaitsForAFinalizerHoldsUpNoFix(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := backend(ensuretest.New())
		mouse := b.Mouse(t, "v1", "m")
		mouse.SetFinalizers([]string{"example.com/operator"})
		b.Install(t, contract.Objects{b.MiceCRD(t, "v1"), mouse, contract.Deployment("operator")}, contract.Summary(3, 0, 0, 0))
		pruned := make(chan error)
		go func() {
			_, err := b.TryInstall(t, contract.Objects{b.MiceCRD(t, "v1")}, bundle.Prune())
			pruned <- err
		}()
		synctest.Wait()
		fixed := contract.Annotated(contract.Deployment("operator"), "fixed", "yes")
		b.Install(t, contract.Objects{fixed}, contract.Summary(0, 1, 0, 0))
		b.Change(t, mouse, func(u *unstructured.Unstructured) { u.SetFinalizers(nil) })
		require.ErrorIs(t, <-pruned, bundle.ErrSuperseded)
		b.Live(t, fixed)
	})
}

func TestADeleteJudgesAgainAfterItHasWaitedForAFinalizer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := backend(ensuretest.New())
		mouse := b.Mouse(t, "v1", "m")
		mouse.SetFinalizers([]string{"example.com/operator"})
		moved := contract.ConfigMap("moved")
		b.Install(t, contract.Objects{b.MiceCRD(t, "v1"), mouse, moved}, contract.Summary(3, 0, 0, 0))
		deleted := make(chan bundle.Report)
		go func() {
			report, err := bundle.Delete(t.Context(), b.Bundles, b.ID())
			assert.NoError(t, err)
			deleted <- report
		}()
		synctest.Wait()
		b.Change(t, moved, func(u *unstructured.Unstructured) { u.SetLabels(map[string]string{memberLabel: "another"}) })
		b.Change(t, mouse, func(u *unstructured.Unstructured) { u.SetFinalizers(nil) })
		require.Equal(t, "it is now a member of another bundle", contract.Reasons(<-deleted)["moved"])
		b.Live(t, moved)
	})
}
