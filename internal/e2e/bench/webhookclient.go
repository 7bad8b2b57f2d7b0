package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"sync"

	admissionv1 "k8s.io/api/admission/v1"
	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	upstreamrequest "k8s.io/apiserver/pkg/admission/plugin/webhook/request"
	upstream "k8s.io/apiserver/pkg/util/webhook"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/cert"

	"github.com/kubekeep/kubekeep/internal/test/hooktest"
	"github.com/kubekeep/kubekeep/webhookclient"
)

// podReview returns the request to create a Pod of about size bytes, most of
// them in many short fields.
func podReview(size int) *admissionv1.AdmissionRequest {
	pod := corev1.Pod{
		APIVersion: "v1", Kind: "Pod",
		Name:      "web",
		Namespace: "shop",
		Labels:    map[string]string{"tier": "web"},
		Spec:      corev1.PodSpec{Containers: []corev1.Container{{Name: "web", Image: "web:1"}}},
	}
	for i := range (size - 600) / 72 {
		pod.Spec.Containers[0].Env = append(pod.Spec.Containers[0].Env, corev1.EnvVar{Name: fmt.Sprintf("SETTING_%06d", i), Value: strings.Repeat("v", 35)})
	}
	return &admissionv1.AdmissionRequest{
		UID: hooktest.UID, Operation: admissionv1.Create, Namespace: "shop", Name: "web",
		Kind: metav1.GroupVersionKind{Version: "v1", Kind: "Pod"}, Resource: metav1.GroupVersionResource{Version: "v1", Resource: "pods"},
		UserInfo: authenticationv1.UserInfo{Username: "system:serviceaccount:shop:web", UID: "account", Groups: []string{"system:serviceaccounts"}},
		Object:   runtime.RawExtension{Raw: must(json.Marshal(pod))},
	}
}

type reviewSize struct {
	name  string
	bytes int
}

func reviewSizes() []reviewSize { return []reviewSize{{"4 KB", 4e3}, {"1 MB", 1e6}} }

// burst makes a contender of callers goroutines that each call repeat times.
func burst(name string, callers, repeat int, call func()) contender {
	if callers == 1 {
		return contender{name: name, run: call}
	}
	return contender{name: name, per: float64(callers * repeat), run: func() {
		var running sync.WaitGroup
		for range callers {
			running.Go(func() {
				for range repeat {
					call()
				}
			})
		}
		running.Wait()
	}}
}

// barePost sends a review that is already encoded, and does not look at the reply.
func barePost(server *hooktest.Server, sockets http.RoundTripper, request *admissionv1.AdmissionRequest) func() {
	body := must(json.Marshal(&admissionv1.AdmissionReview{Request: request}))
	return func() {
		discard(sockets.RoundTrip(must(http.NewRequest(http.MethodPost, server.URL, bytes.NewReader(body)))))
	}
}

const upstreamName = "the API server's client, cached"

func benchWebhookClient(s *runner) {
	server := hooktest.Start(hooktest.NewCA(), hooktest.Allow)
	defer server.Close()
	versions := []schema.GroupVersion{admissionv1.SchemeGroupVersion}
	theirs := must(upstream.NewClientManager(versions, admissionv1.AddToScheme))
	theirs.SetAuthenticationInfoResolver(must(upstream.NewDefaultAuthenticationInfoResolver("")))
	theirs.SetServiceResolver(server)
	ours := must(webhookclient.NewClientManager(versions, admissionv1.AddToScheme, webhookclient.WithServiceResolver(server)))
	defer ours.Close()
	config := webhookclient.ClientConfig{Name: "h", CABundle: server.CA.Cert, Service: &webhookclient.ClientConfigService{Name: "hook", Namespace: "shop", Path: "/mutate"}}
	theirConfig := upstream.ClientConfig{Name: "h", CABundle: config.CABundle, Service: (*upstream.ClientConfigService)(config.Service)}

	sockets := server.Client().Transport.(*http.Transport).Clone()
	sockets.MaxIdleConnsPerHost = 128
	sockets.WriteBufferSize = 16 << 10
	sockets.TLSClientConfig.RootCAs = must(cert.NewPoolFromBytes(server.CA.Cert))
	defer sockets.CloseIdleConnections()

	targets := map[string]float64{
		"Admit, 4 KB review, 1 at once":           1.7,
		"Admit, 4 KB review, 128 at once":         8,
		"HookClient call, 4 KB review, 1 at once": 1.5,
		"HookClient call, 1 MB review, 1 at once": 2.5,
	}
	for _, callers := range []int{1, 16, 128} {
		if work := fmt.Sprintf("HookClient hit: %d at once", callers); s.filter.MatchString(work) {
			paths := []string{"/pods", "/services", "/secrets", "/jobs", "/ingresses"}
			eachPath := func(name string, hit func(service webhookclient.ClientConfigService)) contender {
				c := burst(name, callers, 200, func() {
					for _, path := range paths {
						hit(webhookclient.ClientConfigService{Name: "hook", Namespace: "shop", Path: path})
					}
				})
				c.per = max(c.per, 1) * float64(len(paths))
				return c
			}
			s.compare(work, 5,
				eachPath("kubekeep", func(service webhookclient.ClientConfigService) {
					must(ours.HookClient(webhookclient.ClientConfig{CABundle: config.CABundle, Service: &service}))
				}),
				eachPath(upstreamName, func(service webhookclient.ClientConfigService) {
					must(theirs.HookClient(upstream.ClientConfig{CABundle: config.CABundle, Service: (*upstream.ClientConfigService)(&service)}))
				}))
		}
		for _, size := range reviewSizes() {
			request := podReview(size.bytes)
			post := func(client *rest.RESTClient) {
				var reply admissionv1.AdmissionReview
				check(client.Post().Body(&admissionv1.AdmissionReview{Request: request}).Do(s.ctx).Into(&reply))
				expect(must(upstreamrequest.VerifyAdmissionResponse(request.UID, true, &reply)).Allowed, true)
			}
			work := fmt.Sprintf(", %s review, %d at once", size.name, callers)
			admitTarget := targets["Admit"+work]
			callTarget := targets["HookClient call"+work]
			matches := s.filter.MatchString("Admit"+work) || s.filter.MatchString("HookClient call"+work)
			if !matches || (!s.all && admitTarget == 0 && callTarget == 0) {
				continue
			}
			t := s.race("Admit and HookClient call"+work,
				burst("Admit", callers, 1, func() { expect(must(ours.Admit(s.ctx, config, request)).Allowed, true) }),
				burst("HookClient", callers, 1, func() { post(must(ours.HookClient(config))) }),
				burst(upstreamName, callers, 1, func() { post(must(theirs.HookClient(theirConfig))) }),
				burst(bareName, callers, 1, barePost(server, sockets, request)))
			s.report("Admit"+work, admitTarget, t[0], t[2:]...)
			s.report("HookClient call"+work, callTarget, t[1], t[2:]...)
		}
	}
}
