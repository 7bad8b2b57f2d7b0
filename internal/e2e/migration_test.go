package e2e_test

import (
	"context"
	"maps"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/kubekeep/kubekeep/ensure"
	"github.com/kubekeep/kubekeep/internal/test/contract"
)

// Gadget is a kubebuilder-style type for gadgetCRD.
type Gadget struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`
	Spec              GadgetSpec `json:"spec,omitempty"`
}

type GadgetSpec struct {
	Size     int32             `json:"size,omitempty"`
	Settings map[string]string `json:"settings,omitempty"`
}

func (g *Gadget) DeepCopyObject() runtime.Object {
	meta := g.ObjectMeta
	return &Gadget{g.TypeMeta, *meta.DeepCopy(), GadgetSpec{g.Spec.Size, maps.Clone(g.Spec.Settings)}}
}

var gadgetVersion = schema.GroupVersion{Group: "e2e.example.com", Version: "v1"}

// Each reconciler gives a Gadget a ConfigMap and a spare Gadget with its settings.
func reconcileBefore(c client.Client) reconcile.Func {
	return func(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
		parent := &Gadget{}
		if err := c.Get(ctx, request.NamespacedName, parent); err != nil {
			return reconcile.Result{}, err
		}
		settings := &corev1.ConfigMap{Namespace: parent.Namespace, Name: parent.Name}
		_, err := controllerutil.CreateOrUpdate(ctx, c, settings, func() error {
			settings.Data = parent.Spec.Settings
			settings.Labels = map[string]string{"legacy": "true"}
			return controllerutil.SetControllerReference(parent, settings, c.Scheme())
		})
		if err != nil {
			return reconcile.Result{}, err
		}
		spare := &Gadget{Namespace: parent.Namespace, Name: parent.Name + "-spare"}
		_, err = controllerutil.CreateOrUpdate(ctx, c, spare, func() error {
			spare.Spec.Settings = parent.Spec.Settings
			controllerutil.AddFinalizer(spare, "example.com/hold")
			return controllerutil.SetControllerReference(parent, spare, c.Scheme())
		})
		return reconcile.Result{}, err
	}
}

func reconcileAfter(c client.Client, clientset kubernetes.Interface, resources dynamic.Interface) reconcile.Func {
	return func(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
		parent := &Gadget{}
		if err := c.Get(ctx, request.NamespacedName, parent); err != nil {
			return reconcile.Result{}, err
		}
		opts := []ensure.Option{ensure.ControlledBy(parent), ensure.Scheme(c.Scheme()), ensure.TakeOver("manager")}
		settings := &corev1.ConfigMap{Name: parent.Name, Data: parent.Spec.Settings}
		if _, _, err := ensure.Ensure(ctx, clientset.CoreV1().ConfigMaps(parent.Namespace), "gadgets", settings, opts...); err != nil {
			return reconcile.Result{}, err
		}
		gadgets := ensure.Typed[*Gadget](resources.Resource(gadgetVersion.WithResource("gadgets")).Namespace(parent.Namespace), c.Scheme())
		spare := &Gadget{Namespace: parent.Namespace, Name: parent.Name + "-spare", Spec: GadgetSpec{Settings: parent.Spec.Settings}}
		_, _, err := ensure.Ensure(ctx, gadgets, "gadgets", spare, opts...)
		return reconcile.Result{}, err
	}
}

func TestAReconcilerMovesFromCreateOrUpdateWithNoStaleField(t *testing.T) {
	installGadgets(t)
	b := newBackend(t)
	scheme := runtime.NewScheme()
	resourceFor(t, b.Dynamic, contract.Parse(t, gadget), b.Namespace)
	require.NoError(t, corev1.AddToScheme(scheme))
	scheme.AddKnownTypes(gadgetVersion, &Gadget{})
	metav1.AddToGroupVersion(scheme, gadgetVersion)
	config, seen := recorded()
	config.UserAgent = "manager/v1" // a kubebuilder binary's name, and so its field manager
	c, err := client.New(config, client.Options{Scheme: scheme})
	require.NoError(t, err)

	parent := &Gadget{Namespace: b.Namespace, Name: "g", Spec: GadgetSpec{Settings: map[string]string{"kept": "1", "stale": "1"}}}
	require.NoError(t, c.Create(t.Context(), parent))
	request := reconcile.Request{NamespacedName: client.ObjectKeyFromObject(parent)}
	_, err = reconcileBefore(c)(t.Context(), request)
	require.NoError(t, err)

	delete(parent.Spec.Settings, "stale")
	require.NoError(t, c.Update(t.Context(), parent))
	after := reconcileAfter(c, kubernetes.NewForConfigOrDie(config), dynamic.NewForConfigOrDie(config))
	for range 2 {
		seen.take()
		_, err = after(t.Context(), request)
		require.NoError(t, err)
	}
	_, writes := seen.take()
	require.Empty(t, writes)

	settings := contract.Read(t, b.ConfigMaps(), "g")
	spare := &Gadget{}
	require.NoError(t, c.Get(t.Context(), client.ObjectKey{Namespace: b.Namespace, Name: "g-spare"}, spare))
	require.Equal(t, parent.Spec.Settings, settings.Data)
	require.Empty(t, settings.Labels)
	require.Equal(t, parent.Spec, spare.Spec)
	require.Equal(t, []string{"example.com/hold"}, spare.Finalizers)
	require.True(t, metav1.IsControlledBy(settings, parent) && metav1.IsControlledBy(spare, parent))
}
