package lifecycle_test

import (
	"context"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"

	"github.com/kubekeep/kubekeep/lifecycle"
)

// The bubble itself fails on a deadlock or a goroutine left behind.
func TestRandomCallsLeaveNoOrphanAndRunEachCleanupOnce(t *testing.T) {
	for seed := range uint64(300) {
		synctest.Test(t, func(t *testing.T) {
			c := invoke(t, idle)
			var open, overdone atomic.Int32
			obligation := func() func() {
				open.Add(1)
				var met atomic.Bool
				return func() {
					open.Add(-1)
					if met.Swap(true) {
						overdone.Add(1)
					}
				}
			}
			var callers sync.WaitGroup
			for caller := range uint64(4) {
				callers.Go(func() {
					random := rand.New(rand.NewPCG(seed, caller))
					for range 25 {
						met := obligation()
						crashes := random.IntN(20) == 0
						finish := func() error {
							met()
							if crashes {
								panic(errBoom)
							}
							return nil
						}
						switch choice := random.IntN(50); {
						case choice == 0:
							c.Kill()
							met()
						case choice == 1:
							c.Fail(errBoom)
							met()
						case choice < 12:
							_ = c.Add(newWorker(nil, func() { _ = finish() }))
						case choice < 18:
							_ = c.Add(lifecycle.FromRunnable(t.Context(), "nested", func(ctx context.Context) error { <-ctx.Done(); return finish() }))
						case choice < 30:
							_ = c.Defer(finish)
						default:
							_ = c.Report()
							if c.Go("child", func(ctx context.Context) error {
								if choice%2 == 0 {
									<-ctx.Done()
								}
								return finish()
							}) != nil {
								met()
							}
						}
					}
				})
			}
			callers.Wait()
			require.NotErrorIs(t, stop(c), lifecycle.ErrStopTimeout, "seed %d", seed)
			require.Zero(t, open.Load(), "seed %d", seed)
			require.Zero(t, overdone.Load(), "seed %d", seed)
		})
	}
}
