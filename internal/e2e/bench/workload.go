package main

import (
	"bytes"
	"fmt"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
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
			cm.Data["version"] = fmt.Sprint(version)
			obj = cm
		case 1:
			obj = &corev1.Secret{Name: name, Data: map[string][]byte{"token": fmt.Append(nil, "token-", version)}}
		case 2:
			svc := service(name)
			svc.Spec.Selector["version"] = fmt.Sprint(version)
			obj = svc
		default:
			d := contract.Deployment(name)
			d.Spec.Template.Spec.Containers[0].Image = fmt.Sprint("app:", version)
			obj = d
		}
		obj.SetNamespace(namespace)
		obj.SetLabels(labels.ForApp("bench"))
		objects = append(objects, obj)
	}
	return objects
}

func service(name string) *corev1.Service {
	return &corev1.Service{Name: name, Spec: corev1.ServiceSpec{
		Selector: map[string]string{"app": name}, Ports: []corev1.ServicePort{{Port: 80}},
	}}
}

func statefulSet(name string) *appsv1.StatefulSet {
	d := contract.Deployment(name)
	return &appsv1.StatefulSet{ObjectMeta: d.ObjectMeta, Spec: appsv1.StatefulSetSpec{
		ServiceName: name, Replicas: d.Spec.Replicas, Selector: d.Spec.Selector, Template: d.Spec.Template,
	}}
}

func parentName(i int) string { return fmt.Sprint("store-", i) }

// buildChildren returns the objects of one parent of a fleet.
func buildChildren(namespace, name string) []client.Object {
	const size = 2 << 10
	meta := metav1.ObjectMeta{Name: name}
	children := []client.Object{
		&corev1.ServiceAccount{ObjectMeta: meta},
		&corev1.ConfigMap{ObjectMeta: meta, Data: map[string]string{"config": strings.Repeat("c", size)}},
		&corev1.Secret{ObjectMeta: meta, Data: map[string][]byte{"key": bytes.Repeat([]byte("k"), size)}},
		service(name),
		statefulSet(name),
	}
	shared := labels.ForApp("bench")
	for _, child := range children {
		child.SetNamespace(namespace)
		child.SetLabels(shared)
	}
	return children
}
