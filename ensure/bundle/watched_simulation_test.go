package bundle_test

import (
	"errors"
	"math/rand/v2"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"

	"github.com/kubekeep/kubekeep/ensure"
	"github.com/kubekeep/kubekeep/ensure/bundle"
)

// checkWatchesRecover requires that, with sound watches, no process is left with a wrong
// view: each installs its whole version over the last, and is then idle.
func (s *simulation) checkWatchesRecover() {
	s.calm.Store(true)
	s.wires.mend()
	for number, p := range s.survivors {
		for range 2 {
			p.requests.Store(0)
			_, _, err := bundle.Ensure(s.t.Context(), p.cluster, simulatedID, release(number), append(commonOptions(), bundle.Prune())...)
			synctest.Wait()
			s.fail(nil, s.checkNothingLost())
			if !errors.Is(err, ensure.ErrNotOwned) { // the foreign writer may have taken a name
				s.fail(errOrphan, errors.Join(err, s.checkHolds(release(number), true)))
			}
		}
		if p.requests.Load() == 0 {
			s.count("idle at the end")
		}
	}
}

// A reflector's delays are random, so a seed fixes a run only until a watch breaks.
func TestSimulatedRivalsLoseNothingThroughBadWatches(t *testing.T) {
	outcomes := map[string]int{}
	for seed := range *simulationSeeds / 6 {
		synctest.Test(t, func(t *testing.T) {
			s := &simulation{world: newWorld(t), random: rand.New(rand.NewPCG(uint64(seed), 1)), wires: newWires(), outcomes: outcomes}
			s.run()
			require.NoError(t, s.fault, "seed %d:\n%s", seed, strings.Join(s.log, "\n"))
		})
	}
	t.Log(outcomes)
	for _, outcome := range []string{"nil", "killed", "idle", "idle at the end"} {
		require.Positive(t, outcomes[outcome], outcome)
	}
}
