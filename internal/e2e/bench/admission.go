package main

import (
	"bytes"
	"context"
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"

	admissionv1 "k8s.io/api/admission/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes/scheme"
	ctrladmission "sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"github.com/kubekeep/kubekeep/labels"
	"github.com/kubekeep/kubekeep/lifecycle/admission"
)

// apps is both handlers' mapping, and controller-runtime's defaulter.
type apps map[types.UID]string

func (a apps) AppFor(uid types.UID) (string, bool, error) { return a[uid], a[uid] != "", nil }

func (a apps) Default(ctx context.Context, pod *corev1.Pod) error {
	request, err := ctrladmission.RequestFromContext(ctx)
	metav1.SetMetaDataLabel(&pod.ObjectMeta, labels.Convention{}.Key(), a[types.UID(request.UserInfo.UID)])
	return err
}

func benchAdmission(s *runner) {
	mapping := apps{"account": "shop"}
	for _, size := range reviewSizes() {
		body := must(json.Marshal(admissionv1.AdmissionReview{
			TypeMeta: metav1.TypeMeta{APIVersion: "admission.k8s.io/v1", Kind: "AdmissionReview"}, Request: podReview(size.bytes),
		}))
		serve := func(name string, handler http.Handler) contender {
			template := httptest.NewRequest(http.MethodPost, "/", bytes.NewReader(body))
			template.Header.Set("Content-Type", "application/json")
			return contender{name: name, run: func() {
				request, reply := *template, httptest.NewRecorder()
				request.Body = io.NopCloser(bytes.NewReader(body))
				handler.ServeHTTP(reply, &request)
				expect(bytes.Contains(reply.Body.Bytes(), []byte(`"patchType"`)), true)
			}}
		}
		if work := "labelling handler, " + size.name + " Pod"; s.filter.MatchString(work) {
			s.compare(work, 0, serve("kubekeep", admission.Handle(admission.LabelApps(mapping, labels.Convention{}))),
				serve("controller-runtime", ctrladmission.WithDefaulter[*corev1.Pod](scheme.Scheme, mapping)))
		}
	}
}
