package main

import (
	"fmt"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kubekeep/kubekeep/internal/test/contract"
	"github.com/kubekeep/kubekeep/labels"
)

// workload is an application in the two forms that contenders take.
type workload struct {
	namespace string
	revision  int
	typed     []client.Object
	manifests []*unstructured.Unstructured
	// edited holds the manifests that differ from the previous revision.
	edited []*unstructured.Unstructured
}

// benchSelector selects the objects of every workload.
const benchSelector = "app.kubernetes.io/name=bench"

func (w workload) toWrite(p phase) []*unstructured.Unstructured {
	return map[phase][]*unstructured.Unstructured{firstInstall: w.manifests, tenthChanged: w.edited}[p]
}

// rebuilt returns the typed objects made anew, as a reconciler does for each call.
func (w workload) rebuilt() []client.Object {
	return buildObjects(w.namespace, len(w.typed), w.revision)
}

func newWorkload(namespace string, n, revision int) workload {
	w := workload{namespace: namespace, revision: revision, typed: buildObjects(namespace, n, revision)}
	for i, obj := range w.typed {
		w.manifests = append(w.manifests, asManifest(obj))
		if isEdited(i) {
			w.edited = append(w.edited, w.manifests[i])
		}
	}
	return w
}

// isEdited picks the one object in ten that differs from one revision to the next.
func isEdited(i int) bool { return i/4%10 == 0 }

// buildObjects returns n ConfigMaps, Secrets, Services and Deployments.
func buildObjects(namespace string, n, revision int) (objects []client.Object) {
	for i := range n {
		name := fmt.Sprint("app-", i/4)
		version := 0
		if isEdited(i) {
			version = revision
		}
		var obj client.Object
		switch i % 4 {
		case 0:
			cm := configMap(name, 4, 32)
			cm.Data["version"], obj = fmt.Sprint(version), cm
		case 1:
			obj = &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: name}, Data: map[string][]byte{"token": fmt.Append(nil, "token-", version)}}
		case 2:
			obj = &corev1.Service{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: corev1.ServiceSpec{
				Selector: map[string]string{"app": name, "version": fmt.Sprint(version)}, Ports: []corev1.ServicePort{{Port: 80}},
			}}
		default:
			d := contract.Deployment(name)
			d.Spec.Template.Spec.Containers[0].Image, obj = fmt.Sprint("app:", version), d
		}
		obj.SetNamespace(namespace)
		obj.SetLabels(labels.ForApp("bench"))
		objects = append(objects, obj)
	}
	return objects
}
