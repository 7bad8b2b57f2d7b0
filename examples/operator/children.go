package main

import (
	"crypto/rand"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	policyv1 "k8s.io/api/policy/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/intstr"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

const (
	storeLabel = "operator.example.com/store"
	portName   = "http"
	port       = 8080
)

// childrenOf returns all that a Store should have. What it leaves out is deleted.
func childrenOf(store *Store) []client.Object {
	children := []client.Object{
		settings(store), password(store), service(store), statefulSet(store), budget(store), binding(store), monitor(store),
	}
	if store.Spec.Host != "" {
		children = append(children, ingress(store))
	}
	return children
}

func labelsOf(store *Store) map[string]string { return map[string]string{storeLabel: store.Name} }

// metaOf needs no namespace and no owner reference, as Children.Ensure sets both.
func metaOf(store *Store) metav1.ObjectMeta {
	return metav1.ObjectMeta{Name: store.Name, Labels: labelsOf(store)}
}

func settings(store *Store) *corev1.ConfigMap {
	return &corev1.ConfigMap{ObjectMeta: metaOf(store), Data: store.Spec.Settings}
}

// password is new on each call. ensure.Initial keeps the first.
func password(store *Store) *corev1.Secret {
	return &corev1.Secret{ObjectMeta: metaOf(store), Data: map[string][]byte{"PASSWORD": []byte(rand.Text())}}
}

func service(store *Store) *corev1.Service {
	return &corev1.Service{ObjectMeta: metaOf(store), Spec: corev1.ServiceSpec{
		ClusterIP: corev1.ClusterIPNone,
		Selector:  labelsOf(store),
		Ports:     []corev1.ServicePort{{Name: portName, Port: port}},
	}}
}

func statefulSet(store *Store) *appsv1.StatefulSet {
	sameName := corev1.LocalObjectReference{Name: store.Name}
	server := corev1.Container{
		Name:  "server",
		Image: store.Spec.Image,
		Ports: []corev1.ContainerPort{{Name: portName, ContainerPort: port}},
		EnvFrom: []corev1.EnvFromSource{
			{ConfigMapRef: &corev1.ConfigMapEnvSource{LocalObjectReference: sameName}},
			{SecretRef: &corev1.SecretEnvSource{LocalObjectReference: sameName}},
		},
		VolumeMounts: []corev1.VolumeMount{{Name: "data", MountPath: "/data"}},
	}
	claim := corev1.PersistentVolumeClaim{
		Name: "data",
		Spec: corev1.PersistentVolumeClaimSpec{
			AccessModes: []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce},
			Resources:   corev1.VolumeResourceRequirements{Requests: corev1.ResourceList{corev1.ResourceStorage: resource.MustParse("1Gi")}},
		},
	}
	return &appsv1.StatefulSet{ObjectMeta: metaOf(store), Spec: appsv1.StatefulSetSpec{
		Replicas:    new(store.Spec.Replicas),
		ServiceName: store.Name,
		Selector:    &metav1.LabelSelector{MatchLabels: labelsOf(store)},
		Template: corev1.PodTemplateSpec{
			ObjectMeta: metav1.ObjectMeta{Labels: labelsOf(store)},
			// The image is the user's choice, so it gets no token for the API.
			Spec: corev1.PodSpec{Containers: []corev1.Container{server}, AutomountServiceAccountToken: new(false)},
		},
		VolumeClaimTemplates: []corev1.PersistentVolumeClaim{claim},
	}}
}

func budget(store *Store) *policyv1.PodDisruptionBudget {
	return &policyv1.PodDisruptionBudget{ObjectMeta: metaOf(store), Spec: policyv1.PodDisruptionBudgetSpec{
		MaxUnavailable: new(intstr.FromInt32(1)),
		Selector:       &metav1.LabelSelector{MatchLabels: labelsOf(store)},
	}}
}

// binding grants only what everyone has: reading the API server's version and health.
func binding(store *Store) *rbacv1.ClusterRoleBinding {
	// All namespaces share these names. Joined by hyphens, a-b/c and a/b-c would collide.
	name := owner + ":" + store.Namespace + ":" + store.Name
	return &rbacv1.ClusterRoleBinding{
		Name:     name,
		Labels:   labelsOf(store),
		RoleRef:  rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: "ClusterRole", Name: "system:public-info-viewer"},
		Subjects: []rbacv1.Subject{{Kind: rbacv1.ServiceAccountKind, Namespace: store.Namespace, Name: "default"}},
	}
}

func ingress(store *Store) *networkingv1.Ingress {
	backend := &networkingv1.IngressServiceBackend{Name: store.Name, Port: networkingv1.ServiceBackendPort{Name: portName}}
	path := networkingv1.HTTPIngressPath{Path: "/", PathType: new(networkingv1.PathTypePrefix), Backend: networkingv1.IngressBackend{Service: backend}}
	rule := networkingv1.IngressRule{Host: store.Spec.Host}
	rule.HTTP = &networkingv1.HTTPIngressRuleValue{Paths: []networkingv1.HTTPIngressPath{path}}
	return &networkingv1.Ingress{ObjectMeta: metaOf(store), Spec: networkingv1.IngressSpec{Rules: []networkingv1.IngressRule{rule}}}
}

// emptyMonitor is of the Prometheus operator's kind, whose CRD a cluster may lack.
func emptyMonitor() *unstructured.Unstructured {
	return &unstructured.Unstructured{Object: map[string]any{"apiVersion": "monitoring.coreos.com/v1", "kind": "ServiceMonitor"}}
}

func monitor(store *Store) *unstructured.Unstructured {
	obj := emptyMonitor()
	obj.SetName(store.Name)
	obj.SetLabels(labelsOf(store))
	obj.Object["spec"] = map[string]any{
		"selector":  map[string]any{"matchLabels": map[string]any{storeLabel: store.Name}},
		"endpoints": []any{map[string]any{"port": portName}},
	}
	return obj
}
