package main

import (
	"maps"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	clientscheme "k8s.io/client-go/kubernetes/scheme"
)

// In a kubebuilder project, controller-gen writes the copy methods below and crd.yaml.

// Store is the custom resource: a server that keeps its data on volumes.
type Store struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	Spec   StoreSpec   `json:"spec"`
	Status StoreStatus `json:"status,omitzero"`
}

// StoreSpec is what the user asks for.
type StoreSpec struct {
	Image    string `json:"image"`
	Replicas int32  `json:"replicas"`
	// Settings become the server's environment.
	Settings map[string]string `json:"settings,omitempty"`
	// Host is the name to serve through an Ingress. Without it there is no Ingress.
	Host string `json:"host,omitempty"`
}

// StoreStatus is what the operator reports.
type StoreStatus struct {
	Conditions []metav1.Condition `json:"conditions,omitempty"`
}

// StoreList is a list of Stores.
type StoreList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`

	Items []Store `json:"items"`
}

// DeepCopy returns a Store that shares no memory with s.
func (s *Store) DeepCopy() *Store {
	out := *s
	s.DeepCopyInto(&out.ObjectMeta)
	out.Spec.Settings = maps.Clone(s.Spec.Settings)
	out.Status.Conditions = slices.Clone(s.Status.Conditions)
	return &out
}

// DeepCopyObject implements runtime.Object.
func (s *Store) DeepCopyObject() runtime.Object { return s.DeepCopy() }

// DeepCopyObject implements runtime.Object.
func (l *StoreList) DeepCopyObject() runtime.Object {
	out := &StoreList{TypeMeta: l.TypeMeta, ListMeta: *l.DeepCopy()}
	for i := range l.Items {
		out.Items = append(out.Items, *l.Items[i].DeepCopy())
	}
	return out
}

func newScheme() (*runtime.Scheme, error) {
	version := schema.GroupVersion{Group: "operator.example.com", Version: "v1"}
	scheme := runtime.NewScheme()
	scheme.AddKnownTypes(version, &Store{}, &StoreList{})
	metav1.AddToGroupVersion(scheme, version)
	return scheme, clientscheme.AddToScheme(scheme)
}
