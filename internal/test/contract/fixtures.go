// Package contract holds the tests that every backend must pass: a real API
// server, ensuretest and, for the basic part, client-go's stock fakes.
package contract

import (
	"context"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"

	"github.com/kubekeep/kubekeep/ensure"
	"github.com/kubekeep/kubekeep/ensure/bundle"
	"github.com/kubekeep/kubekeep/internal/remote"
)

// Owner is the field manager of the code under test.
const Owner = "keeper"

// Backend is a cluster with an empty namespace for one test.
type Backend struct {
	Client    kubernetes.Interface
	Dynamic   dynamic.Interface
	Namespace string
	MarkReady func(runtime.Object) error
	Bundles   *bundle.Cluster
	// NewBundles returns another Cluster, as a second process has.
	NewBundles func() *bundle.Cluster
	// TakeWrites returns how many writes Bundles has made since it was last called.
	TakeWrites func() int
	// Single, if set, takes the calls that are made with one of the backend's spies.
	Single Single
	// Children, if set, takes the installs. An uninstall gives it no objects.
	Children func(context.Context, Objects, ...bundle.Option) (bundle.Report, error)

	// aroundInstall, if set, runs each install on a watched Cluster.
	aroundInstall func(t testing.TB, b Backend, objects Objects, install func())
}

// ConfigMaps returns a spy on the namespace's ConfigMaps.
func (b Backend) ConfigMaps() *Spy[*corev1.ConfigMap] {
	return spyOn(b, b.Client.CoreV1().ConfigMaps(b.Namespace))
}

// Secrets returns a spy on the namespace's Secrets.
func (b Backend) Secrets() *Spy[*corev1.Secret] {
	return spyOn(b, b.Client.CoreV1().Secrets(b.Namespace))
}

// Deployments returns a spy on the namespace's Deployments.
func (b Backend) Deployments() *Spy[*appsv1.Deployment] {
	return spyOn(b, b.Client.AppsV1().Deployments(b.Namespace))
}

// Spy counts the requests of a client, and can interfere with them.
type Spy[T ensure.Object] struct {
	ensure.Client[T]
	Reads, Writes atomic.Int32
	// Around, if set, runs each write in place of the spy.
	Around func(write func() error) error
	// Watching is closed once a watch is open.
	Watching chan struct{}
	watched  sync.Once

	backend Backend
}

// Watch returns a spy on c.
func Watch[T ensure.Object](c ensure.Client[T]) *Spy[T] {
	return &Spy[T]{Client: c, Watching: make(chan struct{})}
}

// Once sets Around for the next write only.
func (s *Spy[T]) Once(around func(write func() error) error) {
	s.Around = func(write func() error) error {
		s.Around = nil
		return around(write)
	}
}

func (s *Spy[T]) write(do func() (T, error)) (obj T, err error) {
	s.Writes.Add(1)
	if s.Around == nil {
		return do()
	}
	err = s.Around(func() (err error) {
		obj, err = do()
		return err
	})
	return obj, err
}

// GetNamespace passes on what a generated client knows.
func (s *Spy[T]) GetNamespace() string {
	switch c := s.Client.(type) {
	case interface{ Namespace() string }:
		return c.Namespace()
	case interface{ GetNamespace() string }:
		return c.GetNamespace()
	}
	return s.backend.Namespace
}

// Get counts a read.
func (s *Spy[T]) Get(ctx context.Context, name string, opts metav1.GetOptions) (T, error) {
	s.Reads.Add(1)
	return s.Client.Get(ctx, name, opts)
}

// Create counts a write.
func (s *Spy[T]) Create(ctx context.Context, obj T, opts metav1.CreateOptions) (T, error) {
	return s.write(func() (T, error) { return s.Client.Create(ctx, obj, opts) })
}

// Update counts a write.
func (s *Spy[T]) Update(ctx context.Context, obj T, opts metav1.UpdateOptions) (T, error) {
	return s.write(func() (T, error) { return s.Client.Update(ctx, obj, opts) })
}

// Patch counts a write.
func (s *Spy[T]) Patch(ctx context.Context, name string, pt types.PatchType, data []byte, opts metav1.PatchOptions, sub ...string) (T, error) {
	return s.write(func() (T, error) { return s.Client.Patch(ctx, name, pt, data, opts, sub...) })
}

// Delete counts a write.
func (s *Spy[T]) Delete(ctx context.Context, name string, opts metav1.DeleteOptions) error {
	_, err := s.write(func() (none T, err error) { return none, s.Client.Delete(ctx, name, opts) })
	return err
}

// Watch signals Watching.
func (s *Spy[T]) Watch(ctx context.Context, opts metav1.ListOptions) (watch.Interface, error) {
	defer s.watched.Do(func() { close(s.Watching) })
	return remote.Watch(ctx, s.Client, opts)
}

// Must ensures desired and requires the action.
func Must[T ensure.Object](t testing.TB, c ensure.Client[T], desired T, want ensure.Action, opts ...ensure.Option) ensure.Result[T] {
	t.Helper()
	result, _, err := Ensure(t.Context(), c, Owner, desired, opts...)
	require.NoError(t, err)
	require.Equal(t, want, result.Action, "changed: %v", result.Changed)
	return result
}

// Quiet requires that ensuring desired takes one read and no write.
func Quiet[T ensure.Object](t testing.TB, spy *Spy[T], desired T, opts ...ensure.Option) T {
	t.Helper()
	reads := spy.Reads.Load()
	writes := spy.Writes.Load()
	result := Must(t, spy, desired, ensure.Unchanged, opts...)
	require.Equal(t, writes, spy.Writes.Load(), "writes")
	require.Equal(t, reads+1, spy.Reads.Load(), "reads")
	return result.Object
}

// Edit changes a live object as another manager.
func Edit[T ensure.Object](t testing.TB, c ensure.Client[T], name string, change func(T)) T {
	t.Helper()
	live := Read(t, c, name)
	change(live)
	live, err := c.Update(t.Context(), live, metav1.UpdateOptions{FieldManager: "someone-else"})
	require.NoError(t, err)
	return live
}

// Read returns an object that must exist.
func Read[T ensure.Object](t testing.TB, c ensure.Client[T], name string) T {
	t.Helper()
	live, err := ensure.Get(t.Context(), c, name)
	require.NoError(t, err)
	return live
}

// Absent requires that there is no such object.
func Absent[T ensure.Object](t testing.TB, c ensure.Client[T], name string) {
	t.Helper()
	_, err := ensure.Get(t.Context(), c, name)
	require.True(t, apierrors.IsNotFound(err), "%s: %v", name, err)
}

// ConfigMap returns one with the given keys and values.
func ConfigMap(name string, pairs ...string) *corev1.ConfigMap {
	cm := &corev1.ConfigMap{Name: name, Data: map[string]string{}}
	for i := 0; i < len(pairs); i += 2 {
		cm.Data[pairs[i]] = pairs[i+1]
	}
	return cm
}

// Secret returns one with the given stringData.
func Secret(name string, pairs ...string) *corev1.Secret {
	return &corev1.Secret{Name: name, StringData: ConfigMap(name, pairs...).Data}
}

// Deployment returns one that leaves every default out.
func Deployment(name string) *appsv1.Deployment {
	app := func() map[string]string { return map[string]string{"app": name} }
	return &appsv1.Deployment{
		Name: name,
		Spec: appsv1.DeploymentSpec{
			Replicas: new(int32(2)),
			Selector: &metav1.LabelSelector{MatchLabels: app()},
			Template: corev1.PodTemplateSpec{
				ObjectMeta: metav1.ObjectMeta{Labels: app()},
				Spec: corev1.PodSpec{
					Containers: []corev1.Container{{
						Name: "app", Image: "app:1",
						Ports: []corev1.ContainerPort{{ContainerPort: 8080}},
						Env: []corev1.EnvVar{{Name: "A", Value: "1"}, {Name: "B", Value: "$(A)"}, {
							Name: "POD", ValueFrom: &corev1.EnvVarSource{FieldRef: &corev1.ObjectFieldSelector{FieldPath: "metadata.name"}},
						}},
					}},
					Volumes: []corev1.Volume{{Name: "tmp", EmptyDir: &corev1.EmptyDirVolumeSource{}}},
				},
			},
		},
	}
}

// Run runs each test with a backend of its own.
func Run(t *testing.T, backend func(*testing.T) Backend, suites ...map[string]func(*testing.T, Backend)) {
	for _, suite := range suites {
		for _, name := range slices.Sorted(maps.Keys(suite)) {
			t.Run(name, func(t *testing.T) { suite[name](t, backend(t)) })
		}
	}
}
