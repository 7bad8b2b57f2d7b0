package admission_test

import (
	"context"
	"fmt"
	"slices"
	"strings"

	admissionv1 "k8s.io/api/admission/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/kubekeep/kubekeep/lifecycle/admission"
)

func ExampleMutate() {
	inject := admission.Mutate(func(_ context.Context, _ *admissionv1.AdmissionRequest, pod *corev1.Pod) error {
		isProxy := func(c corev1.Container) bool { return c.Name == "proxy" }
		if !slices.ContainsFunc(pod.Spec.Containers, isProxy) {
			pod.Spec.Containers = append(pod.Spec.Containers, corev1.Container{Name: "proxy", Image: "proxy:1"})
		}
		return nil
	})

	// A test can call it directly. A server takes admission.Handle(inject).
	response, err := inject(context.Background(), &admissionv1.AdmissionRequest{
		Operation: admissionv1.Create,
		Object:    runtime.RawExtension{Raw: []byte(`{"spec": {"containers": [{"name": "web", "newField": 1}]}}`)},
	})
	if err != nil {
		panic(err)
	}
	fmt.Println(string(response.Patch))
	// Output: [{"op":"add","path":"/spec/containers/1","value":{"name":"proxy","image":"proxy:1","resources":{}}}]
}

func ExampleValidate() {
	pinned := admission.Validate(func(_ context.Context, _ *admissionv1.AdmissionRequest, _, pod *corev1.Pod) ([]string, error) {
		if pod == nil { // a DELETE
			return nil, nil
		}
		for _, c := range pod.Spec.Containers {
			if strings.HasSuffix(c.Image, ":latest") {
				return nil, apierrors.NewBadRequest("container " + c.Name + " must name a version")
			}
		}
		return nil, nil
	})

	response, err := pinned(context.Background(), &admissionv1.AdmissionRequest{
		Operation: admissionv1.Create,
		Object:    runtime.RawExtension{Raw: []byte(`{"spec": {"containers": [{"name": "web", "image": "web:latest"}]}}`)},
	})
	if err != nil {
		panic(err)
	}
	fmt.Println(response.Allowed, response.Result.Message)
	// Output: false container web must name a version
}
