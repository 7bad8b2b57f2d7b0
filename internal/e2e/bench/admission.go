package main

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"

	admissionv1 "k8s.io/api/admission/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes/scheme"
	ctrladmission "sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"github.com/kubekeep/kubekeep/lifecycle/admission"
)

// podEdit is a mutation, as controller-runtime's defaulter.
type podEdit func(*corev1.Pod)

func (edit podEdit) Default(_ context.Context, pod *corev1.Pod) error {
	edit(pod)
	return nil
}

func injectSidecar(pod *corev1.Pod) {
	metav1.SetMetaDataAnnotation(&pod.ObjectMeta, "example.com/injected", "true")
	pod.Spec.Containers = append(pod.Spec.Containers, corev1.Container{Name: "proxy", Image: "proxy:1"})
}

// rewriteEnv changes the key and the place of every item, which is the most work for a patch.
func rewriteEnv(pod *corev1.Pod) {
	env := pod.Spec.Containers[0].Env
	slices.Reverse(env)
	for i := range env {
		env[i].Name += "_2"
	}
}

func prependEnv(pod *corev1.Pod) {
	web := &pod.Spec.Containers[0]
	web.Env = slices.Insert(web.Env, 0, corev1.EnvVar{Name: "PROXY", Value: "on"})
}

// podValidator warns of every Pod, so that the reply shows that it was called.
type podValidator struct{}

func (podValidator) ValidateCreate(_ context.Context, pod *corev1.Pod) (ctrladmission.Warnings, error) {
	return []string{pod.Spec.Containers[0].Image}, nil
}

func (v podValidator) ValidateUpdate(ctx context.Context, _, pod *corev1.Pod) (ctrladmission.Warnings, error) {
	return v.ValidateCreate(ctx, pod)
}

func (v podValidator) ValidateDelete(ctx context.Context, pod *corev1.Pod) (ctrladmission.Warnings, error) {
	return v.ValidateCreate(ctx, pod)
}

func benchAdmission(s *runner) {
	compareMutate(s, "Mutate, a sidecar, 4 KB Pod", 2, 4e3, injectSidecar)
	compareValidate(s, "Validate, 4 KB Pod", 2, 4e3)
	if !s.all {
		return
	}
	for _, kilobytes := range []int{1, 100, 1000} {
		pod := fmt.Sprintf("%d KB Pod", kilobytes)
		size := 1000 * kilobytes
		compareMutate(s, "Mutate, a sidecar, "+pod, 0, size, injectSidecar)
		compareMutate(s, "Mutate, one more variable, "+pod, 0, size, prependEnv)
		compareMutate(s, "Mutate, all variables renamed and reversed, "+pod, 0, size, rewriteEnv)
		compareValidate(s, "Validate, "+pod, 0, size)
	}
}

func compareMutate(s *runner, work string, target float64, size int, edit podEdit) {
	ours := admission.Mutate(func(ctx context.Context, _ *admissionv1.AdmissionRequest, pod *corev1.Pod) error {
		return edit.Default(ctx, pod)
	})
	theirs := ctrladmission.WithDefaulter[*corev1.Pod](scheme.Scheme, edit)
	compareHandlers(s, work, target, size, `"patchType"`, admission.Handle(ours), theirs)
}

func compareValidate(s *runner, work string, target float64, size int) {
	ours := admission.Validate(func(ctx context.Context, _ *admissionv1.AdmissionRequest, _, pod *corev1.Pod) ([]string, error) {
		return podValidator{}.ValidateCreate(ctx, pod)
	})
	theirs := ctrladmission.WithValidator[*corev1.Pod](scheme.Scheme, podValidator{})
	compareHandlers(s, work, target, size, `"warnings"`, admission.Handle(ours), theirs)
}

// compareHandlers sends both the creation of a Pod of that size. Each reply must contain want.
func compareHandlers(s *runner, work string, target float64, size int, want string, ours, theirs http.Handler) {
	if !s.filter.MatchString(work) {
		return
	}
	body := must(json.Marshal(admissionv1.AdmissionReview{
		TypeMeta: metav1.TypeMeta{APIVersion: "admission.k8s.io/v1", Kind: "AdmissionReview"}, Request: podReview(size),
	}))
	template := httptest.NewRequest(http.MethodPost, "/", bytes.NewReader(body))
	template.Header.Set("Content-Type", "application/json")
	serve := func(name string, handler http.Handler) contender {
		return contender{name: name, run: func() {
			request := *template
			request.Body = io.NopCloser(bytes.NewReader(body))
			reply := httptest.NewRecorder()
			handler.ServeHTTP(reply, &request)
			expect(bytes.Contains(reply.Body.Bytes(), []byte(want)), true)
		}}
	}
	s.compare(work, target, serve("kubekeep", ours), serve("controller-runtime's typed handler", theirs))
}
