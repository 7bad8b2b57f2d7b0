package bundle_test

import (
	"context"
	"fmt"
	"io"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/kubekeep/kubekeep/ensure"
	"github.com/kubekeep/kubekeep/ensure/bundle"
	"github.com/kubekeep/kubekeep/ensure/ensuretest"
	"github.com/kubekeep/kubekeep/internal/kinds"
	"github.com/kubekeep/kubekeep/internal/test/contract"
)

// orderedRelease has each sort of hook and of Job, and one object to a wave.
func orderedRelease(version string) contract.Objects {
	image := "app:" + version
	return contract.Objects{
		contract.Weighted("-1", contract.Hook("pre-install", contract.ExpiringJob("setup", image))),
		contract.Weighted("-1", contract.Hook("pre-upgrade", contract.ExpiringJob("backup", image))),
		contract.Hook("pre-install,pre-upgrade", contract.Job("migrate", image)),
		operatorAt(image),
		contract.ExpiringJob("fill", image),
		contract.Hook("post-install", contract.Job("seed", image)),
		contract.Weighted("1", contract.Hook("post-upgrade", contract.Job("notify", image))),
		contract.Hook("pre-delete", contract.Job("scale-to-zero", image)),
		contract.Secret("only-" + version),
	}
}

// releaseWithNamesakes has one name for its install's Job and its upgrade's, and one for their accounts.
func releaseWithNamesakes(version string) contract.Objects {
	return contract.Objects{
		contract.Hook("pre-install", contract.Account("runner")), contract.Hook("post-upgrade", contract.Account("runner")),
		contract.Hook("pre-install", contract.Job("hook", "install:"+version)), contract.Hook("post-upgrade", contract.Job("hook", "upgrade:"+version)),
		operatorAt("app:" + version),
	}
}

// workers stands in for the controllers of a release's workloads, and logs their work.
type workers struct {
	t       *testing.T
	cluster *ensuretest.Cluster

	mu   sync.Mutex
	work map[string]*work
	log  []string
}

// work is one Job, or one generation of a Deployment.
type work struct {
	started time.Time
	done    bool
	// recordAtStart is what the parent said of runs by then.
	recordAtStart string
}

func (w *workers) recordedRuns() string {
	parent, err := w.cluster.Client.CoreV1().ConfigMaps("shop").Get(w.t.Context(), "kubekeep.app", metav1.GetOptions{})
	if err != nil {
		return ""
	}
	return parent.Data["ran"]
}

func (w *workers) step() {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, kind := range []schema.GroupKind{kinds.Job, kinds.Deployment} {
		client := w.cluster.Dynamic.Resource(kinds.Guess(kind.WithVersion("v1"), nil).Resource).Namespace("shop")
		list, err := client.List(w.t.Context(), metav1.ListOptions{})
		require.NoError(w.t, err)
		for _, live := range list.Items {
			if w.advance(&live) {
				backend(w.cluster).Expire(w.t, live.GetName())
			}
		}
	}
	w.cluster.Client.ClearActions()
}

// advance gives work a moment. A Job with a TTL then expires as soon as the parent has
// recorded it; one that went sooner would leave no trace of its run.
func (w *workers) advance(live *unstructured.Unstructured) (expired bool) {
	key := fmt.Sprint(live.GetUID(), " ", live.GetGeneration())
	current := w.work[key]
	switch {
	case current == nil:
		w.work[key] = &work{started: time.Now(), recordAtStart: w.recordedRuns()}
		w.log = append(w.log, "start "+live.GetName())
	case current.done:
		_, hasTTL, _ := unstructured.NestedInt64(live.Object, "spec", "ttlSecondsAfterFinished")
		return hasTTL && w.recordedRuns() != current.recordAtStart
	case time.Since(current.started) >= time.Millisecond:
		require.NoError(w.t, w.cluster.MarkReady(live))
		current.done = true
		w.log = append(w.log, "end "+live.GetName())
	}
	return false
}

// neverCrash is the number of no request.
const neverCrash = 0

// run runs a new process, which dies once the server has got the request of that number.
// That is also a death before the next. It reports whether the call came to its end.
func (w *workers) run(crashAt int, call func(context.Context, *bundle.Cluster) error) (survived bool) {
	ctx, kill := context.WithTimeout(w.t.Context(), 5*time.Minute)
	defer kill()
	var mu sync.Mutex
	requests := 0
	dead := false
	process := interceptedClient{w.cluster.Dynamic, func(_ context.Context, _ *request, send func() error) error {
		mu.Lock()
		defer mu.Unlock()
		if dead {
			return io.ErrUnexpectedEOF
		}
		defer w.step()
		requests++
		if requests != crashAt {
			return send()
		}
		dead = true
		kill()
		_ = send() // nobody is left to read the reply
		return io.ErrUnexpectedEOF
	}}
	err := call(ctx, bundle.NewCluster(process, w.cluster.Mapper))
	if !dead {
		require.NoError(w.t, err)
	}
	return !dead
}

func ensureInOrder(ctx context.Context, cluster *bundle.Cluster, objects contract.Objects) (ensure.Cleanup, error) {
	_, cleanup, err := bundle.Ensure(ctx, cluster, simulatedID, objects,
		contract.InWaves("fill"), bundle.Prune(), bundle.WaitReady(), bundle.Concurrency(1))
	return cleanup, err
}

func (w *workers) ensure(objects contract.Objects, crashAt int) (survived bool) {
	return w.run(crashAt, func(ctx context.Context, cluster *bundle.Cluster) error {
		_, err := ensureInOrder(ctx, cluster, objects)
		return err
	})
}

func (w *workers) install(version string, crashAt int) (survived bool) {
	return w.ensure(orderedRelease(version), crashAt)
}

// assertSettled makes one more call, which must write nothing.
func (w *workers) assertSettled(version string, crashAt int) {
	w.cluster.ClearWrites()
	w.install(version, neverCrash)
	for _, write := range w.cluster.Writes() {
		assert.Equal(w.t, "delete jobs", write.Verb+" "+write.Resource, "only an expiry may follow a crash at request %d", crashAt)
	}
}

// atEveryRequest tries each crash on a new cluster, until the call survives. It must make
// more requests than least.
func atEveryRequest(t *testing.T, least int, try func(w *workers, crashAt int) (survived bool)) {
	request := 0
	for survived := false; !survived && !t.Failed(); {
		request++
		synctest.Test(t, func(t *testing.T) {
			survived = try(&workers{t: t, cluster: ensuretest.New(), work: map[string]*work{}}, request)
		})
	}
	require.Greater(t, request, least)
	t.Log(request-1, "requests")
}

// oneAfterAnother is the log of work that ran once each, with no overlap.
func oneAfterAnother(names ...string) (log []string) {
	for _, name := range names {
		log = append(log, "start "+name, "end "+name)
	}
	return log
}

func TestOneMoreCallFinishesAfterACrashAtAnyRequest(t *testing.T) {
	for name, test := range map[string]struct{ before, want []string }{
		"install": {nil, oneAfterAnother("setup", "migrate", "operator", "fill", "seed")},
		"upgrade": {[]string{"1"}, oneAfterAnother("backup", "migrate", "operator", "fill", "notify")},
	} {
		t.Run(name, func(t *testing.T) {
			atEveryRequest(t, 30, func(w *workers, crashAt int) bool { return w.crashAndRecover(test.before, crashAt, test.want) })
		})
	}
}

func TestHooksOfOneNameRunOnceEachAfterACrashAtAnyRequest(t *testing.T) {
	atEveryRequest(t, 15, func(w *workers, crashAt int) (survived bool) {
		survived = true
		for _, version := range []string{"1", "2"} {
			survived = w.ensure(releaseWithNamesakes(version), crashAt) && survived
			w.ensure(releaseWithNamesakes(version), neverCrash)
		}
		assert.Equal(w.t, oneAfterAnother("hook", "operator", "operator", "hook"), w.log, "a crash at request %d", crashAt)
		return survived
	})
}

func (w *workers) crashAndRecover(before []string, crashAt int, want []string) (survived bool) {
	for _, version := range before {
		w.install(version, neverCrash)
	}
	w.log = nil
	survived = w.install("2", crashAt)
	w.install("2", neverCrash)
	assert.Equal(w.t, want, w.log, "a crash at request %d", crashAt)
	backend(w.cluster).Gone(w.t, contract.Secret("only-1"))
	w.assertSettled("2", crashAt)
	return survived
}
