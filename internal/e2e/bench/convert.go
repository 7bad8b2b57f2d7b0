package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"slices"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	upstream "k8s.io/apiserver/pkg/util/webhook"

	"github.com/kubekeep/kubekeep/internal/test/hooktest"
	"github.com/kubekeep/kubekeep/webhookclient"
)

// benchConvert has the peer decode each converted object, as the API server does to check it.
func benchConvert(s *runner) {
	stored := runtime.RawExtension{Raw: podReview(4e3).Object.Raw}
	converted := runtime.RawExtension{Raw: bytes.Replace(stored.Raw, []byte(`"v1"`), []byte(`"v2"`), 1)}
	for _, n := range []int{1, 100, 2000} {
		work := fmt.Sprintf("Convert: %d x 4 KB", n)
		if !s.filter.MatchString(work) {
			continue
		}
		objects := slices.Repeat([]runtime.RawExtension{stored}, n)
		server := hooktest.Start(hooktest.NewCA(), convertTo(slices.Repeat([]runtime.RawExtension{converted}, n)))
		ours := must(webhookclient.NewClientManager(nil, nil))
		theirs := must(upstream.NewClientManager([]schema.GroupVersion{apiextensionsv1.SchemeGroupVersion}, apiextensionsv1.AddToScheme))
		theirs.SetAuthenticationInfoResolver(must(upstream.NewDefaultAuthenticationInfoResolver("")))
		s.compare(work, 0,
			contender{name: "kubekeep", run: func() {
				expect(len(must(ours.Convert(s.ctx, webhookclient.ClientConfig{URL: server.URL, CABundle: server.CA.Cert}, "v2", objects))), n)
			}},
			contender{name: upstreamName, run: func() {
				review := &apiextensionsv1.ConversionReview{Request: &apiextensionsv1.ConversionRequest{UID: hooktest.UID, DesiredAPIVersion: "v2", Objects: objects}}
				var reply apiextensionsv1.ConversionReview
				client := must(theirs.HookClient(upstream.ClientConfig{URL: server.URL, CABundle: server.CA.Cert}))
				check(client.Post().Body(review).Do(s.ctx).Into(&reply))
				expect(len(reply.Response.ConvertedObjects), n)
				for _, obj := range reply.Response.ConvertedObjects {
					check((&unstructured.Unstructured{}).UnmarshalJSON(obj.Raw))
				}
			}})
		ours.Close()
		server.Close()
	}
}

// convertTo answers with objects that are already encoded, so that the client is what is timed.
func convertTo(objects []runtime.RawExtension) http.HandlerFunc {
	const reply = `{"apiVersion":"apiextensions.k8s.io/v1","kind":"ConversionReview","response":{%s,"result":{"status":"Success"},"convertedObjects":%s}}`
	encoded := must(json.Marshal(objects))
	uid := regexp.MustCompile(`"uid":"[^"]+"`)
	return func(w http.ResponseWriter, r *http.Request) {
		request := must(io.ReadAll(r.Body))
		w.Header().Set("Content-Type", "application/json")
		fmt.Fprintf(w, reply, uid.Find(request), encoded)
	}
}
