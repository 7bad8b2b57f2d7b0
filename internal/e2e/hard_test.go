package e2e_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/kubernetes"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kubekeep/kubekeep/ensure"
	"github.com/kubekeep/kubekeep/ensure/bundle"
	"github.com/kubekeep/kubekeep/internal/test/contract"
	"github.com/kubekeep/kubekeep/labels"
	"github.com/kubekeep/kubekeep/lifecycle/keeper"
)

func secrets(n int, value string) (objects contract.Objects) {
	for i := range n {
		objects = append(objects, contract.Secret(fmt.Sprint("s", i), "k", value))
	}
	return objects
}

func retryAll() bundle.Option {
	return bundle.For(nil, ensure.Retry(wait.Backoff{Steps: 200, Duration: 10 * time.Millisecond, Factor: 2, Cap: 500 * time.Millisecond}, nil))
}

func TestAServerRestartDuringABundle(t *testing.T) {
	b := newBackend(t)
	stopAtFifth := func() bundle.Option {
		done := 0
		return bundle.Progress(func(bundle.Change) {
			done++
			if done == 5 {
				assert.NoError(t, plane.StopServer())
			}
		})
	}
	report, _, err := bundle.Ensure(t.Context(), b.Bundles, b.ID(), secrets(20, "1"), bundle.Concurrency(1), stopAtFifth())
	require.NoError(t, plane.StartServer())
	require.Error(t, err)
	require.Equal(t, [2]int{5, 15}, [2]int{report.Count(ensure.Created), report.Count(bundle.Failed)})
	b.Install(t, secrets(20, "1"), contract.Summary(15, 0, 5, 0), bundle.Prune())

	// With Retry, one call rides it out.
	var start sync.Once
	b.Bundles = connect(t, plane.Through(func(r *http.Request, next http.RoundTripper) (*http.Response, error) {
		response, err := next.RoundTrip(r)
		if err != nil {
			start.Do(func() { assert.NoError(t, plane.StartServer()) })
		}
		return response, err
	}))
	b.Install(t, secrets(20, "2"), contract.Summary(0, 20, 0, 0), bundle.Concurrency(1), stopAtFifth(), retryAll())
}

func TestAServerRestartDuringAWait(t *testing.T) {
	b := newBackend(t)
	single := contract.StartEnsure(t, b.Deployments(), contract.Deployment("single"), ensure.WaitReady())
	watching := make(chan struct{})
	signal := sync.OnceFunc(func() { close(watching) })
	cluster := connect(t, plane.Through(func(r *http.Request, next http.RoundTripper) (*http.Response, error) {
		if r.URL.Query().Has("watch") {
			defer signal()
		}
		return next.RoundTrip(r)
	}))
	many := contract.Start(t, watching, func() error {
		_, _, err := bundle.Ensure(t.Context(), cluster, b.ID(), contract.Objects{contract.Deployment("a"), contract.Deployment("b")}, bundle.WaitReady())
		return err
	})
	restartServer(t)
	for _, name := range []string{"single", "a", "b"} {
		require.NoError(t, b.MarkReady(contract.Read(t, b.Deployments(), name)))
	}
	require.NoError(t, errors.Join(<-single, <-many))
}

func TestOverloadAndServerErrors(t *testing.T) {
	b := newBackend(t)
	refusing := func(code int, header http.Header, refuse func(*http.Request) bool) *bundle.Cluster {
		return connect(t, plane.Through(func(r *http.Request, next http.RoundTripper) (*http.Response, error) {
			if refuse(r) {
				return &http.Response{StatusCode: code, Header: header.Clone(), Body: io.NopCloser(strings.NewReader("busy")), Request: r}, nil
			}
			return next.RoundTrip(r)
		}))
	}
	var requests atomic.Int32
	everyOther := func(*http.Request) bool { return requests.Add(1)%2 == 1 }
	b.Bundles = refusing(http.StatusTooManyRequests, http.Header{"Retry-After": {"0"}}, everyOther)
	b.Install(t, secrets(10, "1"), contract.Summary(10, 0, 0, 0), bundle.Concurrency(1))

	b.Bundles = refusing(http.StatusServiceUnavailable, http.Header{}, func(r *http.Request) bool { return r.Method == http.MethodPatch && everyOther(r) })
	report, _, err := bundle.Ensure(t.Context(), b.Bundles, b.ID(), secrets(6, "2"), bundle.Prune())
	require.True(t, apierrors.IsServiceUnavailable(err), err)
	require.Equal(t, contract.Summary(0, 3, 0, 0)+", 3 failed", report.Summary())
	b.Install(t, secrets(6, "2"), contract.Summary(0, 3, 3, 4), bundle.Prune(), retryAll())
}

// Each case has exactly the verbs that docs/rbac.md lists for it.
func TestTheDocumentedVerbsAreEnough(t *testing.T) {
	with := func(t *testing.T, rules ...rbacv1.PolicyRule) contract.Backend {
		b := newBackend(t)
		config := account(t, b, "app", rules, nil)
		b.Client = kubernetes.NewForConfigOrDie(config)
		b.Bundles = connect(t, config)
		return b
	}
	t.Run("Ensure", func(t *testing.T) {
		c := with(t, grant("", "configmaps", "get", "create", "patch")).ConfigMaps()
		contract.Must(t, c, contract.ConfigMap("a", "k", "1"), ensure.Created, ensure.CreateOnly())
		contract.Must(t, c, contract.ConfigMap("a", "k", "2"), ensure.Updated, ensure.TakeOver("old"))
		checks := 0 // without watch, it polls
		contract.Must(t, c, contract.ConfigMap("b"), ensure.Created, ensure.ReadyWhen(func(*corev1.ConfigMap) (bool, error) { checks++; return checks > 2, nil }))
	})
	t.Run("RecreateIfImmutable, Delete and DeleteAll", func(t *testing.T) {
		b := with(t, grant("batch", "jobs", "get", "create", "patch", "delete"), grant("", "configmaps", "list", "delete"))
		jobs := b.Client.BatchV1().Jobs(b.Namespace)
		contract.Must(t, jobs, contract.Job("j", "job:1"), ensure.Created)
		contract.Must(t, jobs, contract.Job("j", "job:2"), ensure.Recreated, ensure.RecreateIfImmutable())
		require.NoError(t, ensure.Delete(t.Context(), jobs, "j", ensure.WaitGone()))
		labelled := contract.In(b.Namespace, contract.ConfigMap("a"))
		labelled.Labels = labels.ForApp("a")
		require.NoError(t, admin.Create(t.Context(), labelled))
		count, err := ensure.DeleteAll(t.Context(), b.Client.CoreV1().ConfigMaps(b.Namespace), labels.SelectorForApp("a"))
		require.NoError(t, err)
		require.Equal(t, 1, count)
	})
	parent := grant("", "configmaps", "get", "create", "update", "delete")
	t.Run("a bundle without list", func(t *testing.T) {
		b := with(t, parent, grant("", "secrets", "get", "create", "patch"))
		b.Install(t, secrets(4, "1"), contract.Summary(4, 0, 0, 0))
		b.Install(t, secrets(4, "1"), contract.Summary(0, 0, 4, 0))
		_, _, err := bundle.Ensure(t.Context(), b.Bundles, b.ID(), secrets(3, "2"), bundle.Prune())
		require.True(t, apierrors.IsForbidden(err), "it cannot know what to prune: %v", err)
	})
	t.Run("a whole bundle's life", func(t *testing.T) {
		b := with(t, parent, grant("", "secrets", "get", "list", "create", "patch", "delete"))
		b.Install(t, secrets(4, "1"), contract.Summary(4, 0, 0, 0), bundle.WaitReady())
		b.Install(t, secrets(3, "2"), contract.Summary(0, 3, 0, 1), bundle.Prune(), bundle.WaitGone())
		report, _, err := bundle.Ensure(t.Context(), b.Bundles, b.ID(), secrets(5, "3"), bundle.RollbackOnError(),
			bundle.For(nil, ensure.ReadyWhen(func(*corev1.Secret) (bool, error) { return false, assert.AnError })))
		require.ErrorIs(t, err, assert.AnError)
		require.Equal(t, contract.Summary(0, 0, 0, 0)+", 5 failed", report.Summary())
		require.Len(t, b.Members(t), 3)
		for range 2 {
			_, err = bundle.Delete(t.Context(), b.Bundles, b.ID())
			require.NoError(t, err)
		}
	})
	t.Run("keeper", func(t *testing.T) {
		b := with(t, grant("", "configmaps", "list", "watch"))
		var runs atomic.Int32
		k, err := keeper.Start(t.Context(), keeper.Config{
			Name: "a", Watch: []keeper.Source{keeper.Object(b.Client.CoreV1().ConfigMaps(b.Namespace), "a")},
			Ensure: func(context.Context) error { runs.Add(1); return nil },
		})
		require.NoError(t, err)
		stopAtEnd(t, k)
		require.NoError(t, admin.Create(t.Context(), contract.In(b.Namespace, contract.ConfigMap("a"))))
		until(t, func() bool {
			touch := client.RawPatch(types.MergePatchType, fmt.Appendf(nil, `{"data": {"k": "%d"}}`, time.Now().UnixNano()))
			require.NoError(t, admin.Patch(t.Context(), contract.In(b.Namespace, contract.ConfigMap("a")), touch))
			return runs.Load() > 5 && k.Health() == nil
		})
	})
}
