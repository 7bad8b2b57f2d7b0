// Package e2e_test runs the library against a real kube-apiserver and its peers.
package e2e_test

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/apimachinery/pkg/util/version"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kubekeep/kubekeep/ensure"
	"github.com/kubekeep/kubekeep/ensure/bundle"
	"github.com/kubekeep/kubekeep/internal/e2e/controlplane"
	"github.com/kubekeep/kubekeep/internal/object"
	"github.com/kubekeep/kubekeep/internal/simulate"
	"github.com/kubekeep/kubekeep/internal/test/contract"
)

var (
	plane          *controlplane.Plane
	admin          client.Client
	hasControllers bool
)

func TestMain(m *testing.M) {
	err := runTests(m)
	if errors.Is(err, controlplane.ErrNoAssets) && os.Getenv("CI") == "" {
		fmt.Println("skipped:", err)
	} else if err != nil {
		fmt.Println(err)
		os.Exit(1)
	}
}

func runTests(m *testing.M) (err error) {
	if plane, err = controlplane.Start(); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, plane.Stop()) }()
	if hasControllers, err = plane.StartControllers(); err != nil {
		return err
	}
	if admin, err = client.New(plane.Config, client.Options{}); err != nil {
		return err
	}
	if m.Run() != 0 {
		return errors.New("tests failed")
	}
	return nil
}

// needControllers skips a test on setup-envtest's binaries, which lack them.
func needControllers(t *testing.T) {
	t.Helper()
	if !hasControllers {
		require.Empty(t, os.Getenv("CI"), "KUBEBUILDER_ASSETS has no kube-controller-manager")
		skip(t, errors.New("KUBEBUILDER_ASSETS has no kube-controller-manager"))
	}
}

func serverIsAtLeast(t *testing.T, least string) bool {
	info, err := kubernetes.NewForConfigOrDie(plane.Config).ServerVersion()
	require.NoError(t, err)
	return version.MustParse(info.GitVersion).AtLeast(version.MustParse(least))
}

// skip says why even without -v.
func skip(t *testing.T, reason error) {
	t.Helper()
	fmt.Printf("SKIPPED %s: %v\n", t.Name(), reason)
	t.SkipNow()
}

func newNamespace(t *testing.T) string {
	t.Helper()
	// The five letters of a generated name repeat within a run, and older servers do not try again.
	namespace := &corev1.Namespace{Name: "test-" + rand.String(10)}
	require.NoError(t, admin.Create(t.Context(), namespace))
	return namespace.Name
}

func newBackend(t *testing.T) contract.Backend {
	t.Helper()
	config, seen := recorded()
	return contract.Backend{
		Bundles: connect(t, config), TakeWrites: seen.takeWrites,
		NewBundles: func() *bundle.Cluster { return connect(t, plane.Config) },
		Client:     kubernetes.NewForConfigOrDie(plane.Config), Dynamic: dynamic.NewForConfigOrDie(plane.Config),
		Namespace: newNamespace(t), MarkReady: func(obj runtime.Object) error { return markReady(t, obj.(ensure.Object)) },
	}
}

func connect(t *testing.T, config *rest.Config) *bundle.Cluster {
	t.Helper()
	cluster, err := bundle.Connect(config)
	require.NoError(t, err)
	return cluster
}

// markReady stands in for the kubelet and the workload controllers.
func markReady(t *testing.T, obj ensure.Object) error {
	gvk, err := object.KindOf(obj)
	if err != nil {
		return err
	}
	return retry.RetryOnConflict(retry.DefaultRetry, func() error {
		live := &unstructured.Unstructured{}
		live.SetGroupVersionKind(gvk)
		if err := admin.Get(t.Context(), client.ObjectKeyFromObject(obj), live); err != nil {
			return err
		}
		live.Object["status"] = simulate.ReadyStatus(live)
		return admin.Status().Update(t.Context(), live)
	})
}

// traffic records the requests of a config, other than dry runs.
type traffic struct {
	mu       sync.Mutex
	requests []string
}

func recorded() (*rest.Config, *traffic) {
	seen := &traffic{}
	return plane.Through(func(r *http.Request, next http.RoundTripper) (*http.Response, error) {
		seen.note(r)
		return next.RoundTrip(r)
	}), seen
}

func (s *traffic) note(r *http.Request) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !r.URL.Query().Has("dryRun") {
		s.requests = append(s.requests, r.Method+" "+r.URL.Path)
	}
}

// takeWrites returns how many writes there were since the last call.
func (s *traffic) takeWrites() int {
	_, writes := s.take()
	return len(writes)
}

// take returns the requests since the last call.
func (s *traffic) take() (reads, writes []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, request := range s.requests {
		if request[:3] == http.MethodGet {
			reads = append(reads, request)
		} else {
			writes = append(writes, request)
		}
	}
	s.requests = nil
	return reads, writes
}

// resourceFor returns the dynamic client of obj's kind. namespace is for a
// namespaced object that names none.
func resourceFor(t *testing.T, d dynamic.Interface, obj *unstructured.Unstructured, namespace string) dynamic.ResourceInterface {
	t.Helper()
	gvk := obj.GroupVersionKind()
	var mapping *meta.RESTMapping
	eventually(t, func() (err error) { // discovery trails a new CRD
		mapping, err = admin.RESTMapper().RESTMapping(gvk.GroupKind(), gvk.Version)
		return err
	})
	if mapping.Scope.Name() == meta.RESTScopeNameRoot {
		return d.Resource(mapping.Resource)
	}
	return d.Resource(mapping.Resource).Namespace(cmp.Or(obj.GetNamespace(), namespace))
}

// eventually waits for something that the server does in its own time. The
// limit only keeps a broken test from hanging.
func eventually(t *testing.T, check func() error) {
	t.Helper()
	var last error
	err := wait.PollUntilContextTimeout(context.Background(), 20*time.Millisecond, 2*time.Minute, true, func(context.Context) (bool, error) {
		last = check()
		return last == nil, nil
	})
	require.NoError(t, errors.Join(err, last))
}

func until(t *testing.T, holds func() bool) {
	t.Helper()
	eventually(t, func() error {
		if !holds() {
			return errors.New("the condition does not hold")
		}
		return nil
	})
}
