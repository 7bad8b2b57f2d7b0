package bundle_test

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/kubekeep/kubekeep/ensure"
	"github.com/kubekeep/kubekeep/ensure/bundle"
	"github.com/kubekeep/kubekeep/internal/test/contract"
)

var simulationSeeds = flag.Int("seeds", 60, "how many runs of the simulation to make")

// simulation runs three processes that call Ensure and Delete on one bundle. Every
// request waits for its turn, and a seeded scheduler picks which goes next, whether
// it or its reply is lost, when time passes, and when a process is killed.
type simulation struct {
	*world
	random *rand.Rand
	// sabotage, if set, returns a hook that takes a safeguard from one process.
	sabotage func(*process) hook
	// wires, if set, makes each process watch.
	wires *wires
	// inWaves makes each process install in three waves.
	inWaves bool
	// survivors holds the last life of each process.
	survivors [3]*process
	// calm is set once requests no longer wait for their turn.
	calm atomic.Bool

	mu      sync.Mutex
	parked  []*parkedRequest
	running int
	log     []string
	fault   error
	// outcomes counts how the calls ended.
	outcomes map[string]int
}

type parkedRequest struct {
	process int
	request *request
	fate    chan fate
}

type fate int

const (
	served fate = iota
	requestLost
	replyLost
	killed
)

func (s *simulation) note(format string, args ...any) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.log = append(s.log, time.Now().Format("04:05.000 ")+fmt.Sprintf(format, args...))
}

func (s *simulation) fail(kind, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err != nil && s.fault == nil {
		s.fault = errors.Join(kind, err)
		s.log = append(s.log, "FAULT")
	}
}

// process is one life of a simulated program.
type process struct {
	cluster  *bundle.Cluster
	dead     atomic.Bool
	requests atomic.Int32
}

func (s *simulation) start(number int) *process {
	p := &process{}
	sabotage := hook(func(_ context.Context, _ *request, send func() error) error { return send() })
	if s.sabotage != nil {
		sabotage = s.sabotage(p)
	}
	around := hook(func(ctx context.Context, r *request, send func() error) error {
		p.requests.Add(1)
		if s.calm.Load() {
			return send()
		}
		if p.dead.Load() {
			return io.ErrUnexpectedEOF
		}
		fate, err := s.awaitTurn(ctx, &parkedRequest{number, r, make(chan fate)})
		if err != nil {
			return err
		}
		if fate == served || fate == replyLost {
			err = sabotage(ctx, r, send)
			if r.verb != "get" && r.verb != "list" {
				s.fail(nil, s.checkNothingLost())
			}
		}
		p.dead.Store(fate == killed)
		if fate != served {
			err = io.ErrUnexpectedEOF
		}
		s.note("%d: %s: fate %d, %v", number, r, fate, err)
		return err
	})
	if s.wires == nil {
		p.cluster = bundle.NewCluster(interceptedClient{s.Dynamic, around}, fewKindsMapper())
	} else {
		p.cluster = s.wires.watch(s.t.Context(), s.Cluster, fewKindsMapper(), around)
	}
	return p
}

func (s *simulation) awaitTurn(ctx context.Context, p *parkedRequest) (fate, error) {
	s.mu.Lock()
	s.parked = append(s.parked, p)
	s.mu.Unlock()
	defer func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.parked = slices.DeleteFunc(s.parked, func(other *parkedRequest) bool { return other == p })
	}()
	select {
	case fate := <-p.fate:
		return fate, nil
	case <-ctx.Done():
		return requestLost, ctx.Err()
	}
}

// commonOptions has one request at a time, so that a seed fixes their order.
func commonOptions() []bundle.Option {
	return []bundle.Option{bundle.Concurrency(1), bundle.For(bundle.Kind("Secret"), ensure.Initial("data.k"))}
}

// call makes one random call for a process, which installs the version of its own number.
func (s *simulation) call(number int, p *process, random *rand.Rand) error {
	ctx, cancel := context.WithTimeout(s.t.Context(), time.Duration(5+random.IntN(90))*time.Second)
	defer cancel()
	opts := commonOptions()
	if random.IntN(5) == 0 {
		_, err := bundle.Delete(ctx, p.cluster, simulatedID, opts...)
		if err == nil {
			s.fail(errPartial, s.checkHolds(nil, true))
		}
		return err
	}
	if s.inWaves {
		opts = append(opts, contract.InWaves("b", fmt.Sprint("only-", number)))
	}
	prune := random.IntN(4) > 0
	if prune {
		opts = append(opts, bundle.Prune())
	}
	if random.IntN(2) == 0 {
		opts = append(opts, bundle.RollbackOnError())
	}
	if random.IntN(2) == 0 {
		checks := 1 + random.IntN(4)
		verdict := []error{nil, nil, assert.AnError}[random.IntN(3)]
		opts = append(opts, bundle.For(func(obj ensure.Object) bool { return obj.GetName() == "a" }, ensure.ReadyWhen(func(*corev1.ConfigMap) (bool, error) {
			checks--
			if checks > 0 {
				return false, nil
			}
			return true, verdict
		})))
	}
	install := func() (ensure.Cleanup, error) {
		p.requests.Store(0)
		_, cleanup, err := bundle.Ensure(ctx, p.cluster, simulatedID, release(number), opts...)
		if err == nil && p.requests.Load() == 0 { // it may trail a rival
			s.count("idle")
		} else if err == nil {
			s.fail(errPartial, s.checkHolds(release(number), prune))
		}
		return cleanup, err
	}
	cleanup, err := install()
	if err == nil && s.wires != nil { // only a repeated call can be idle
		time.Sleep(time.Duration(1+number) * time.Millisecond)
		_, err = install()
	}
	if random.IntN(5) == 0 {
		err = errors.Join(err, cleanup())
	}
	return err
}

func (s *simulation) count(outcome string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.outcomes[outcome]++
}

func (s *simulation) runProcess(number int, random *rand.Rand) {
	p := s.start(number)
	for range 3 {
		if p.dead.Load() {
			p = s.start(number)
		}
		err := s.call(number, p, random)
		s.note("%d returns %v", number, err)
		for name, happened := range map[string]bool{
			"nil": err == nil, "busy": errors.Is(err, bundle.ErrBusy), "superseded": errors.Is(err, bundle.ErrSuperseded), "killed": p.dead.Load(),
		} {
			if happened {
				s.count(name)
			}
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.survivors[number] = p
	s.running--
}

// schedule takes one step, and reports whether any process still runs.
func (s *simulation) schedule() bool {
	synctest.Wait()
	s.mu.Lock()
	parked := slices.SortedFunc(slices.Values(s.parked), func(a, b *parkedRequest) int {
		return cmp.Or(a.process-b.process, cmp.Compare(a.request.String(), b.request.String()))
	})
	running := s.running
	s.mu.Unlock()
	switch roll := s.random.IntN(1000); {
	case len(parked) == 0:
		time.Sleep(time.Second)
	case roll < 4:
		time.Sleep(time.Duration(1+s.random.IntN(20)) * time.Second)
	case roll < 60:
		time.Sleep(100 * time.Millisecond)
	case roll < 85:
		s.meddle(s.random)
	case roll >= 960 && s.wires != nil:
		s.count(string(s.wires.shake(s.random)))
	default:
		outcome := served
		if roll < 115 {
			outcome = []fate{requestLost, replyLost, replyLost, killed}[s.random.IntN(4)]
		}
		parked[s.random.IntN(len(parked))].fate <- outcome
	}
	return running > 0
}

func (s *simulation) run() {
	if s.random.IntN(4) > 0 { // it starts from a release whose claim has an owner
		_, _, err := bundle.Ensure(s.t.Context(), s.Bundles, simulatedID, release(0), commonOptions()...)
		require.NoError(s.t, err)
		b := backend(s.Cluster)
		b.Change(s.t, contract.Claim("data", ""), contract.OwnedBy(b.Live(s.t, contract.ConfigMap("only-0"))))
		s.fail(nil, s.checkNothingLost())
	}
	s.running = 3
	for process := range 3 {
		go s.runProcess(process, rand.New(rand.NewPCG(s.random.Uint64(), 0)))
	}
	for more := true; more; {
		more = s.schedule()
	}
	if s.wires != nil {
		s.checkWatchesRecover()
	}
	var last contract.Objects
	var err error
	if s.random.IntN(2) == 0 {
		last = release(3)
		_, _, err = bundle.Ensure(s.t.Context(), s.Bundles, simulatedID, last, bundle.Prune())
	} else {
		_, err = bundle.Delete(s.t.Context(), s.Bundles, simulatedID)
	}
	s.fail(nil, s.checkNothingLost())
	s.fail(errOrphan, errors.Join(err, s.checkHolds(last, true)))
	// Nor is a kept member an orphan: once it may go, a Delete finds it.
	for _, obj := range s.objects() {
		backend(s.Cluster).Change(s.t, obj, func(u *unstructured.Unstructured) {
			unstructured.RemoveNestedField(u.Object, "metadata", "annotations", "helm.sh/resource-policy")
		})
	}
	clear(s.protected)
	_, err = bundle.Delete(s.t.Context(), s.Bundles, simulatedID, bundle.AllowDataLoss())
	s.fail(errOrphan, errors.Join(err, s.checkHolds(nil, true)))
}

// variant says how a simulation differs from the plain one.
type variant struct {
	watched  bool
	inWaves  bool
	sabotage func(*process) hook
}

func simulate(t *testing.T, seed int, v variant, outcomes map[string]int) (s *simulation) {
	synctest.Test(t, func(t *testing.T) {
		s = &simulation{world: newWorld(t), random: rand.New(rand.NewPCG(uint64(seed), 1)), sabotage: v.sabotage, outcomes: outcomes}
		s.inWaves = v.inWaves
		if v.watched {
			s.wires = newWires()
		}
		s.run()
	})
	return s
}

func TestSimulatedRivalsLoseNothing(t *testing.T) { requireNoFault(t, variant{}) }

func TestSimulatedRivalsLoseNothingBetweenWaves(t *testing.T) {
	requireNoFault(t, variant{inWaves: true})
}

func requireNoFault(t *testing.T, v variant) {
	outcomes := map[string]int{}
	for seed := range *simulationSeeds {
		s := simulate(t, seed, v, outcomes)
		require.NoError(t, s.fault, "seed %d:\n%s", seed, strings.Join(s.log, "\n"))
	}
	t.Log(outcomes)
	for _, outcome := range []string{"nil", "busy", "superseded", "killed"} {
		require.Positive(t, outcomes[outcome], outcome)
	}
}

// withoutClaim shows a process only its own claim and revision, and lets it write
// over any version of the parent.
func withoutClaim(*process) hook {
	var own map[string]string
	return func(_ context.Context, r *request, send func() error) error {
		if r.isForParent() && r.object != nil {
			own = r.object.GetAnnotations()
			r.object.SetResourceVersion("")
		}
		err := send()
		if r.isForParent() && err == nil && len(r.reply) > 0 {
			for _, key := range []string{"kubekeep/claim", "kubekeep/revision"} {
				contract.Annotated(r.reply[0], key, own[key])
			}
		}
		return err
	}
}

// withoutPreconditions has the gate delete on the word of an old read.
func withoutPreconditions(*process) hook {
	return func(_ context.Context, r *request, send func() error) error {
		if r.deletion != nil && !r.isForParent() {
			r.deletion.Preconditions.ResourceVersion = nil
		}
		return send()
	}
}

// withoutJudging hides from the gate what it would keep an object for.
func withoutJudging(*process) hook {
	return func(_ context.Context, r *request, send func() error) error {
		err := send()
		for _, obj := range r.reply {
			unstructured.RemoveNestedField(obj.Object, "metadata", "annotations", "helm.sh/resource-policy")
		}
		return err
	}
}

func TestTheSimulationFailsWithoutEachSafeguard(t *testing.T) {
	for name, test := range map[string]struct {
		sabotage func(*process) hook
		want     error
	}{
		"the claim":                {withoutClaim, errPartial},
		"the gate's preconditions": {withoutPreconditions, errLost},
		"the gate's judgement":     {withoutJudging, errLost},
	} {
		t.Run(name, func(t *testing.T) { requireFault(t, variant{sabotage: test.sabotage}, test.want) })
	}
}

// requireFault tries seeds until a run goes wrong in the wanted way.
func requireFault(t *testing.T, v variant, want error) {
	for seed := range 200 {
		if s := simulate(t, seed, v, map[string]int{}); errors.Is(s.fault, want) {
			t.Logf("seed %d: %v", seed, s.fault)
			return
		}
	}
	require.Fail(t, "no run went wrong")
}
