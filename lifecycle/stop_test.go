package lifecycle_test

import (
	"context"
	"fmt"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/kubekeep/kubekeep/lifecycle"
)

func BenchmarkStop(b *testing.B) {
	for _, children := range []int{1_000, 100_000} {
		b.Run(fmt.Sprint(children), func(b *testing.B) {
			for b.Loop() {
				b.StopTimer()
				c, err := lifecycle.Invoke(b.Context(), lifecycle.Plan{Name: "bench", Work: idle})
				require.NoError(b, err)
				var started sync.WaitGroup
				started.Add(children)
				for range children {
					require.NoError(b, c.Go("child", func(ctx context.Context) error {
						started.Done()
						return untilDone(ctx)
					}))
				}
				started.Wait()
				b.StartTimer()
				require.NoError(b, stop(c))
			}
			b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N*children), "ns/child")
		})
	}
}
