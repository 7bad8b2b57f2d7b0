// Ingressclass creates an IngressClass only if there is none of its name, and
// records what happened as an Event on the controller's own Deployment.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/client-go/kubernetes/scheme"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/record"

	"github.com/kubekeep/kubekeep/ensure"
	"github.com/kubekeep/kubekeep/internal/demo"
	"github.com/kubekeep/kubekeep/labels"
)

const name = "example-ingress"

func main() { demo.Main(run) }

func run(ctx context.Context, cluster demo.Cluster, out io.Writer) (err error) {
	// A real controller would Get the Deployment that it runs in.
	self, removeSelf, err := ensure.Ensure(ctx, cluster.Client.AppsV1().Deployments(cluster.Namespace), name, deployment(), ensure.CreateOnly())
	if err != nil {
		return err
	}
	undo := []ensure.Cleanup{removeSelf}
	defer func() { // so that the example leaves nothing; a controller would keep its class
		for _, cleanup := range undo {
			err = errors.Join(err, cleanup())
		}
	}()

	events := cluster.Client.CoreV1().Events(cluster.Namespace)
	recorded, err := events.Watch(ctx, metav1.ListOptions{
		FieldSelector: fields.OneTermEqualSelector("involvedObject.uid", string(self.Object.UID)).String(),
	})
	if err != nil {
		return err
	}
	defer recorded.Stop()
	broadcaster := record.NewBroadcaster(record.WithContext(ctx))
	defer broadcaster.Shutdown()
	broadcaster.StartRecordingToSink(&typedcorev1.EventSinkImpl{Interface: events})
	recorder := broadcaster.NewRecorder(scheme.Scheme, corev1.EventSource{Component: name})

	class := &networkingv1.IngressClass{
		Name: name,
		Spec: networkingv1.IngressClassSpec{Controller: "example.com/ingress"},
	}
	for range 2 { // the controller's first start, then a restart
		_, cleanup, err := ensure.Ensure(ctx, cluster.Client.NetworkingV1().IngressClasses(), name, class,
			ensure.CreateOnly(), ensure.Events(recorder, self.Object))
		if err != nil {
			return err
		}
		undo = append(undo, cleanup)

		event, ok := (<-recorded.ResultChan()).Object.(*corev1.Event)
		if !ok {
			return errors.New("the watch of Events ended")
		}
		fmt.Fprintf(out, "Event on %s %s: %s\n", event.InvolvedObject.Kind, event.InvolvedObject.Name, event.Message)
	}
	return nil
}

func deployment() *appsv1.Deployment {
	return &appsv1.Deployment{
		Name: name,
		Spec: appsv1.DeploymentSpec{
			Replicas: new(int32(0)),
			Selector: &metav1.LabelSelector{MatchLabels: labels.ForApp(name)},
			Template: corev1.PodTemplateSpec{
				ObjectMeta: metav1.ObjectMeta{Labels: labels.ForApp(name)},
				Spec:       corev1.PodSpec{Containers: []corev1.Container{{Name: "controller", Image: "example.com/ingress:1"}}},
			},
		},
	}
}
