package bundle_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/kubekeep/kubekeep/ensure"
	"github.com/kubekeep/kubekeep/ensure/bundle"
	"github.com/kubekeep/kubekeep/internal/mirror"
	"github.com/kubekeep/kubekeep/internal/resource"
)

// checkWatchesRecover requires that, with sound watches, no process is left with a wrong
// view: each installs its whole version over the last, and is then idle.
func (s *simulation) checkWatchesRecover() {
	s.calm.Store(true)
	s.wires.mend()
	for number, p := range s.survivors {
		var err error
		for range 2 {
			p.requests.Store(0)
			_, _, err = bundle.Ensure(s.t.Context(), p.cluster, simulatedID, release(number), append(commonOptions(), bundle.Prune())...)
			synctest.Wait()
			s.fail(nil, s.checkNothingLost())
			if !errors.Is(err, ensure.ErrNotOwned) { // the foreign writer may have taken a name
				s.fail(errOrphan, errors.Join(err, s.checkHolds(release(number), true)))
			}
		}
		if err != nil {
			continue
		}
		s.count("idle at the end")
		if requests := p.requests.Load(); requests > 0 {
			s.fail(nil, fmt.Errorf("process %d is not idle: %d requests", number, requests))
		}
	}
}

// A reflector's delays are random, so a seed fixes a run only until a watch breaks.
func TestSimulatedRivalsLoseNothingThroughBadWatches(t *testing.T) {
	outcomes := map[string]int{}
	for seed := range *simulationSeeds / 3 {
		s := simulate(t, seed, variant{watched: true}, outcomes)
		require.NoError(t, s.fault, "seed %d:\n%s", seed, strings.Join(s.log, "\n"))
	}
	t.Log(outcomes)
	for _, outcome := range []string{"nil", "busy", "superseded", "killed", "idle", "idle at the end", "lagging", "broken", "expired", "forbidden"} {
		require.Positive(t, outcomes[outcome], outcome)
	}
}

// cached returns what the process's watch holds of a member that the server has sent,
// and whether that watch is open.
func (p *process) cached(r *request, obj *unstructured.Unstructured) (entry *mirror.Entry, open bool) {
	kind := mirror.Of(p.cluster).Follow(resource.Place{GroupVersionKind: obj.GroupVersionKind(), Plural: r.resource}, memberLabel)
	if kind == nil {
		return nil, false
	}
	return kind.Get(obj.GetNamespace(), obj.GetName()), true
}

// listingFromTheCache has a prune or a Delete find only the members that the watch has.
func listingFromTheCache(p *process) hook {
	return func(_ context.Context, r *request, send func() error) error {
		err := send()
		if r.list != nil {
			r.list.Items = slices.DeleteFunc(r.list.Items, func(obj unstructured.Unstructured) bool {
				entry, open := p.cached(r, &obj)
				return open && entry == nil
			})
		}
		return err
	}
}

// judgingFromTheCache shows the gate a keep mark only once the watch has it. The
// preconditions stay, so that a loss can come only from the lag.
func judgingFromTheCache(p *process) hook {
	const mark = "helm.sh/resource-policy"
	return func(_ context.Context, r *request, send func() error) error {
		err := send()
		for _, obj := range r.reply {
			entry, _ := p.cached(r, obj)
			if entry != nil && entry.Object.GetAnnotations()[mark] == "" {
				unstructured.RemoveNestedField(obj.Object, "metadata", "annotations", mark)
			}
		}
		return err
	}
}

func TestTheWatchedSimulationFailsIfADeleteTrustsTheCache(t *testing.T) {
	t.Run("for what there is", func(t *testing.T) {
		requireFault(t, variant{watched: true, sabotage: listingFromTheCache}, errPartial)
	})
	t.Run("for what to keep", func(t *testing.T) {
		requireFault(t, variant{watched: true, sabotage: judgingFromTheCache}, errLost)
	})
}
