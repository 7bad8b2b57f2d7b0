package ensure_test

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes/fake"

	"github.com/kubekeep/kubekeep/ensure"
	"github.com/kubekeep/kubekeep/ensure/ensuretest"
)

func ExampleEnsure() {
	configMaps := fake.NewClientset().CoreV1().ConfigMaps("shop")
	for _, colour := range []string{"green", "green", "blue"} {
		desired := &corev1.ConfigMap{
			Name: "settings",
			Data: map[string]string{"colour": colour},
		}
		result, _, err := ensure.Ensure(context.Background(), configMaps, "my-app", desired)
		fmt.Println(result.Action, result.Changed, err)
	}
	// Output:
	// created [] <nil>
	// unchanged [] <nil>
	// updated [data.colour] <nil>
}

func ExampleInitial() {
	secrets := fake.NewClientset().CoreV1().Secrets("shop")
	for range 2 { // each start of the service makes up a password; only the first counts
		desired := &corev1.Secret{Name: "db", StringData: map[string]string{"password": rand.Text()}}
		result, _, err := ensure.Ensure(context.Background(), secrets, "my-app", desired, ensure.Initial("data.password"))
		fmt.Println(result.Action, err)
	}
	// Output:
	// created <nil>
	// unchanged <nil>
}

func ExampleCached() {
	ctx, cancel := context.WithCancel(context.Background())
	clientset := ensuretest.New().Client
	factory := informers.NewSharedInformerFactory(clientset, 0)
	defer factory.Shutdown()
	defer cancel()
	configMaps := ensure.Cached(clientset.CoreV1().ConfigMaps("shop"), factory.Core().V1().ConfigMaps().Lister().ConfigMaps("shop"))
	factory.Start(ctx.Done())

	for range 2 {
		result, _, err := ensure.Ensure(ctx, configMaps, "my-app", &corev1.ConfigMap{Name: "settings"})
		fmt.Println(result.Action, err)
	}
	// Output:
	// created <nil>
	// unchanged <nil>
}

func ExampleEnsure_droppedField() {
	ctx := context.Background()
	deployments := ensuretest.New().Client.AppsV1().Deployments("shop")
	for _, account := range []string{"web", ""} {
		desired := &appsv1.Deployment{Name: "web"}
		desired.Spec.Template.Spec.ServiceAccountName = account
		result, _, err := ensure.Ensure(ctx, deployments, "my-app", desired)
		if err != nil {
			panic(err)
		}
		fmt.Printf("%s, account %q\n", result.Action, result.Object.Spec.Template.Spec.ServiceAccountName)
	}
	// Output:
	// created, account "web"
	// updated, account ""
}

func ExampleReadiness() {
	deployment := &appsv1.Deployment{
		Name:       "web",
		Generation: 1,
		Spec:       appsv1.DeploymentSpec{Replicas: new(int32(3))},
		Status:     appsv1.DeploymentStatus{ObservedGeneration: 1, Replicas: 3, UpdatedReplicas: 3, AvailableReplicas: 1},
	}
	pending, err := ensure.Readiness(deployment)
	switch {
	case errors.Is(err, ensure.ErrFailed):
		fmt.Println("it will never be ready:", err)
	case err != nil:
		panic(err)
	case pending != "":
		fmt.Println(pending)
	default:
		fmt.Println("ready")
	}
	// Output:
	// not ready: Available: 1/3
}
